"""Ordering, holding, moving and releasing devices."""

from collections.abc import Collection
from datetime import datetime
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet, Sum
from django.utils import timezone
from msgspec.structs import replace

from clusters import locks, namespaces
from clusters.models import Cluster
from clusters.objects import names
from core.errors import Conflict, Invalid
from core.fields import refuse_past
from gpus.allocation import (
    attaching,
    budget_checks,
    entitlement,
    extensions,
    ledger,
    quota_checks,
    quota_lines,
)
from gpus.domain import firm_ends, holds, offers, transitions
from gpus.domain.node_health import Health
from gpus.domain.phases import ANYWHERE, DeviceType, OnExpiry, Phase
from gpus.domain.reasons import NOT_ENFORCED, QUEUED, Reason
from gpus.domain.timelines import NEVER
from gpus.domain.transitions import When
from gpus.domain.wording import gpus
from gpus.models import ForcedRelease, GPUClass, GPUDevice, Node
from tenants import events, family, records
from tenants.models import Tenant

_VM_OR_NAMESPACE = "A hold is for one VM or for a namespace, not for both."


@transaction.atomic
def order(
    tenant: Tenant,
    cluster: Cluster,
    gpu_class: GPUClass,
    name: str,
    count: int,
    *,
    actor: str,
    expires_at: datetime | None = None,
    for_vm: str = "",
    for_namespace: str = "",
    overflow: bool = True,
    on_expiry: str = OnExpiry.WAIT,
    lend: bool = False,
) -> GPUDevice:
    """`for_vm` is "namespace/name". Lack of capacity is never a refusal: the order waits."""
    refuse_past(expires_at)
    _refuse_overflow_unless_shared(overflow, for_namespace)
    if for_vm and for_namespace:
        raise Invalid("for_namespace", _VM_OR_NAMESPACE)
    lineage = family.lock(tenant.pk)
    with ledger.editing(cluster.pk) as edit:
        current = entitlement.on_offer(lineage, cluster.pk, gpu_class)
        offer = current.offer
        if for_namespace:
            refuse_foreign_namespace(tenant, cluster, for_namespace, "for_namespace")
        else:
            offer.refuse_above_max_count(count, "count")
        if for_vm:
            _check_vm(tenant, cluster, offer, for_vm)
            _refuse_too_many_for_vm(tenant.pk, cluster.pk, offer, for_vm, count, "count")
        entitlement.refuse_unless_allowed(lineage, [offer])
        _refuse_taken(tenant.pk, name)
        wait = QUEUED if cluster.is_enforced else NOT_ENFORCED
        device = GPUDevice(
            tenant=tenant,
            cluster=cluster,
            gpu_class=current,
            name=name,
            count=count,
            expires_at=expires_at,
            for_vm=for_vm,
            for_namespace=for_namespace,
            overflow=overflow,
            on_expiry=on_expiry,
            lend=lend,
            reason=wait.reason,
            message=wait.message,
        )
        quota_checks.check(lineage, [quota_lines.line_of(device)])
        records.create(device, actor=actor, message=f"Ordered {gpus(count, offer.name)} in {cluster}.")
        edit.touch(GPUDevice, [device.pk])
    return device


@transaction.atomic
def update(device: GPUDevice, values: dict[str, Any], *, actor: str) -> GPUDevice:
    """Only the expiry, what happens then, and how it is shared and lent can change."""
    lineage = family.lock(device.tenant_id)
    with ledger.editing(device.cluster_id) as edit:
        device = _current(device)
        fixed = ("name", "tenant", "cluster", "gpu_class", "count", "for_vm")
        if changes := records.differences(device, values, fixed=fixed):
            # A released hold is billed, and may be lent, until its workloads end.
            if changes != {"lend": False}:
                _refuse_unless_held(device)
            _refuse_if_reserved(device)
            refuse_past(changes.get("expires_at"))
            namespace = changes.get("for_namespace", device.for_namespace)
            _refuse_overflow_unless_shared(changes.get("overflow", True), namespace)
            if namespace != device.for_namespace:
                _check_sharing(lineage, device, namespace)
                changes |= {} if namespace or device.overflow else {"overflow": True}
            is_extended = "expires_at" in changes and (changes["expires_at"] or NEVER) > (
                device.expires_at or NEVER
            )
            if is_extended:
                budget_checks.refuse_if_spent(lineage)
            _check_later_end(edit, lineage, device, changes)
            records.update(device, changes, actor=actor)
            edit.touch(GPUDevice, [device.pk])
    return device


