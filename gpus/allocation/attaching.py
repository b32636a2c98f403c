"""Attaching a workload to its devices, and detaching it.

The check and the write share one transaction, under the tenant's and the cluster's locks.
"""

from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from uuid import UUID

from django.db import transaction
from django.db.models import Q, QuerySet, Sum
from django.utils import timezone

from clusters.models import Cluster
from clusters.objects import names
from clusters.objects.facts import Pod, Runnable
from core.compiled_queries import compiled
from core.errors import Conflict
from core.fields import new_id
from gpus.allocation import class_changes, entitlement, grants, ledger, quota_checks, quota_lines
from gpus.allocation.grants import Grant
from gpus.domain import asks, firm_ends, groups, transitions
from gpus.domain.ledger_rows import Device, on_demand_name
from gpus.domain.phases import DeviceType
from gpus.domain.reasons import Reason
from gpus.domain.transitions import When
from gpus.domain.wording import gpus
from gpus.models import Attachment, Claim, GPUDevice
from tenants import family
from tenants.models import Tenant

# Refusals whose cause passes with time. A workload that a controller owns waits at the gate in place of them.
PASSING = (
    Reason.DEVICE_IN_USE.code,
    Reason.QUOTA_EXCEEDED.code,
    Reason.POOL_AT_LIMIT.code,
    Reason.BUDGET_EXCEEDED.code,
)


def kind_of(workload: Runnable) -> str:
    return names.POD if isinstance(workload, Pod) else names.VMI


@transaction.atomic(savepoint=False)
def attach(
    cluster: Cluster,
    workload: Runnable,
    grant: Grant,
    *,
    seen: bool = False,
    ended: Collection[UUID] = (),
) -> UUID:
    """`seen` is for an object that exists.

    `ended` are attachments whose workloads a live read has just found to be over.
    """
    options = [
        (each.on_demand, partial(_attach, cluster, workload, each, seen, ended))
        for each in (grant, *grant.fallbacks)
    ]
    return class_changes.take_first(cluster, grant.tenant_id, workload, options)


def can_go_together(workload: Runnable, grant: Grant) -> bool:
    """Whether it is a controller's pod that needs nothing but new devices, and so can be checked among others."""
    is_plain = not (grant.held or grant.fallbacks or asks.claim_owner(workload))
    return is_plain and isinstance(workload, Pod) and workload.owner is not None


@transaction.atomic(savepoint=False)
def attach_together(cluster: Cluster, starts: Sequence[tuple[Runnable, Grant]]) -> None:
    """One tenant's pods, which exist and `can_go_together`. If one would be refused, all are."""
    lineage = family.lock(starts[0][1].tenant_id)
    for workload, grant in {id(grant): (workload, grant) for workload, grant in starts}.values():
        _refuse_unless_allowed(lineage, cluster, workload, grant)
    attachments, devices = [], []
    for workload, grant in starts:
        attachments.append(attachment := _attachment(cluster, workload, grant, seen=True))
        devices += _on_demand(attachment, workload, grant)
    quota_checks.check(lineage, list(map(quota_lines.line_of, devices)))
    with ledger.editing(cluster.pk, nudge=False) as edit:
        edit.add_all(Attachment, attachments)
        edit.add_all(GPUDevice, devices)


def refuse_for_good(cluster: Cluster, grant: Grant) -> None:
    """Those of `attach`'s refusals that a plain pod can't wait out. It takes no lock."""
    lineage = family.lineage(grant.tenant_id)
    entitlement.refuse_unless_entitled(lineage, grant.counts)
    entitlement.refuse_unless_offered(lineage, cluster.pk, grant.on_demand.keys() - grant.shared)


def _refuse_unless_allowed(lineage: list[Tenant], cluster: Cluster, workload: Runnable, grant: Grant) -> None:
    may_go_inside = not grant.held and grant.on_demand.keys() <= grant.shared
    inside = entitlement.Place(cluster.pk, workload.namespace) if may_go_inside else None
    entitlement.refuse_unless_allowed(lineage, grant.counts, inside)
    entitlement.refuse_unless_offered(lineage, cluster.pk, grant.on_demand.keys() - grant.shared)


def _attachment(cluster: Cluster, workload: Runnable, grant: Grant, seen: bool) -> Attachment:
    return Attachment(
        cluster=cluster,
        tenant_id=grant.tenant_id,
        kind=kind_of(workload),
        namespace=workload.namespace,
        name=workload.name,
        uid=workload.uid if seen else "",
        owner_uid=workload.owner.uid[:64] if workload.owner else "",
        claim_owner=asks.claim_owner(workload),
    )


