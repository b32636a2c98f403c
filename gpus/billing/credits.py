"""What an incident gives back: all that running work was charged on the node during the fault.

Kubernetes doesn't say whose card failed, and one dead card stops a whole job, so it is not a share.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Coalesce
from django.utils import timezone

from clusters.models import Cluster
from core import money
from core.errors import Conflict
from gpus.billing import adjustments, former_tenants, settling, summaries
from gpus.billing.summaries import Total
from gpus.billing.tallies import Payer
from gpus.domain.months import Month
from gpus.domain.timelines import NEVER
from gpus.models import Adjustment, AffectedDevice, Incident, UsageRecord
from tenants.models import Tenant


class Balance(NamedTuple):
    """What is left of an incident's credit."""

    # What can be booked now, in minor units.
    due: dict[Payer, Decimal]
    # Why there may be more later. Empty if that is all.
    warnings: list[str]


def of_stays(stays: Collection[AffectedDevice], now: datetime, before: datetime = NEVER) -> dict[UUID, Total]:
    """By each stay's id, in one query. It grows for as long as work runs on the faulty node."""
    records: dict[UUID, list[UsageRecord]] = defaultdict(list)
    for record in _running_during(stays):
        if before < (record.ended_at or NEVER):
            record.ended_at = before
        records[record.device_id].append(record)
    totals = {stay.pk: Total() for stay in stays}
    for stay in stays:
        # A stay that has ended counts whole, even where this clock is behind the pass's.
        until = stay.ended_at or now
        for record in records[stay.device_id]:
            totals[stay.pk] += summaries.total_of(
                summaries.clipped(record, stay.started_at, stay.ended_at, until), until
            )
    return totals


def booked_for(incident_ids: Collection[UUID]) -> QuerySet[Adjustment]:
    return Adjustment.objects.filter(incident_id__in=incident_ids).order_by("pk")


def balance(incident: Incident, now: datetime, tenant: Tenant | None = None) -> Balance:
    """Only settled usage is due. Any later record may still be cut back, even one that has ended."""
    stays = list(
        incident.affected.filter(tenant=tenant) if tenant else incident.affected.exclude(tenant=None)
    )
    cluster = Cluster.objects.select_related("passes").get(pk=incident.cluster_id)
    settled, booked = settling.of([cluster])[cluster.pk], list(booked_for([incident.pk]))
    due = _unbooked(stays, of_stays(stays, now, settled.until), booked)
    warnings = []
    if due != _unbooked(stays, of_stays(stays, now), booked):
        warnings.append(f"{settled} Later usage can be credited once it is settled.")
    present = [stay for stay in stays if stay.ended_at is None]
    if any(record.ended_at is None and record.price_per_gpu_hour for record in _running_during(present)):
        warnings.append("Work still runs on the faulty node, so its credit grows.")
    return Balance(due, warnings)


@transaction.atomic
def book(incident: Incident, *, actor: str, tenant: Tenant | None = None) -> Balance:
    """For every tenant that it touched, or for one. Booking again adds only what has come to it since."""
    if not Incident.objects.select_for_update(no_key=True).filter(pk=incident.pk).values_list("pk"):
        raise Conflict("gone", "The incident has just been deleted, with its cluster.")
    now = timezone.now()
    due, warnings = left = balance(incident, now, tenant)
    if warnings and not due:
        raise Conflict("not_settled", " ".join(["Nothing can be credited now.", *warnings]))
    if not due:
        raise Conflict(
            "nothing_to_credit",
            f"Nothing is left to credit{f' {tenant}' if tenant else ''}: it is credited already, "
            "or what work was charged during the incident rounds to 0.",
        )
    names = former_tenants.names_of({payer.tenant_id for payer in due})
    # Never on an earlier statement than the charge that it gives back.
    last = max(stay.ended_at or now for stay in incident.affected.all()) - summaries.MICROSECOND
    shared = {
        "description": f"Credit for the hardware fault of {incident.started_at:%F %H:%M} UTC",
        "incident_id": incident.pk,
        "month": str(Month.of(last)),
    }
    for (tenant_id, currency), amount in due.items():
        adjustments.book(names[tenant_id], Adjustment(amount=-amount, currency=currency, **shared), actor)
    return left


def _unbooked(
    stays: Collection[AffectedDevice], totals: dict[UUID, Total], booked: Collection[Adjustment]
) -> dict[Payer, Decimal]:
    proposed = defaultdict[UUID, Total](Total)
    for stay in stays:
        assert stay.tenant_id
        proposed[stay.tenant_id] += totals[stay.pk]
    due = {
        Payer(tenant_id, currency): money.rounded(cost, currency)
        for tenant_id, total in proposed.items()
        for currency, cost in total.costs.items()
    }
    for each in booked:
        if (payer := Payer(each.tenant_id, each.currency)) in due:
            due[payer] += each.amount
    return {payer: amount for payer, amount in due.items() if amount > 0}


def _running_during(stays: Collection[AffectedDevice]) -> Iterator[UsageRecord]:
    overlapping = AffectedDevice.objects.filter(
        Q(ended_at=None) | Q(ended_at__gt=OuterRef("started_at")),
        incident__in={stay.incident_id for stay in stays},
        device_id=OuterRef("device_id"),
        started_at__lt=Coalesce(OuterRef("ended_at"), Value(NEVER)),
    )
    devices = {stay.device_id for stay in stays}
    return (
        UsageRecord.objects.filter(Exists(overlapping), device_id__in=devices).exclude(workload="").iterator()
    )
