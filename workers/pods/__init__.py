"""Worker pools: identical pods, kept as a Deployment."""
