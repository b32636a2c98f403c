"""Managed namespaces: what gpuplane keeps in them, and the kubeconfigs that their tenants fetch."""
