"""What becomes of a VM's holds between requests: a resize ends, a hold expires, or someone orders or releases one."""

from datetime import datetime

from django.db import transaction
from django.utils import timezone

from clusters.objects import names
from gpus.domain.phases import OnExpiry
from gpus.domain.wording import gpus
from gpus.models import GPUDevice
from tenants import events, family
from workers.models import VM
from workers.vms import holds, orders, sizes

CHANGEABLE = ("keep_gpus", "has_ordered", "should_run", "stops_at", "gpu_class", "count", *sizes.Size._fields)


def follow(vm: VM) -> None:
    """`vm` is brought up to date, unless something else has been asked of it meanwhile."""
    if _is_settled(vm, holds.of(vm)):
        return
    with transaction.atomic():
        family.lock(vm.tenant_id)
        if not (row := VM.objects.filter(pk=vm.pk, revision=vm.revision)).exists():
            return
        own = holds.of(vm)
        if vm.keep_gpus and vm.has_ordered and _held(vm, own) < vm.count:
            _accept_release(vm, own)
        elif _is_newly_held(vm, own):
            vm.keep_gpus = True
            events.record(vm, "Held", "Its GPUs were made a hold, so it now keeps them while it is stopped.")
        if vm.keep_gpus:
            holds.fit(vm, actor=events.SYSTEM)
        vm.stops_at = _firm_end(holds.of(vm))
        row.update(**{field: getattr(vm, field) for field in CHANGEABLE})


@transaction.atomic
def give_way(vm: VM) -> None:
    """While its name is another VM's, that one would get its hold, and the tenant would pay for both."""
    family.lock(vm.tenant_id)
    # From here on, a hold for its name is its own only if it ordered it.
    vm.uids.pop(names.VM, None)
    if VM.objects.filter(pk=vm.pk, revision=vm.revision).update(has_ordered=False, uids=vm.uids):
        holds.release(vm, "Another VM has its VM's name.")
        orders.withdraw_claim(vm)


def _is_settled(vm: VM, own: list[GPUDevice]) -> bool:
    is_as_asked = (
        len(own) == 1 and _held(vm, own) == vm.count if vm.keep_gpus else not _is_newly_held(vm, own)
    )
    return is_as_asked and vm.stops_at == _firm_end(own)


def _held(vm: VM, own: list[GPUDevice]) -> int:
    return sum(hold.count for hold in own if hold.gpu_class_id == vm.gpu_class_id)


def _is_newly_held(vm: VM, own: list[GPUDevice]) -> bool:
    return not (vm.keep_gpus or vm.spot) and _held(vm, own) == vm.count


def _firm_end(own: list[GPUDevice]) -> datetime | None:
    return min((h.expires_at for h in own if h.expires_at and h.on_expiry == OnExpiry.STOP), default=None)


def _accept_release(vm: VM, left: list[GPUDevice]) -> None:
    """Ordering it again would bill what someone has chosen to give up."""
    if left and not vm.should_run:
        vm.gpu_class = left[0].gpu_class
        vm.count = _held(vm, left)
        vm.cores, vm.cpu_millis, vm.memory_mib = sizes.of(vm.gpu_class.offer, vm.count)
        said = f"The order for its new size was released, so it stays at {gpus(vm.count, vm.gpu_class)}."
        events.record(vm, "ResizeCancelled", said)
        return
    vm.keep_gpus = False
    holds.release(vm, "The rest of its VM's GPUs were released.")
    said = "Its hold was released or has expired, so it takes its GPUs on demand."
    if vm.stops_at and vm.stops_at <= timezone.now():
        vm.should_run = False
        said = "Its hold has expired, so it is stopped. Its next start takes its GPUs on demand."
    events.record(vm, "HoldReleased", said)
