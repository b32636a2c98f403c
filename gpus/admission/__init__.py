"""The webhooks that the API server calls before it stores a GPU pod, VMI or VM."""
