"""A stand-in for KubeVirt's controller and node agent. It makes VMIs and launcher pods, and boots nothing."""
