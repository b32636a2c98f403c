"""Taking GPUs back from a tenant, or from one workload. This records the wish, and passes carry it out."""

from collections.abc import Callable, Collection, Iterable
from uuid import UUID

from django.db import transaction

from clusters.objects import names
from core.errors import Conflict
from gpus.allocation import devices, holdings, ledger, loading, reservations
from gpus.allocation.holdings import Holdings, Instance, Managed, Place
from gpus.domain import restarts
from gpus.domain.keys import workload_key
from gpus.domain.ledger_rows import derived_id
from gpus.domain.reasons import Reason
from gpus.models import Attachment, StopOrder, Workload
from tenants import events, family, suspension
from tenants.models import Tenant


def take_back(
    tenant_ids: Collection[UUID],
    *,
    why: str,
    actor: str,
    spare_commitments: bool = False,
    only_if: Callable[[list[Tenant]], bool] = lambda lineage: True,
) -> bool:
    """Stops the GPU workloads of exactly these tenants, and releases their holds and reservations.

    Returns whether any GPUs are still to come back. Call it again until none are, since a workload that is
    being admitted can't be stopped yet. A call that finds nothing new takes no lock and writes nothing.

    `spare_commitments` also leaves waiting workloads to wait. They cost nothing and may be bound for a
    commitment, and a controller that admission lets wait would replace them for ever.

    `why` is a sentence that the tenants read. `only_if` gets each tenant's lineage under its family's lock,
    so that what a tenant starts after a resume or a top-up is never taken.
    """
    found = holdings.of(tenant_ids, without_commitments=spare_commitments)
    if places := [place for place, each in found.items() if not each.is_all_recalled]:
        for place in places:
            with transaction.atomic():
                if only_if(family.lock(place.tenant_id)):
                    _recall(place, why, actor, spare_commitments)
        found = holdings.of(tenant_ids, without_commitments=spare_commitments)
    return any(each.has_gpus for each in found.values())


@transaction.atomic
def stop_workload(workload: Workload, *, actor: str, reason: str = "") -> None:
    """Stops the pod or guest that it has now. Its holds stay, and `what_follows` says whether it comes back."""
    if not workload.cluster.is_enforced:
        message = f"{workload.cluster} is in observe mode, so gpuplane stops nothing there."
        raise Conflict(Reason.NOT_ENFORCED.code, message)
    reason = suspension.one_line(reason)
    why = f"Your hoster stopped it: {reason}" if reason else "Your hoster stopped it."
    if workload.tenant_id:
        family.lock(workload.tenant_id)
    with ledger.editing(workload.cluster_id) as edit:
        current = Workload.objects.filter(pk=workload.pk, uid=workload.uid).first()
        managed = current and _managed_vm(current)
        if not (current and (current.instance_uid or (managed and managed.runs))):
            raise Conflict("not_running", f"{workload} has no pod or guest now, so there is nothing to stop.")
        if StopOrder.objects.filter(cluster=current.cluster_id, uid=current.instance_uid).exists():
            return
        if managed:
            managed.stop(why, actor)
        if current.instance_uid:
            instance = Instance(current.instance_uid, current.kind, current.namespace, current.name)
            _order_stops(edit, current.cluster_id, [instance], why, actor)
        events.record(current, "StopRequested", why, actor=actor)


def what_follows(workload: Workload) -> str:
    """What becomes of it once it has been stopped."""
    if _managed_vm(workload):
        return restarts.OF_A_MANAGED_VM
    attachment = Attachment.objects.filter(cluster=workload.cluster_id, uid=workload.uid).first()
    is_of_a_pool = bool(attachment and attachment.kind == names.POD and attachment.claim_owner)
    return restarts.after_a_stop(workload.kind, workload.controller, is_of_a_pool=is_of_a_pool)


def _recall(place: Place, why: str, actor: str, spare_commitments: bool) -> None:
    def current() -> Holdings:
        return holdings.of([place.tenant_id], without_commitments=spare_commitments).get(place, Holdings())

    with ledger.editing(place.cluster_id) as edit:
        own = current()
        # In observe mode an order would lie unseen, and strike when the cluster is enforced, however much later.
        if loading.cluster_of(place.cluster_id).is_enforced:
            _order_stops(edit, place.cluster_id, own.unstopped, why, actor)
        for managed in own.managed:
            managed.stop_and_release(why, actor)
        # VMs have just released their own holds.
        own = current() if own.managed else own
        for reservation in own.unreleased_reservations:
            reservations.end(edit, reservation, why, actor)
        for hold in own.unreleased_holds:
            devices.release_hold(edit, hold, why, actor)


def _order_stops(
    edit: ledger.Edit, cluster_id: UUID, instances: Iterable[Instance], why: str, actor: str
) -> None:
    orders = {
        each.uid: StopOrder(
            id=derived_id(cluster_id, "stop", each.uid),
            cluster_id=cluster_id,
            uid=each.uid,
            key=each.key,
            why=why,
            actor=actor,
        )
        for each in instances
    }
    StopOrder.objects.bulk_create(orders.values(), batch_size=200)
    edit.touch(StopOrder, [order.pk for order in orders.values()])


def _managed_vm(workload: Workload) -> Managed | None:
    if not (workload.tenant_id and workload.kind == names.VM):
        return None
    where = workload.cluster_id, workload_key(workload.kind, workload.namespace, workload.name)
    listed = holdings.managed_by_gpuplane([workload.tenant_id])
    return next((each for each in listed if (each.cluster_id, each.key) == where), None)
