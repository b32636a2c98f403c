"""The end of a deleted VM's record."""

from django.core.exceptions import ImproperlyConfigured
from django.db import transaction

from clusters.kube import KubeError, connection
from clusters.objects import names
from tenants import events, family, records
from workers.models import VM
from workers.vms import holds, orders
from workers.vms.objects import Objects


@transaction.atomic
def forget(vm: VM, *, actor: str = events.SYSTEM) -> None:
    family.lock(vm.tenant_id)
    # A forced deletion and the cluster's job may both get here.
    if current := VM.objects.filter(pk=vm.pk).first():
        holds.release(current, "Its VM is deleted.", actor=actor)
        orders.withdraw_claim(current)
        records.delete(current, actor=actor)


def delete_by_force(vm: VM, *, actor: str) -> str:
    """Asks the cluster once, so call it outside a transaction. Returns what may be left behind, if anything."""
    orders.delete(vm, actor=actor)
    left_behind = ""
    try:
        Objects(vm, connection.connect(vm.cluster)).remove()
    except (KubeError, ImproperlyConfigured) as error:
        left_behind = (
            f"It may still run in {vm.cluster}, on its GPUs. Remove it with: kubectl -n {vm.namespace.name} "
            f"delete vm,datavolume,service,secret -l {names.VM_ID}={vm.pk}"
        )
        # The error names the API server, which tenants don't see.
        events.record(vm, "LeftBehind", left_behind, actor=actor, detail=str(error))
    forget(vm, actor=actor)
    return left_behind
