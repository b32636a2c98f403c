"""The rows that count in quotas, as lines for the arithmetic."""

from collections import Counter
from collections.abc import Collection
from datetime import datetime
from functools import reduce
from operator import or_
from typing import Any
from uuid import UUID

from django.db.models import Case, F, Q, QuerySet, Sum, When
from django.db.models.expressions import Combinable
from django.utils import timezone

from clusters.objects import names
from core.compiled_queries import compiled
from gpus.allocation import ledger
from gpus.domain import firm_ends
from gpus.domain.keys import held_vm_key
from gpus.domain.phases import DeviceType, OnExpiry
from gpus.domain.quota_arithmetic import Line
from gpus.domain.timelines import NEVER
from gpus.models import Claim, GPUDevice, Reservation

# Beyond this many tenants it is cheaper to read every row than to list their ids.
MANY_TENANTS = 200


def line_of(device: GPUDevice, sign: int = 1) -> Line:
    """How a device counts, or with -1 its end."""
    where, end = (device.tenant_id, device.cluster_id, device.gpu_class_id), _end_of(device)
    count = 0 if device.provisional or device.within_id else sign * device.count
    if device.type == DeviceType.HELD:
        return _of_holds(*where, count, device.for_vm, device.for_namespace, end)
    attachment = device.attachment
    assert attachment
    start = attachment.pk if attachment.kind == names.VMI else None
    return Line("live", *where, count, attachment.claim_owner, start, ends_at=end)


def line_of_booking(booking: Reservation) -> Line:
    """A commitment counts for its window, whether or not it has its holds."""
    assert booking.starts_at and booking.ends_at
    where = booking.tenant_id, booking.cluster_id, booking.gpu_class_id
    return Line("shared", *where, booking.gpus, booking.namespace, None, booking.starts_at, booking.ends_at)


def lines_of(tenant_ids: Collection[UUID]) -> list[Line]:
    scope = {"tenant__in": tenant_ids} if len(tenant_ids) <= MANY_TENANTS else {}
    of_commitment = Q(reservation__isnull=False, on_expiry=OnExpiry.STOP)
    devices = (
        GPUDevice.objects.filter(~of_commitment, provisional=False, within=None, **scope)
        .annotate(
            start=Case(When(attachment__kind=names.VMI, type=DeviceType.ON_DEMAND, then="attachment")),
            ended=Case(When(attachment__kind=names.POD, then="attachment__ended")),
            expiry=Case(When(on_expiry=OnExpiry.STOP, then="expires_at")),
        )
        .values_list(
            *("type", "for_vm", "for_namespace", "attachment__claim_owner", "start", "ended", "expiry"),
            *("ends_by", "tenant", "cluster", "gpu_class"),
        )
        .annotate(Sum("count"))
        .order_by()
    )
    lines = []
    for (
        kind,
        for_vm,
        shared,
        owner,
        start,
        ended,
        expiry,
        ends_by,
        tenant,
        cluster,
        gpu_class,
        count,
    ) in devices:
        where = tenant, cluster, gpu_class
        if kind == DeviceType.HELD:
            lines.append(
                _of_holds(*where, count, for_vm, shared, _if_ahead(expiry and expiry + ledger.clearing()))
            )
        elif not ended:
            lines.append(Line("live", *where, count, owner, start, ends_at=_if_ahead(ends_by)))
    claims = Claim.objects.filter(**scope).values_list("tenant", "cluster", "gpu_class", "count", "owner")
    bookings = Reservation.objects.filter(ended_at=None, ends_at__isnull=False, **scope)
    return [*lines, *(Line("claim", *claim) for claim in claims), *map(line_of_booking, bookings)]


def ceilings(tenant_ids: Collection[UUID]) -> Counter[UUID]:
    """By class, no less than these tenants use together at any time from now on. It costs a fraction of `lines_of`.

    It adds up every row, where the lines tell which rows speak of the same GPUs.
    """
    totals = Counter[UUID]()
    for class_id, count in _sums(*tenant_ids):
        totals[class_id] += count
    return totals


@compiled
def _sums(*tenant_ids: UUID) -> QuerySet[Any, tuple[UUID, int]]:
    def summed(rows: QuerySet[Any], count: Combinable) -> QuerySet[Any, tuple[UUID, int]]:
        own = rows.filter(reduce(or_, (Q(tenant=each) for each in tenant_ids))).order_by()
        return own.values_list("gpu_class").annotate(total=Sum(count))

    # One statement, so that nothing is missed as it passes from one table to another.
    return summed(GPUDevice.objects.all(), F("count")).union(
        summed(Claim.objects.all(), F("count")),
        summed(Reservation.objects.filter(ended_at=None), F("nodes") * F("gpus_per_node")),
        all=True,
    )


def _of_holds(
    tenant_id: UUID, cluster_id: UUID, class_id: UUID, count: int, for_vm: str, namespace: str, end: datetime
) -> Line:
    owner = namespace or held_vm_key(for_vm)
    return Line("shared" if namespace else "held", tenant_id, cluster_id, class_id, count, owner, ends_at=end)


def _end_of(device: GPUDevice) -> datetime:
    return _if_ahead(firm_ends.of_device(device.as_plain(), ledger.clearing()))


def _if_ahead(end: datetime | None) -> datetime:
    """What has overstayed its end counts for as long as it stays."""
    return end if end and end > timezone.now() else NEVER
