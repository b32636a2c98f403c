"""Which holds a workload may use. Admission, adoption, claims and reports all ask here."""

from collections import Counter
from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from clusters.objects.facts import Pod, Runnable
from core.errors import Refusal
from gpus.domain import asks
from gpus.domain.ledger_rows import Attachment, Device

MISSING = "doesn't exist. Order it first"


class Holds(NamedTuple):
    """Both lists are oldest first. A hold in them may be in use, so whoever takes one checks that."""

    # The holds that the workload's annotation names, and the others that are held for its VM.
    named: list[Device]
    for_vm: list[Device]

    @property
    def all(self) -> list[Device]:
        return [*self.named, *self.for_vm]


def usable(workload: Runnable, tenant_id: UUID, devices: Iterable[Device], now: datetime) -> Holds:
    """`devices` are of the workload's cluster, and need include only those that `names_in` or `vm_of` point to."""
    names = names_in(workload)
    allowed = [device for device in devices if not objection(device, workload, tenant_id, now)]
    allowed.sort(key=lambda device: (device.created_at, device.id))
    return Holds(
        [device for device in allowed if device.name in names],
        [device for device in allowed if device.for_vm and device.name not in names],
    )


def objection(device: Device, workload: Runnable, tenant_id: UUID, now: datetime) -> str:
    """Why the workload may not use the device, if it may not. It completes "The held device ..."."""
    if device.tenant_id != tenant_id or not device.is_held:
        return MISSING
    if device.released_at or device.has_expired(now):
        return "is released. Order another"
    if device.for_namespace:
        return (
            f"is shared by the namespace {device.for_namespace}. Ask for its class there, and name no device"
        )
    if device.for_vm not in ("", vm_of(workload)):
        return f"is held for the VM {device.for_vm}"
    return ""


def is_shared_with(hold: Device, tenant_id: UUID, namespace: str, now: datetime) -> bool:
    """Whether workloads of that namespace go inside the hold, when it has room."""
    is_theirs = (hold.tenant_id, hold.for_namespace) == (tenant_id, namespace)
    return is_theirs and not (hold.released_at or hold.has_expired(now))


def outlasts_release(hold: Device, user: Attachment | None) -> bool:
    """Whether a released hold stays for its workload. One that is known to wait at the gate doesn't keep it."""
    if user is None:
        return False
    # A VMI that has started may be between two pods, and a workload that no pass has seen is not known to wait.
    return bool(user.pod_uid or (hold.is_placed and (user.started_at or not user.uid)))


def cover(wanted: Counter[UUID], holds: Iterable[Device]) -> tuple[list[Device], Counter[UUID]]:
    """The holds that it takes for these counts by class, and what is left to get on demand."""
    taken, left = [], wanted.copy()
    for hold in holds:
        if left[hold.gpu_class_id] > 0:
            taken.append(hold)
            left[hold.gpu_class_id] -= hold.count
    return taken, +left


def names_in(workload: Runnable) -> list[str]:
    """A malformed annotation names none. Admission has its own say about that."""
    try:
        return asks.device_names(workload)
    except Refusal:
        return []


def vm_of(workload: Runnable) -> str:
    """What the `for_vm` of a hold for this workload is. No hold is for a pod."""
    return "" if isinstance(workload, Pod) else workload.key
