"""Ends that gpuplane or Kubernetes enforces. Only these can be planned around.

`clearing` is how long workloads are given to stop.
"""

from datetime import datetime, timedelta

from clusters.objects.facts import Pod, Runnable
from gpus.domain.ledger_rows import Device
from gpus.domain.phases import OnExpiry

# A pod's deadline runs from when its kubelet takes it, which is a moment after its pin.
START_LAG = timedelta(seconds=5)


def of_device(device: Device, clearing: timedelta) -> datetime | None:
    """By when its GPUs are free again. A reservation is cleared before its end, and a hold after its expiry."""
    if not device.is_held:
        return device.ends_by
    if device.on_expiry != OnExpiry.STOP or device.expires_at is None:
        return None
    return device.expires_at if device.reservation_id else device.expires_at + clearing


def is_stopping(device: Device, clearing: timedelta, now: datetime) -> bool:
    """Whether gpuplane stops the workloads that use it."""
    end = of_device(device, clearing) if device.on_expiry == OnExpiry.STOP else None
    return end is not None and now >= end - clearing


def of_workload(workload: Runnable | None, starts_at: datetime, clearing: timedelta) -> datetime | None:
    """Of its GPUs. Another pod may keep those of a DRA claim that it names, whatever its own deadline."""
    if not isinstance(workload, Pod) or any(ask.is_shareable for ask in workload.device_asks):
        return None
    return of_pod(workload, starts_at, clearing)


def of_pod(pod: Pod, starts_at: datetime, clearing: timedelta) -> datetime | None:
    if not pod.deadline_seconds:
        return None
    return starts_at + START_LAG + timedelta(seconds=pod.deadline_seconds) + grace_of(pod, clearing)


def grace_of(pod: Pod, clearing: timedelta) -> timedelta:
    return min(timedelta(seconds=pod.grace_seconds), clearing)
