"""What `gpuplane cluster check` looks for in a cluster, one subject a file."""
