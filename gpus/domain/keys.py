"""The texts that identify a workload, or the owner of a claim, within a cluster."""

from collections.abc import Hashable, Iterable

from clusters.objects import names
from clusters.objects.facts import Pod, Runnable

# Waiting devices start together if they share the first of these fields that they have.
STARTS_TOGETHER = ("group", "reservation_id", "attachment_id", "id")


def waiter_key(values: Iterable[Hashable]) -> Hashable:
    """The same for devices that start together. `values` are a device's, of those fields."""
    return next(filter(None, values))


def vm_key(namespace: str, name: str) -> str:
    """Names a VM and its VMI alike, as a workload and as the owner of a claim."""
    return f"vm/{namespace}/{name}"


def held_vm_key(for_vm: str) -> str:
    """The key of the VM that a hold is for, or "" if it is for none."""
    return for_vm and vm_key(*for_vm.split("/", 1))


def pod_key(namespace: str, name: str) -> str:
    return f"pod/{namespace}/{name}"


def pool_key(namespace: str, name: str) -> str:
    return f"pool/{namespace}/{name}"


def namespace_in(key: str) -> str:
    return key.partition("/")[2].partition("/")[0]


def workload_key(kind: str, namespace: str, name: str) -> str:
    return pod_key(namespace, name) if kind == names.POD else vm_key(namespace, name)


def key_of(workload: Runnable) -> str:
    if not isinstance(workload, Pod):
        return vm_key(workload.namespace, workload.name)
    if workload.vmi_uid and workload.owner:
        return vm_key(workload.namespace, workload.owner.name)
    return pod_key(workload.namespace, workload.name)


def volume_claim_keys(workload: Runnable) -> list[str]:
    return [f"{workload.namespace}/{claim}" for claim in workload.scheduling.claims]
