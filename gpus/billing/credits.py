"""What an incident gives back: all that running work was charged on the node during the fault.

Kubernetes doesn't say whose card failed, and one dead card stops a whole job, so it is not a share.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from decimal import Decimal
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


def of_stays(
    stays: Collection[AffectedDevice], now: datetime, settled_until: datetime | None = None
) -> dict[UUID, Total]:
    """By each stay's id, in one query. It grows for as long as work runs on the faulty node.

    With `settled_until`, work that still runs counts only until then, since it may turn out to have ended.
    """
    records: dict[UUID, list[UsageRecord]] = defaultdict(list)
    for record in _running_during(stays):
        record.ended_at = record.ended_at or settled_until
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


def outstanding(incident: Incident, now: datetime) -> dict[Payer, Decimal]:
    """What is proposed, settled and not yet booked, in minor units."""
    stays = list(incident.affected.all())
    totals, proposed = of_stays(stays, now, _settled(incident).until), defaultdict[UUID, Total](Total)
    for stay in stays:
        if stay.tenant_id:
            proposed[stay.tenant_id] += totals[stay.pk]
    due = {
        Payer(tenant_id, currency): money.rounded(cost, currency)
        for tenant_id, total in proposed.items()
        for currency, cost in total.costs.items()
    }
    for each in booked_for([incident.pk]):
        payer = Payer(each.tenant_id, each.currency)
        due[payer] = due.get(payer, Decimal(0)) + each.amount
    return {payer: amount for payer, amount in due.items() if amount > 0}


@transaction.atomic
def book(incident: Incident, *, actor: str, tenant: Tenant | None = None) -> list[Adjustment]:
    """For every tenant that it touched, or for one. Booking again adds only what has come to it since."""
    if not Incident.objects.select_for_update(no_key=True).filter(pk=incident.pk).values_list("pk"):
        raise Conflict("gone", "The incident has just been deleted, with its cluster.")
    now, unsettled = timezone.now(), _unsettled(incident, tenant)
    due = {
        p: amount
        for p, amount in outstanding(incident, now).items()
        if not tenant or p.tenant_id == tenant.pk
    }
    if unsettled and not due:
        raise Conflict("not_settled", f"Nothing more can be credited yet. {unsettled}")
    if not due:
        raise Conflict(
            "nothing_to_credit",
            f"Nothing is left to credit{f' {tenant}' if tenant else ''}: it is credited already, "
            "or no work was charged during the incident.",
        )
    names = former_tenants.names_of({payer.tenant_id for payer in due})
    # Never on an earlier statement than the charge that it gives back.
    last = max(stay.ended_at or now for stay in incident.affected.all()) - summaries.MICROSECOND
    shared = {
        "description": f"Credit for the hardware fault of {incident.started_at:%F %H:%M} UTC",
        "incident_id": incident.pk,
        "month": str(Month.of(last)),
    }
    return [
        adjustments.book(names[tenant_id], Adjustment(amount=-amount, currency=currency, **shared), actor)
        for (tenant_id, currency), amount in due.items()
    ]


def warnings_for(incident: Incident, tenant: Tenant | None = None) -> list[str]:
    """Ask before booking, so that usage which is settled in between doesn't go unmentioned."""
    if incident.affected.filter(ended_at=None).exists():
        return ["The incident goes on. Credit it again once it has ended, for the rest."]
    unsettled = _unsettled(incident, tenant)
    return [f"{unsettled} Credit it again later, for the rest."] if unsettled else []


def _settled(incident: Incident) -> settling.Settled:
    cluster = Cluster.objects.select_related("passes").get(pk=incident.cluster_id)
    return settling.of([cluster])[cluster.pk]


def _unsettled(incident: Incident, tenant: Tenant | None) -> settling.Settled | None:
    """Its cluster's settled time, if work that still runs was in the incident after that."""
    settled = _settled(incident)
    stays = incident.affected.filter(tenant=tenant) if tenant else incident.affected.all()
    later = list(stays.exclude(ended_at__lte=settled.until))
    is_open = any(record.ended_at is None for record in _running_during(later))
    return settled if is_open else None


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
