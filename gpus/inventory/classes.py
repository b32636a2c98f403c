"""Publishing, changing and withdrawing GPU classes."""

from typing import Any

from django.db import transaction
from django.utils import timezone

from clusters import locks, pass_state
from core.errors import Conflict
from gpus.allocation import devices
from gpus.billing import prices
from gpus.domain.phases import ClassMode, DeviceType, Phase
from gpus.inventory import audiences, class_checks
from gpus.models import GPUClass, GPUDevice
from tenants import events, records

FIXED = ("name", "vendor", "model", "mode", "profile")
# Which GPUs the class means.
REACH = ("resource_name", "dra", "node_selector")


@transaction.atomic
def create(*, actor: str, **values: Any) -> GPUClass:
    """`clusters` and `tenants` are rows, or None for all."""
    values, lists = audiences.split(values)
    gpu_class = GPUClass(**values, **lists)
    if gpu_class.mode == ClassMode.VGPU and "max_count" not in values:
        gpu_class.max_count = 1
    class_checks.refuse_unclear_source(gpu_class, values)
    class_checks.refuse_unusable_caps(gpu_class, values)
    records.create(gpu_class, actor=actor)
    if any(listed is not None for listed in lists.values()):
        audiences.announce(gpu_class, actor=actor)
    pass_state.request_passes()
    return gpu_class


def update(gpu_class: GPUClass, values: dict[str, Any], *, actor: str) -> GPUClass:
    values, lists = audiences.split(values)
    with prices.changing(gpu_class), prices.changing_spot(gpu_class):
        changes = records.differences(gpu_class, values, fixed=FIXED)
        # Read under the lock, since another edit may have changed the other half of a pair.
        if current := GPUClass.objects.filter(pk=gpu_class.pk).first():
            class_checks.refuse_unclear_source(current, changes)
            class_checks.refuse_unusable_caps(current, changes)
            class_checks.refuse_stranding(current, changes)
        reserved = gpu_class.reservations.filter(ended_at=None)
        if "fabric_label" in changes and reserved.filter(same_fabric=True).exists():
            raise Conflict(
                "in_use", "The fabric_label can't change while a reservation relies on it.", "fabric_label"
            )
        if moved := [field for field in REACH if field in changes]:
            if reserved.exists():
                raise Conflict(
                    "in_use", f"The {moved[0]} can't change while the class is reserved.", moved[0]
                )
            if gpu_class.devices.exists():
                raise Conflict(
                    "in_use", f"The {moved[0]} can't change while a device uses the class.", moved[0]
                )
            gpu_class.claimed_at = timezone.now()
            gpu_class.save(update_fields=["claimed_at"])
        records.update(gpu_class, changes, actor=actor)
        audiences.change(gpu_class, lists, actor=actor)
        pass_state.request_passes()
    return gpu_class


@transaction.atomic
def delete(gpu_class: GPUClass, *, actor: str) -> None:
    """The class takes no new orders, and goes with its last device. Orders that never got a node are cancelled."""
    locks.lock_all_clusters()
    records.refuse_if_in_use(gpu_class, ignoring=(GPUDevice,))
    if gpu_class.deleted_at is None:
        gpu_class.deleted_at = timezone.now()
        gpu_class.save(update_fields=["deleted_at"])
        events.record(
            gpu_class, "Withdrawn", "It takes no new orders, and goes with its last device.", actor=actor
        )
    for device in gpu_class.devices.filter(type=DeviceType.HELD, phase=Phase.PENDING):
        devices.release(device, actor=actor, why="Its class was withdrawn before it got a node.")
    purge()
    pass_state.request_passes()


def purge() -> None:
    """Removes the withdrawn classes that no device uses any more."""
    unused = GPUClass.objects.filter(deleted_at__isnull=False, devices=None)
    if unused.exists():
        with transaction.atomic():
            locks.lock_all_clusters()
            for gpu_class in unused.all():
                try:
                    records.delete(gpu_class, actor=events.SYSTEM)
                except Conflict:  # A pool that was made at the last moment keeps it.
                    continue
