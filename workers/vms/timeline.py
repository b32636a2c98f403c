"""What a VM's timeline says of a change that was seen. Requests write their own lines."""

from django.utils import timezone

from gpus.domain.reasons import Reason
from tenants import events
from workers.models import VM
from workers.terms import VMPhase
from workers.vms.manifests import CLAIM, DISK
from workers.vms.status import Status

DISK_LOST = "Its disk was deleted from the cluster, with its data. It gets a new one, from its image."


def tell_status(vm: VM, found: Status) -> None:
    """`vm` has the status from before."""
    is_new_phase = found.phase != vm.phase
    if is_new_phase and found.phase in (VMPhase.RUNNING, VMPhase.STOPPED):
        events.record(vm, found.phase, found.message or f"It is {found.phase.lower()}.")
    elif found.phase in (VMPhase.WAITING, VMPhase.ERROR) or found.reason == Reason.RECLAIMED:
        if found.reason != vm.reason:
            events.record(vm, found.reason, found.message)
    elif is_new_phase and vm.phase == VMPhase.RUNNING and vm.should_run:
        said = "Its guest was shut down without a request, as by a drain of its node or from inside. It starts again."
        events.record(vm, "Interrupted", said)


def tell_address(vm: VM, host: str, port: int | None) -> None:
    if host and (host, port) != (vm.ssh_host, vm.ssh_port):
        events.record(vm, "Address", f"Its SSH address is {host}, port {port}.")


def tell_replaced(vm: VM, kind: str) -> None:
    if kind not in (DISK, CLAIM):
        events.record(vm, "Repaired", f"Its {kind} was deleted from the cluster, and is made again.")
    elif vm.is_imported:
        VM.objects.filter(pk=vm.pk).update(disk_lost_at=timezone.now())
        events.record(vm, "DiskLost", DISK_LOST)
