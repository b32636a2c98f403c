"""Reservations, devices, workloads and VMs that wait or are in trouble. A member sees their own."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.db.models import F, Q, QuerySet
from django.utils import timezone

from controlplane.console.attention.items import LONG_WAIT, MOST, Item, first_few, show_all
from controlplane.console.widgets import span, url_of
from gpus.domain.phases import Phase, WorkloadPhase
from gpus.domain.wording import gpus
from gpus.inventory import waiting
from gpus.models import Attachment, GPUDevice, Reservation, Workload
from workers.models import VM
from workers.terms import VMPhase
from workers.vms.timeline import DISK_LOST

# An import or a boot may well take minutes.
LONG_FOR_A_VM = timedelta(minutes=30)
DISK_LOSS_SHOWN_FOR = timedelta(days=7)
SLOW_IF_LONG = (VMPhase.PROVISIONING, VMPhase.STARTING, VMPhase.STOPPING, VMPhase.DELETING)
DEGRADED = (
    "Its node has a hardware fault. Running work may be affected, and an idle hold moves when there is room."
)


def of_reservations(reservations: QuerySet[Reservation]) -> Iterator[Item]:
    def item(each: Reservation) -> Item:
        subject = f"{each.tenant}/{each}"
        return Item(Reservation, "bad", "At risk", subject, each.message, "Open reservation", url_of(each))

    at_risk = reservations.filter(at_risk=True, ended_at=None).select_related("tenant")
    rest = show_all(Reservation, "bad", "At risk", "More reservations", phase="At risk")
    return first_few(at_risk.order_by(F("starts_at").asc(nulls_first=True), "pk"), item, rest)


def of_devices(devices: QuerySet[GPUDevice]) -> Iterator[Item]:
    """A shared hold stands for its occupants. Spot work is expected to wait."""
    now, devices = timezone.now(), devices.filter(within=None).select_related("tenant")

    def unplaced(device: GPUDevice) -> Item:
        if device.phase == Phase.LOST:
            return _of_device(device, "bad", Phase.LOST, device.message, "See why")
        return _of_device(device, "warn", _waiting_since(device.created_at), device.message, "See why")

    for phase, tone, before in ((Phase.LOST, "bad", now), (Phase.PENDING, "warn", now - LONG_WAIT)):
        found = devices.filter(phase=phase, created_at__lt=before, spot=False).order_by("created_at")
        yield from first_few(found, unplaced, show_all(GPUDevice, tone, phase, "More devices", phase=phase))
    yield from first_few(
        devices.filter(degraded=True).order_by("pk"),
        lambda device: _of_device(device, "warn", "Degraded", DEGRADED),
        show_all(GPUDevice, "warn", "Degraded", "More devices", phase="Degraded"),
    )
    yield from _unbilled(devices, now)


def of_workloads(workloads: QuerySet[Workload]) -> Iterator[Item]:
    """A workload that waits for its device is listed as that device."""

    def item(each: Workload) -> Item:
        label = _waiting_since(each.changed_at)
        return Item(Workload, "warn", label, str(each), each.message, "See why", url_of(each))

    found = waiting.without_device(workloads).filter(changed_at__lt=timezone.now() - LONG_WAIT)
    rest = show_all(Workload, "warn", "Waiting", "More workloads", phase=WorkloadPhase.WAITING)
    return first_few(found.order_by("changed_at"), item, rest)


def of_vms(vms: QuerySet[VM]) -> Iterator[Item]:
    """A VM that waits for its GPUs is listed as its device."""

    def item(vm: VM) -> Item:
        tone = "bad" if vm.phase == VMPhase.ERROR else "warn"
        return Item(VM, tone, vm.reason, f"{vm.tenant}/{vm}", vm.message, "Open VM", url_of(vm))

    now, vms = timezone.now(), vms.select_related("tenant")
    is_stuck = Q(phase__in=SLOW_IF_LONG, phase_since__lt=now - LONG_FOR_A_VM)
    in_trouble = vms.filter(Q(phase=VMPhase.ERROR) | is_stuck | Q(reason="NoAddress"))
    yield from first_few(in_trouble.order_by("phase_since"), item, show_all(VM, "warn", "VMs"))
    for vm in vms.filter(disk_lost_at__gt=now - DISK_LOSS_SHOWN_FOR).order_by("-disk_lost_at")[:MOST]:
        yield Item(VM, "bad", "Disk lost", f"{vm.tenant}/{vm}", DISK_LOST, "Open VM", url_of(vm))


def _waiting_since(at: datetime) -> str:
    return f"Waiting {span((timezone.now() - at).total_seconds())}"


def _of_device(device: GPUDevice, tone: str, label: str, message: str, fix: str = "Open device") -> Item:
    return Item(GPUDevice, tone, label, f"{device.tenant}/{device}", message, fix, url_of(device))


def _unbilled(devices: QuerySet[GPUDevice], now: datetime) -> Iterator[Item]:
    """On-demand usage starts when the pod is bound, so until then nobody pays for these GPUs."""
    stalled = Attachment.objects.filter(unbound_since__lt=now - LONG_WAIT)
    found = devices.filter(attachment__in=stalled, metered=None).select_related("tenant", "attachment")
    for device in found.order_by("created_at")[:MOST]:
        said = f"{device.attachment} takes {gpus(device.count)} and hasn't started. Deleting it frees them."
        yield _of_device(device, "warn", "Not billed", said)
