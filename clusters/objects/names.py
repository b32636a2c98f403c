"""The names gpuplane writes into a cluster, and those of Kubernetes and KubeVirt that it reads."""

DEVICES = "gpuplane.io/devices"
GPUS = "gpuplane.io/gpus"
ATTACHMENT = "gpuplane.io/attachment"
GATE = "gpuplane.io/placement"
SPREAD = "gpuplane.io/spread"
WORKER_POOL = "gpuplane.io/worker-pool"
GROUP = "gpuplane.io/group"
GROUP_SIZE = "gpuplane.io/group-size"
SAME_FABRIC = "gpuplane.io/same-fabric"
SPOT = "gpuplane.io/spot"
# On a ResourceClaim: the UIDs of the pods for which it may be allocated.
CLEARED_FOR = "gpuplane.io/cleared-for"
VM_ID = "gpuplane.io/vm"
MANAGED_NAMESPACE = "gpuplane.io/managed-namespace"
# Holds the accounts behind tenants' kubeconfigs.
ACCESS_NAMESPACE = "gpuplane-access"
# Mutating webhook configurations run in the order of their names, and one that a pod didn't match at its turn
# is never called for it. So only a late name sees the GPUs that other webhooks add.
LAST_WEBHOOKS = "zzzz-gpuplane"
SSH_PORT = 22
MANAGED_BY = {"app.kubernetes.io/managed-by": "gpuplane"}

POD = "Pod"
VM = "VirtualMachine"
VMI = "VirtualMachineInstance"

NAMESPACE_NAME = "kubernetes.io/metadata.name"
LAUNCHER_LABEL = ("kubevirt.io", "virt-launcher")
MIGRATION_LABEL = "kubevirt.io/migrationJobUID"
SCHEDULABLE_LABEL = "kubevirt.io/schedulable"
VM_STATE_LABEL = "persistent-state-for"


REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
