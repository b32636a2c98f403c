"""Settings, URLs, processes and everything else that spans the apps."""
