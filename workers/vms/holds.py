"""The hold that keeps a VM's GPUs. Call these in a transaction that has the tenant's family lock."""

import secrets
from collections.abc import Iterable

from django.db.models import QuerySet

from clusters.objects import names
from gpus.allocation import devices, ledger, resizing
from gpus.domain.phases import DeviceType, Phase
from gpus.models import GPUDevice
from tenants import events
from workers.models import VM


def among(vm: VM, found: Iterable[GPUDevice]) -> list[GPUDevice]:
    """Its own holds, of those for its name: the placed first. Until it is in the cluster, the name may be another's."""
    own = (
        hold
        for hold in found
        if hold.tenant_id == vm.tenant_id and (names.VM in vm.uids or hold.name.startswith(vm.stem))
    )
    return sorted(own, key=lambda hold: (hold.phase == Phase.PENDING, hold.created_at, hold.pk))


def of(vm: VM) -> list[GPUDevice]:
    return among(vm, devices.live_holds().filter(cluster=vm.cluster_id, for_vm=vm.key))


def on_demand(vm: VM) -> QuerySet[GPUDevice]:
    guest = {
        "attachment__kind": names.VMI,
        "attachment__namespace": vm.namespace.name,
        "attachment__name": vm.name,
    }
    return GPUDevice.objects.filter(
        tenant=vm.tenant_id, cluster=vm.cluster_id, type=DeviceType.ON_DEMAND, **guest
    )


def fit(vm: VM, *, actor: str) -> None:
    """Brings its holds to its class and count. Those of another class go only once the new ones are placed."""
    with ledger.editing(vm.cluster_id) as edit:
        kept, former, missing = list[GPUDevice](), list[GPUDevice](), vm.count
        for hold in of(vm):
            is_of_its_class = hold.gpu_class_id == vm.gpu_class_id
            # An order has nothing to lose, and one that is too small would be placed apart from its addition.
            is_wrong_order = hold.phase == Phase.PENDING and not (is_of_its_class and hold.count == missing)
            if is_wrong_order or (is_of_its_class and not missing):
                devices.release_hold(edit, hold, "The VM no longer needs it.", actor)
            elif not is_of_its_class:
                former.append(hold)
            else:
                if hold.count > missing:
                    resizing.shrink(edit, hold, missing, actor=actor)
                kept.append(hold)
                missing -= hold.count
        if missing:
            kept.append(_order(edit, vm, missing, actor, is_addition=bool(kept)))
        if all(hold.is_placed for hold in kept):
            for hold in former:
                devices.release_hold(edit, hold, f"The VM has its {vm.gpu_class} GPUs now.", actor)
        for addition in kept[1:]:
            if resizing.can_join(kept[0], addition):
                resizing.join(edit, kept[0], addition, actor=actor)
    vm.has_ordered = True


def keep_running(vm: VM, *, actor: str) -> None:
    """The GPUs that it runs on become its hold, where they are. They may be on demand, or a hold that is released."""
    with ledger.editing(vm.cluster_id) as edit:
        in_use = GPUDevice.objects.filter(cluster=vm.cluster_id, for_vm=vm.key, attachment__isnull=False)
        for hold in among(vm, in_use.exclude(pk__in=devices.live_holds())):
            resizing.take_back_release(edit, hold, actor=actor)
    for device in on_demand(vm).exclude(phase=Phase.PENDING):
        devices.hold(device, actor=actor, name=_unused_name(vm))


def release(vm: VM, why: str, *, actor: str = events.SYSTEM) -> None:
    with ledger.editing(vm.cluster_id) as edit:
        for hold in of(vm):
            devices.release_hold(edit, hold, why, actor)
    vm.has_ordered = False


def _order(edit: ledger.Edit, vm: VM, count: int, actor: str, *, is_addition: bool) -> GPUDevice:
    order = devices.order(
        vm.tenant, vm.cluster, vm.gpu_class, _unused_name(vm), count, for_vm=vm.key, actor=actor
    )
    if is_addition:
        edit.change(order, is_addition=True)
    return order


def _unused_name(vm: VM) -> str:
    is_taken = GPUDevice.objects.filter(tenant=vm.tenant_id, name=vm.stem).exists()
    return f"{vm.stem}-{secrets.token_hex(2)}" if is_taken else vm.stem
