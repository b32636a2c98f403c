"""VMs for tenants who know no Kubernetes, each kept as a KubeVirt VirtualMachine with a disk and an address."""
