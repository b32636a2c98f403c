"""The API routes for classes, devices, nodes, workloads, quotas, prices and usage."""
