from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any

from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.utils import timezone

from controlplane.console import amounts, widgets
from controlplane.console.actions import Action, Values
from controlplane.console.columns import (
    BY_CLUSTER,
    CLUSTER,
    Column,
    by,
    by_case,
    itself,
    sortable,
    status_column,
)
from controlplane.console.outcomes import Outcome
from controlplane.console.page import Page
from controlplane.console.pages.devices import node_of, with_node_ids
from controlplane.console.viewer import Viewer
from controlplane.console.widgets import Panel, Table, badge
from core import money
from core.wording import counted
from gpus.billing import credits, former_tenants
from gpus.domain.node_health import Cause
from gpus.domain.wording import gpus
from gpus.inventory import incidents
from gpus.models import Adjustment, AffectedDevice, Incident


def status_of(incident: Incident) -> str:
    return badge("Ended") if incident.ended_at else badge("Open", "bad")


def _touching(device_id: str) -> Q:
    return Q(pk__in=AffectedDevice.objects.filter(device_id=device_id).values("incident"))


class Credit(Action[Incident]):
    verb, label = "credit", "Book the credit"

    def is_permitted(self) -> bool:
        return self.viewer.sees_fleet and self.viewer.has("add", Adjustment)

    def is_offered(self) -> bool:
        return bool(credits.balance(self.row, timezone.now()).due)

    def effect(self) -> list[Any]:
        due, warnings = credits.balance(self.row, timezone.now())
        names = former_tenants.names_of({payer.tenant_id for payer in due})
        rows = [
            [str(names[tenant_id]), money.worded(amount, currency)]
            for (tenant_id, currency), amount in due.items()
        ]
        return [
            "Each goes on its tenant's next statement. For another amount, add an adjustment instead.",
            *warnings,
            Panel("Credits", Table(["Tenant", "Credit"], rows, "Nothing can be credited now.")),
        ]

    def perform(self, values: Values) -> Outcome:
        booked, warnings = credits.book(self.row, actor=self.actor)
        self.warn(warnings)
        return Outcome(f"Booked {counted(len(booked), 'credit')}.")


class Incidents(Page[Incident]):
    icon = "warning"
    about = "Hardware faults, the devices that they touched, and the credit that they propose."
    tenant_field = "affected__tenant"
    related = ("cluster",)
    ordering = ("-id",)
    has_timeline = False
    columns = (
        itself("Incident", "started_at"),
        status_column(status_of, "ended_at"),
        CLUSTER,
        Column("Node", node_of, "node", fleet_only=True, key="node"),
        Column("Devices", lambda incident: len({stay.device_id for stay, _ in incident.impact.stays})),
        Column("Proposed credit", lambda incident: amounts.cost(incident.impact.credit)),
        sortable("Ended", "ended_at"),
    )
    details = (Column("First sign", "started_at"), Column("The node reported", "detail", fleet_only=True))
    filters = (
        by_case("status", {"Open": Q(ended_at=None), "Ended": ~Q(ended_at=None)}),
        by("cause", "cause", [cause.value for cause in Cause]),
        BY_CLUSTER,
        by("node", "node", fleet_only=True),
        by("device", _touching),
    )
    search_fields = ("cause", "cluster__name")
    fleet_search_fields = ("node",)
    verbs = (Credit,)

    def visible(self, viewer: Viewer, rows: QuerySet[Incident]) -> QuerySet[Incident]:
        return with_node_ids(incidents.seen_by(viewer, rows))

    def get_search_results(self, request: HttpRequest, queryset: QuerySet[Incident], search_term: str) -> Any:
        words, _, shown = search_term.partition(" at ")
        with suppress(ValueError, OverflowError):
            minute = datetime.strptime(shown.strip(), "%Y-%m-%d %H:%M UTC").replace(tzinfo=UTC)
            queryset = queryset.filter(started_at__gte=minute, started_at__lt=minute + timedelta(minutes=1))
        return super().get_search_results(request, queryset, words)

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        impacts = incidents.impacts(Viewer.of(request), rows)
        for incident in rows:
            incident.impact = impacts[incident.pk]

    def is_in_progress(self, row: Incident) -> bool:
        return not row.ended_at

    def notices(self, request: HttpRequest, row: Incident) -> list[str]:
        found: list[str] = [widgets.notice("", row.summary, "info" if row.ended_at else "bad")]
        if Credit(self, request, row).is_permitted():
            found += [
                widgets.notice("", said, "info") for said in credits.balance(row, timezone.now()).warnings
            ]
        return found

    def panels(self, request: HttpRequest, row: Any) -> list[Panel | None]:
        rows = [
            [
                self.display(request, stay.tenant or "deleted"),
                stay.name,
                gpus(stay.count, stay.gpu_class),
                *(widgets.stamp_cell(stay.started_at), widgets.stamp_cell(stay.ended_at) or "still there"),
                f"{total.gpu_hours:,.2f}",
                amounts.cost(total),
            ]
            for stay, total in row.impact.stays
        ]
        headers = [
            "Tenant",
            "Device",
            "GPUs",
            "From (UTC)",
            "Until",
            "GPU-hours of running work",
            "Proposed credit",
        ]
        said = "The proposal is what running work was charged, so time that wasn't billed adds nothing."
        booked = self.admin_site.page_for(Adjustment).table(request, row.impact.booked)
        booked.empty = "None yet."
        return [
            Panel("Devices", Table(headers, rows, "It touched no device."), footer=widgets.footnote(said)),
            Panel("Booked credits", booked) if self.admin_site.may_see(request, Adjustment) else None,
        ]