def _check_sharing(lineage: list[Tenant], hold: GPUDevice, namespace: str) -> None:
    if hold.for_vm:
        raise Invalid("for_namespace", _VM_OR_NAMESPACE)
    if hold.attachment_id or hold.occupied:
        raise Conflict("in_use", f"Who shares {hold} can change only while nothing uses it.", "for_namespace")
    if namespace:
        refuse_foreign_namespace(hold.tenant, hold.cluster, namespace, "for_namespace")
    else:
        hold.gpu_class.offer.refuse_above_max_count(hold.count, "for_namespace")
    # It may have covered what the VMs of its old namespace declare.
    old = quota_lines.line_of(hold, -1)
    quota_checks.check(
        lineage, [old, old._replace(kind="shared" if namespace else "held", gpus=hold.count, owner=namespace)]
    )


def _check_later_end(
    edit: ledger.Edit, lineage: list[Tenant], device: GPUDevice, changes: dict[str, Any]
) -> None:
    """A firm end is what bookings, and the tenant's quota for its own, were granted on."""
    changed = replace(device.as_plain(), **changes)
    old, new = (firm_ends.of_device(each, ledger.clearing()) for each in (device.as_plain(), changed))
    if old and old < (new or NEVER):
        quota_checks.check(
            lineage, [quota_lines.line_of(device)._replace(begins_at=old, ends_at=new or NEVER)]
        )
        attr = "expires_at" if "expires_at" in changes else "on_expiry"
        extensions.refuse_if_booked(edit, device.cluster, [device.node], [changed], attr)


def release(device: GPUDevice, *, actor: str, why: str = "Released.", force: bool = False) -> None:
    """An idle device goes at once, one whose workload waits with the next pass, and one in use when that ends.

    `force` forgets it now, with the rest of its workload's devices, for a workload that can't be seen any more.
    """
    with ledger.editing(device.cluster_id) as edit:
        if (current := GPUDevice.objects.filter(pk=device.pk).first()) is None:
            return
        _refuse_if_reserved(current)
        if force:
            forget(edit, current, actor=actor)
        elif current.type == DeviceType.ON_DEMAND:
            raise Conflict(
                "in_use", f"This device ends with its workload. Stop {current.attachment} instead."
            )
        else:
            release_hold(edit, current, why, actor)


def release_hold(edit: ledger.Edit, hold: GPUDevice, why: str, actor: str) -> None:
    if not (hold.attachment or hold.occupants.exists()):
        _delete(edit, hold, why, actor)
    elif hold.released_at is None:
        edit.change(hold, released_at=timezone.now())
        outlook = "It takes no more workloads, and goes when those inside it have ended."
        if user := hold.attachment:
            stays = holds.outlasts_release(hold.as_plain(), user.as_plain())
            outlook = f"It goes when {user} ends." if stays else f"{user} has not started, and won't get it."
        events.record(hold, "Released", f"{why} {outlook}", actor=actor)


def forget(edit: ledger.Edit, device: GPUDevice, *, actor: str, why: str = "Released by force.") -> None:
    """Deletes the device whatever uses it. A pod that still waits for it is judged afresh by the next pass."""
    while occupant := device.occupants.first():
        forget(edit, occupant, actor=actor, why=why)
    # The queued attachment ends first, so that the device isn't handed to it.
    users = list(filter(None, (device.next_attachment, device.attachment)))
    _delete(edit, device, why, actor)
    for attachment in users:
        for ended in attaching.detach(edit, attachment):
            said = f"{why.removesuffix('.')}, with another device of its workload."
            events.record(ended, "Deleted", said, actor=actor)
        if attachment.pod_uid:
            edit.add(
                ForcedRelease(cluster_id=device.cluster_id, pod_uid=attachment.pod_uid, at=timezone.now())
            )


