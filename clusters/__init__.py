"""Clusters, the Kubernetes adapter, the mirror and Kubernetes' own matching rules."""
