"""What becomes of a VM's holds between requests: a resize ends, or someone releases a hold by hand."""

from django.db import transaction

from clusters.objects import names
from gpus.domain.wording import gpus
from gpus.models import GPUDevice
from tenants import events, family
from workers.models import VM
from workers.vms import holds, orders, sizes


def follow(vm: VM) -> None:
    """`vm` is brought up to date, unless something else has been asked of it meanwhile."""
    if not vm.keep_gpus or _is_settled(vm, holds.of(vm)):
        return
    with transaction.atomic():
        family.lock(vm.tenant_id)
        if not (row := VM.objects.filter(pk=vm.pk, revision=vm.revision)).exists():
            return
        own = holds.of(vm)
        if (
            vm.has_ordered
            and sum(hold.count for hold in own if hold.gpu_class_id == vm.gpu_class_id) < vm.count
        ):
            _accept_release(vm, own)
        if vm.keep_gpus:
            holds.fit(vm, actor=events.SYSTEM)
        changeable = ("keep_gpus", "has_ordered", "gpu_class", "count", *sizes.Size._fields)
        row.update(**{field: getattr(vm, field) for field in changeable})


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
    return [(hold.gpu_class_id, hold.count) for hold in own] == [(vm.gpu_class_id, vm.count)]


def _accept_release(vm: VM, left: list[GPUDevice]) -> None:
    """Ordering it again would bill what someone has chosen to give up."""
    if left and not vm.should_run:
        vm.gpu_class = left[0].gpu_class
        vm.count = sum(hold.count for hold in left if hold.gpu_class == vm.gpu_class)
        vm.cores, vm.cpu_millis, vm.memory_mib = sizes.of(vm.gpu_class.offer, vm.count)
        said = f"The order for its new size was released, so it stays at {gpus(vm.count, vm.gpu_class)}."
        events.record(vm, "ResizeCancelled", said)
    else:
        vm.keep_gpus = False
        holds.release(vm, "The rest of its VM's GPUs were released.")
        events.record(
            vm, "HoldReleased", "Its hold was released or has expired, so it takes its GPUs on demand."
        )