@transaction.atomic
def hold(device: GPUDevice, *, actor: str, name: str = "") -> GPUDevice:
    """Turns a running VM's on-demand device into a hold for that VM, in place."""
    lineage = family.lock(device.tenant_id)
    family.refuse_if_suspended(lineage)
    with ledger.editing(device.cluster_id) as edit:
        device = _current(device)
        vmi = device.attachment
        if device.type == DeviceType.HELD:
            return device
        if vmi is None or vmi.kind != names.VMI or device.phase != Phase.ATTACHED:
            raise Conflict(
                "not_a_running_vm", f"{device} is not in use by a running VM, so it can't be held for one."
            )
        if device.spot:
            raise Conflict(
                "spot", f"{device} is spot work's, so it can't be held. Stop the VM, and order a hold."
            )
        if device.within:
            raise Conflict(
                "in_use", f"{device} runs inside the hold {device.within}, so its GPUs are held already."
            )
        if device.gpu_class.deleted_at:
            raise Conflict(Reason.CLASS_DELETED.code, offers.deleted(device.gpu_class.offer).message)
        entitlement.refuse_unless_offered(lineage, device.cluster_id, [device.gpu_class.offer])
        budget_checks.refuse_if_spent(lineage)
        if name and name != device.name:
            _refuse_taken(device.tenant_id, name)
        for_vm = f"{vmi.namespace}/{vmi.name}"
        _refuse_too_many_for_vm(
            device.tenant_id, device.cluster_id, device.gpu_class.offer, for_vm, device.count
        )
        held = replace(device.as_plain(), type=DeviceType.HELD, for_vm=for_vm, name=name or device.name)
        edit.apply(device, transitions.change_kind(held, vmi.as_plain(), When(timezone.now())))
        events.record(
            device, "Held", f"Now held for the VM {device.for_vm}, also while that is stopped.", actor=actor
        )
    return device


def hold_all(chosen: Collection[GPUDevice], *, actor: str) -> list[GPUDevice]:
    """All or none. It locks only their families and clusters."""
    if not chosen:
        # On SQLite even an empty transaction takes the write lock.
        return []
    roots = {family.lineage(tenant_id)[-1].pk for tenant_id in {device.tenant_id for device in chosen}}
    with transaction.atomic():
        for root_id in sorted(roots):
            family.lock(root_id)
        for cluster_id in sorted({device.cluster_id for device in chosen}):
            locks.lock_cluster(cluster_id)
        return [hold(device, actor=actor) for device in chosen]


def live_holds() -> QuerySet[GPUDevice]:
    """The holds that can take another workload, now or once they are placed."""
    unreleased = GPUDevice.objects.filter(type=DeviceType.HELD, released_at=None)
    return unreleased.exclude(expires_at__lte=timezone.now())


def move(device: GPUDevice, *, actor: str, node: str = "") -> GPUDevice:
    """Asks the next pass to move an idle hold, to that node or else to any other."""
    with ledger.editing(device.cluster_id) as edit:
        device = _current(device)
        _refuse_unless_held(device)
        if device.phase != Phase.BOUND or device.attachment_id:
            raise Conflict(
                "in_use", f"Only a Bound device with no workload can move, and {device} is not one."
            )
        if not destinations(device, node):
            where = f"The node {node} doesn't have" if node else "No other node has"
            raise Conflict("no_room", f"{where} {gpus(device.count, device.gpu_class)} free.", "node")
        edit.change(device, move_to=node or ANYWHERE)
        events.record(device, "MoveRequested", "The hoster asked to move it.", actor=actor, detail=node)
    return device


