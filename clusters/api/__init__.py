"""The API routes for namespaces. Those for clusters span the apps, and are in `controlplane.api`."""
