"""Starting, supervising and stopping gpuplane's processes."""