def destinations(device: GPUDevice, only: str = "") -> list[str]:
    """The other nodes that had enough free GPUs at the last pass."""
    nodes = Node.objects.filter(cluster=device.cluster_id, **({"name": only} if only else {})).exclude(
        name=device.node
    )
    tallies = (
        (name, by_class.get(device.gpu_class.name)) for name, by_class in nodes.values_list("name", "gpus")
    )
    return sorted(name for name, tally in tallies if tally and tally["free"] >= device.count)


def expect_machines(cluster_id: UUID, device_ids: Collection[UUID]) -> None:
    """Exactly these waiting devices say that a machine is on its way."""
    with ledger.editing(cluster_id) as edit:
        for device in GPUDevice.objects.filter(cluster=cluster_id, phase__in=[Phase.PENDING, Phase.LOST]):
            if device.awaits_machine != (device.pk in device_ids):
                edit.change(device, awaits_machine=device.pk in device_ids)


def _current(device: GPUDevice) -> GPUDevice:
    if current := GPUDevice.objects.filter(pk=device.pk).first():
        return current
    raise Conflict("gone", f"The device {device} has just been deleted.")


def _delete(edit: ledger.Edit, device: GPUDevice, why: str, actor: str) -> None:
    # An idle hold that expired before any pass noticed is billed only until then.
    ends = [] if device.attachment_id or not device.expires_at else [device.expires_at]
    down = Node.objects.filter(cluster=device.cluster_id, name=device.node, health=Health.DOWN)
    end = min([*ends, *filter(None, down.values_list("health_since", flat=True))], default=None)
    # The node may have come back since the last pass saw it down.
    when = When(timezone.now(), end, estimated=end is not None and end not in ends)
    events.record(device, "Deleted", why, actor=actor)
    edit.apply(device, transitions.end(device.as_plain(), when))


def _refuse_taken(tenant_id: UUID, name: str) -> None:
    if GPUDevice.objects.filter(tenant=tenant_id, name=name).exists():
        raise Conflict("name_taken", f"The tenant already has a device named {name}.", "name")


def _refuse_unless_held(device: GPUDevice) -> None:
    if device.type != DeviceType.HELD:
        raise Conflict("in_use", f"{device} is an on-demand device, which lasts as long as its workload.")
    if device.released_at:
        raise Conflict("released", f"{device} is released. Order another.")


def _check_vm(tenant: Tenant, cluster: Cluster, offer: offers.Offer, for_vm: str) -> None:
    if not offer.is_for_vms:
        raise Invalid("for_vm", f"{offer.name} is a container class, which VMs can't use.")
    refuse_foreign_namespace(tenant, cluster, for_vm.partition("/")[0], "for_vm")


def refuse_foreign_namespace(tenant: Tenant, cluster: Cluster, namespace: str, attr: str) -> None:
    if namespace in cluster.all_exempt_namespaces or namespaces.tenant_of(cluster, namespace) != tenant.pk:
        raise Invalid(attr, f"{tenant} has no namespace {namespace} in {cluster}.")


def _refuse_overflow_unless_shared(overflow: bool, for_namespace: str) -> None:
    if not (overflow or for_namespace):
        raise Invalid("overflow", "Only a shared hold, which has a for_namespace, can refuse overflow.")


def _refuse_if_reserved(device: GPUDevice) -> None:
    if device.reservation:
        message = f"{device} is part of the reservation {device.reservation}. Change or release that instead."
        raise Conflict("reserved", message)


def _refuse_too_many_for_vm(
    tenant_id: UUID, cluster_id: UUID, offer: offers.Offer, for_vm: str, count: int, attr: str | None = None
) -> None:
    """A VM gets its holds together, so what passes `max_count` would be billed and never used."""
    others = live_holds().filter(tenant=tenant_id, cluster=cluster_id, gpu_class=offer.id, for_vm=for_vm)
    held = others.aggregate(held=Sum("count", default=0))["held"]
    try:
        offer.refuse_above_max_count(held + count)
    except Invalid as refusal:
        message = f"The VM {for_vm} has {gpus(held, offer.name)} held already. " if held else ""
        raise Invalid(attr, message + refusal.message, refusal.code) from None
