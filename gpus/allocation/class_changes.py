"""Giving a workload another class of its resource name, as far as its tenant's quotas and rights allow."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple, TypeVar
from uuid import UUID

from django.db import transaction

from clusters.models import ClassFallback, Cluster
from clusters.objects import names
from clusters.objects.facts import Pod, Runnable
from core.errors import Refusal
from gpus.allocation import entitlement, ledger, quota_checks, quota_lines, quotas
from gpus.domain import ledger_rows
from gpus.domain.offers import Offer, refuse_if_deleted
from gpus.domain.phases import DeviceType, Phase
from gpus.domain.quota_arithmetic import Line
from gpus.domain.reasons import Reason
from gpus.domain.timelines import NEVER
from gpus.domain.wording import gpus
from gpus.models import Claim, GPUClass, GPUDevice
from tenants import events, family

T = TypeVar("T")
Option = tuple[Mapping[Offer, int], Callable[[], T]]

_OF_ONE_CLASS = (Reason.QUOTA_EXCEEDED.code, Reason.NOT_ENTITLED.code, entitlement.NOT_OFFERED)


def take_first(cluster: Cluster, tenant_id: UUID, workload: Runnable, options: Sequence[Option[T]]) -> T:
    """Each option is some GPUs and the write that takes them. A pass has the last word on the class."""
    if len(options) == 1:
        return options[0][1]()
    # Only a pass knows where its disks are, and a queue may yet give it a node selector.
    has_other_gates = isinstance(workload, Pod) and set(workload.gates) - {names.GATE}
    is_open = (
        cluster.class_fallback == ClassFallback.WHEN_FULL or workload.scheduling.claims or has_other_gates
    )
    passing, lasting = list[Refusal](), list[Refusal]()
    for counts, take in options:
        try:
            with transaction.atomic():
                return take()
        except Refusal as refusal:
            if refusal.code not in _OF_ONE_CLASS:
                raise
            (lasting if is_out_of_reach(tenant_id, counts) else passing).append(refusal)
        if passing and not is_open:
            break
    raise (passing or lasting)[0]


def is_out_of_reach(tenant_id: UUID, counts: Mapping[Offer, int]) -> bool:
    """Whether the tenant could not have these GPUs even if it used none."""
    lineage = family.lineage(tenant_id)
    limits = [(quota.gpu_class_id, quota.limit) for quota in quotas.applying_to(lineage)]
    in_cards = sum(count * offer.fraction for offer, count in counts.items())
    return any(class_id is None and limit < in_cards for class_id, limit in limits) or any(
        not entitlement.is_entitled(lineage, offer)
        or any(class_id == offer.id and limit < count for class_id, limit in limits)
        for offer, count in counts.items()
    )


@transaction.atomic
def switch(cluster_id: UUID, *wanted: ledger_rows.Device) -> None:
    """Gives one tenant's on-demand devices the classes that they ask for, counted in its quotas and Pending.

    The quotas are checked for all together, so two can trade places. One that has its pod by now stays as it is.
    """
    lineage = family.lock(wanted[0].tenant_id)
    with ledger.editing(cluster_id, nudge=False) as edit:
        changes = list(_changes(cluster_id, wanted))
        for gpu_class in dict.fromkeys(change.gpu_class for change in changes):
            refuse_if_deleted(gpu_class.offer)
            entitlement.refuse_unless_allowed(lineage, [gpu_class.offer])
            entitlement.refuse_unless_offered(lineage, cluster_id, [gpu_class.offer])
        quota_checks.check(lineage, [line for change in changes for line in change.lines()])
        for ends_by in {change.ends_by for change in changes}:
            alike = [change.device for change in changes if change.ends_by == ends_by]
            edit.change_all(GPUDevice, alike, provisional=False, ends_by=ends_by)
        for change in changes:
            change.write_class(edit)


def _changes(cluster_id: UUID, wanted: Sequence[ledger_rows.Device]) -> Iterator["_Change"]:
    """In three queries, since a group has hundreds of members."""
    unstarted = GPUDevice.objects.filter(type=DeviceType.ON_DEMAND, attachment__pod_uid="")
    devices = unstarted.select_related("attachment").in_bulk([each.id for each in wanted])
    classes = GPUClass.objects.in_bulk({each.gpu_class_id for each in wanted})
    owners = {device.attachment.claim_owner for device in devices.values() if device.attachment}
    of_owners = Claim.objects.filter(cluster=cluster_id, owner__in=owners)
    claims = {(claim.owner, claim.gpu_class_id): claim for claim in of_owners}
    for each in wanted:
        device, gpu_class = devices.get(each.id), classes.get(each.gpu_class_id)
        if not (device and (start := device.attachment) and gpu_class):
            continue
        if device.provisional or (start.started_at is None and device.gpu_class_id != gpu_class.pk):
            has_claim_to_move = start.kind == names.VMI and (start.claim_owner, gpu_class.pk) not in claims
            claim = claims.get((start.claim_owner, device.gpu_class_id)) if has_claim_to_move else None
            yield _Change(device, gpu_class, claim, each.ends_by)


class _Change(NamedTuple):
    device: GPUDevice
    gpu_class: GPUClass
    # A VM's claim goes with its start, or a quota for all classes would count both.
    claim: Claim | None
    ends_by: datetime | None

    def lines(self) -> list[Line]:
        old = quota_lines.line_of(self.device, -1)
        new = old._replace(
            gpu_class_id=self.gpu_class.pk, gpus=self.device.count, ends_at=self.ends_by or NEVER
        )
        if not (claim := self.claim):
            return [old, new]
        declared = Line("claim", *old[1:4], claim.count, old.owner)
        return [
            old,
            new,
            declared._replace(gpus=-claim.count),
            declared._replace(gpu_class_id=new.gpu_class_id),
        ]

    def write_class(self, edit: ledger.Edit) -> None:
        device, gpu_class, claim, _ = self
        if gpu_class.pk == device.gpu_class_id:
            return
        if claim:
            claim_id = ledger_rows.claim_id(claim.cluster_id, claim.owner, gpu_class.pk)
            where = {"tenant_id": claim.tenant_id, "cluster_id": claim.cluster_id, "gpu_class": gpu_class}
            edit.add(Claim(id=claim_id, owner=claim.owner, count=claim.count, **where))
            edit.delete(claim)
        message = f"It gets {gpus(device.count, gpu_class.name)} in place of {device.gpu_class}."
        wait = {"reason": Reason.QUEUED, "message": "It waits for a node of its new class.", "exclusions": {}}
        edit.change(device, gpu_class=gpu_class, phase=Phase.PENDING, node="", **wait)
        events.record(device, "ClassChosen", message, actor=events.SYSTEM)
