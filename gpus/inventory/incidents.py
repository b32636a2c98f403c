"""Incidents as someone may see them: with their own devices, and the credit for those."""

from collections.abc import Collection
from dataclasses import dataclass, field
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone

from gpus.billing import credits
from gpus.billing.summaries import Total
from gpus.models import Adjustment, AffectedDevice, Incident
from tenants.callers import Caller


@dataclass
class Impact:
    """Each stay of a device on the node, with the credit that is proposed for it."""

    stays: list[tuple[AffectedDevice, Total]] = field(default_factory=list)
    booked: list[Adjustment] = field(default_factory=list)

    @property
    def credit(self) -> Total:
        return sum((total for _, total in self.stays), Total())


def seen_by(caller: Caller, rows: QuerySet[Incident]) -> QuerySet[Incident]:
    """A tenant sees those that touched a device of its own."""
    if caller.sees_fleet:
        return rows
    return rows.filter(pk__in=caller.own(AffectedDevice.objects.all(), "tenant").values("incident"))


def impacts(caller: Caller, incidents: Collection[Incident]) -> dict[UUID, Impact]:
    """By each incident's id, in three queries."""
    found = {incident.pk: Impact() for incident in incidents}
    rows = caller.own(AffectedDevice.objects.filter(incident__in=found), "tenant")
    stays = list(rows.select_related("tenant").order_by("pk"))
    totals = credits.of_stays(stays, timezone.now())
    for stay in stays:
        found[stay.incident_id].stays.append((stay, totals[stay.pk]))
    for adjustment in caller.own(credits.booked_for(found), "tenant_id").select_related("statement"):
        assert adjustment.incident_id
        found[adjustment.incident_id].booked.append(adjustment)
    return found