def _attach(cluster: Cluster, workload: Runnable, grant: Grant, seen: bool, ended: Collection[UUID]) -> UUID:
    lineage = family.lock(grant.tenant_id)
    _refuse_unless_allowed(lineage, cluster, workload, grant)
    with ledger.editing(cluster.pk, nudge=False) as edit:
        attachment = _attachment(cluster, workload, grant, seen)
        for earlier in Attachment.objects.filter(pk__in=ended) if ended else ():
            edit.change(earlier, ended=True)
        retried = _retried(attachment, workload)
        freed = [
            device for earlier in retried for device in earlier.devices.filter(type=DeviceType.ON_DEMAND)
        ]
        devices = _on_demand(attachment, workload, grant)
        if not (grant.is_provisional or _fits_quotas(lineage, workload, freed, devices)):
            for device in devices:
                device.provisional = True
        for earlier in retried:
            detach(edit, earlier)
        edit.add(attachment)
        for hold in grant.held:
            _take(edit, workload, attachment, hold)
        for device in devices:
            _refuse_beyond_pool(attachment, device)
            edit.add(device)
    return attachment.pk


def _fits_quotas(
    lineage: list[Tenant], workload: Runnable, freed: list[GPUDevice], new: list[GPUDevice]
) -> bool:
    """False if they fit only by ending before a booking starts, which depends on when they do. Otherwise it refuses."""
    lines = [*(quota_lines.line_of(device, -1) for device in freed), *map(quota_lines.line_of, new)]
    try:
        quota_checks.check(lineage, lines)
    except Conflict:
        if not (end := firm_ends.of_workload(workload, timezone.now(), ledger.clearing())):
            raise
        quota_checks.check(lineage, [line._replace(ends_at=end) if line.gpus > 0 else line for line in lines])
        return False
    return True


def detach(edit: ledger.Edit, attachment: Attachment) -> list[GPUDevice]:
    """Ends the attachment now. Returns the on-demand devices that ended with it."""
    ended, when = [], When(timezone.now())
    for device in GPUDevice.objects.filter(Q(attachment=attachment) | Q(next_attachment=attachment)):
        successor = device.next_attachment.as_plain() if device.next_attachment else None
        transition = transitions.detach(device.as_plain(), attachment.pk, successor, when)
        edit.apply(device, transition)
        if transition.is_gone:
            ended.append(device)
    edit.delete(attachment)
    return ended


def _retried(attachment: Attachment, workload: Runnable) -> list[Attachment]:
    """Earlier tries at the same start, which no pass has seen: a later admission step may have refused them."""
    stamp = None
    # The API server calls again, with our stamp, after another webhook has changed the object.
    with suppress(ValueError):
        stamp = UUID(workload.annotations.get(names.ATTACHMENT, ""))
    where = attachment.cluster_id, attachment.kind, attachment.namespace
    return _unseen(
        *where, attachment.name if asks.is_named(workload) else None, attachment.owner_uid or None, stamp
    )


@compiled
def _unseen(
    cluster_id: UUID, kind: str, namespace: str, name: str | None, owner_uid: str | None, stamp: UUID | None
) -> QuerySet[Attachment]:
    same = Q(name=name) | Q(owner_uid=owner_uid) | Q(pk=stamp)
    return Attachment.objects.filter(same, cluster=cluster_id, kind=kind, namespace=namespace, uid="")


def _take(edit: ledger.Edit, workload: Runnable, attachment: Attachment, hold: Device) -> None:
    current = GPUDevice.objects.filter(pk=hold.id).first()
    device = grants.require_usable(attachment.cluster, workload, attachment.tenant_id, hold.name, current)
    holder = device.next_attachment or device.attachment
    if holder and not holder.ended:
        message = f"The held device {device} is in use by {holder}."
        if attachment.owner_uid and attachment.kind == names.POD:
            message += " If this pod is part of a rolling update, set maxSurge: 0 so the old pod goes first."
        raise Conflict(Reason.DEVICE_IN_USE.code, message)
    edit.apply(device, transitions.attach(device.as_plain(), attachment.as_plain(), When(timezone.now())))


def _on_demand(attachment: Attachment, workload: Runnable, grant: Grant) -> list[GPUDevice]:
    return [
        GPUDevice(
            id=(device_id := new_id()),
            name=on_demand_name(attachment.name, device_id),
            cluster_id=attachment.cluster_id,
            tenant_id=attachment.tenant_id,
            gpu_class_id=offer.id,
            count=count,
            type=DeviceType.ON_DEMAND,
            attachment=attachment,
            provisional=grant.is_provisional,
            group=groups.key_of(workload),
            spot=asks.is_spot(workload),
            reason=Reason.WAITING_FOR_WORKLOAD,
            message="It is placed as soon as its workload shows in the cluster.",
        )
        for offer, count in grant.on_demand.items()
    ]


def _refuse_beyond_pool(attachment: Attachment, device: GPUDevice) -> None:
    """A pool's old pods keep their GPUs while they terminate, so even with no surge the new ones must wait."""
    if attachment.kind != names.POD or not attachment.claim_owner:
        return
    where = {"cluster": device.cluster_id, "gpu_class": device.gpu_class_id}
    claim = Claim.objects.filter(owner=attachment.claim_owner, **where).first()
    running = GPUDevice.objects.filter(attachment__claim_owner=attachment.claim_owner, **where)
    if claim and running.aggregate(total=Sum("count", default=0))["total"] + device.count > claim.count:
        message = (
            f"Its pool has all of its {gpus(claim.count)} in use. It starts when an old worker has gone."
        )
        raise Conflict(Reason.POOL_AT_LIMIT.code, message)
