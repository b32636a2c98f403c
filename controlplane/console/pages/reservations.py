"""Reservations' pages. Their forms are in `booking` and `reservation_changes`."""

from collections.abc import Callable
from datetime import datetime
from functools import partial
from typing import Any

from django.db.models import Q
from django.http import HttpRequest
from django.urls import reverse

from controlplane.console import booking, reservation_changes, sharing_panels, widgets
from controlplane.console.columns import (
    BY_CLASS,
    BY_CLUSTER,
    BY_TENANT,
    CLUSTER,
    GPU_CLASS,
    TENANT,
    Column,
    by_case,
    itself,
    sortable,
    status_column,
)
from controlplane.console.page import Page
from controlplane.console.widgets import Panel, badge, url
from gpus.allocation import booking_terms, queue
from gpus.domain.phases import ReservationPhase
from gpus.models import GPUClass, GPUDevice, Reservation


def status_of(reservation: Reservation) -> str:
    is_leaving = reservation.released_at and not reservation.ended_at
    return widgets.together(
        [badge(reservation.phase), reservation.at_risk and badge("At risk"), is_leaving and badge("Released")]
    )


def _price(reservation: Reservation) -> str:
    return widgets.price(reservation.price_per_gpu_hour) if reservation.ends_at else "The tenant's usual"


def _end_of(row: Reservation) -> datetime | None:
    was_cut_short = row.released_at and row.ended_at and row.ended_at > (row.starts_at or row.created_at)
    return row.ended_at if was_cut_short else row.ends_at


def _cost(reservation: Reservation) -> str:
    cost = booking_terms.cost_of(reservation)
    return "" if cost is None else widgets.cost(cost)


def _place(reservation: Reservation) -> int | None:
    first = reservation.devices.first()
    return queue.Places().of(first) if first else None


def _nodes(reservation: Reservation) -> str:
    failing = reservation.failing_nodes
    return ", ".join(f"{node}{' (failing)' * (node in failing)}" for node in reservation.booked_nodes)


class Reservations(Page[Reservation]):
    icon = "ticket"
    about = (
        "Several nodes for one namespace, all or nothing. With dates, it is confirmed ahead at a fixed price."
    )
    tenant_field = "tenant"
    related = ("tenant", "cluster", "gpu_class")
    ordering = ("-id",)
    columns = (
        itself(),
        status_column(status_of, "phase"),
        TENANT,
        GPU_CLASS,
        Column("Nodes \N{MULTIPLICATION SIGN} GPUs", sharing_panels.size_of, "nodes"),
        Column("Starts (UTC)", lambda row: widgets.stamp_cell(row.starts_at), "starts_at"),
        Column("Ends (UTC)", lambda row: widgets.stamp_cell(_end_of(row)) or "When released", "ends_at"),
        Column("Window's cost", _cost),
    )
    details = (
        Column("Per GPU-hour", _price),
        CLUSTER,
        Column("Namespace", "namespace"),
        Column("On one fast network", "same_fabric"),
        Column("When it is full", sharing_panels.when_full),
        Column(
            "Lending",
            lambda row: sharing_panels.lending_of(row, sum(hold.lent for hold in row.devices.all())),
        ),
        Column("Place in the queue", _place, optional=True),
        Column("Fabric", "fabric", fleet_only=True, optional=True),
        Column("Booked nodes", _nodes, fleet_only=True, optional=True),
        sortable("Created", "created_at"),
        Column("Ended", "ended_at", optional=True),
    )
    filters = (
        by_case(
            "phase",
            {phase.value: Q(phase=phase) for phase in ReservationPhase}
            | {"At risk": Q(at_risk=True), "Not over": Q(ended_at=None)},
        ),
        *(BY_TENANT, BY_CLASS, BY_CLUSTER),
    )
    search_fields = ("name", "tenant__name", "namespace")
    verbs = (
        booking.Reserve,
        reservation_changes.Extend,
        reservation_changes.SetOverflow,
        reservation_changes.Lend,
        reservation_changes.Release,
        reservation_changes.Cancel,
        reservation_changes.Remove,
    )

    def is_in_progress(self, row: Reservation) -> bool:
        is_changing = row.phase == ReservationPhase.PENDING or row.at_risk or row.released_at
        return bool(is_changing) and not row.ended_at

    def tools(self, request: HttpRequest) -> list[tuple[str, str]]:
        sees_totals = self.admin_site.may_see(request, GPUClass)
        calendar = [("Calendar", reverse("admin:calendar"))] if sees_totals else []
        return [*calendar, ("Find a slot", url(Reservation, "slots"))]

    def more_views(self) -> dict[str, Callable[[HttpRequest], Any]]:
        return {"slots": partial(booking.find_slot, self)}

    def notices(self, request: HttpRequest, row: Reservation) -> list[str]:
        if not row.message:
            return []
        if row.at_risk:
            return [widgets.notice("At risk.", row.message, "bad")]
        if row.phase == ReservationPhase.REJECTED:
            again = widgets.link("Find a slot", booking.search_like(row))
            return [widgets.notice("Rejected.", widgets.together([row.message, again]), "bad")]
        tone = {ReservationPhase.BOOKED.value: "good", ReservationPhase.ENDED.value: "info"}
        return [widgets.notice(f"{row.reason or row.phase}.", row.message, tone.get(row.phase, "warn"))]

    def panels(self, request: HttpRequest, row: Reservation) -> list[Panel | None]:
        holds = self.panel(request, GPUDevice, ["tenant", "class"], reservation=row.pk)
        if not (holds and holds.body.rows):
            return []
        holds.title = "Holds"
        return [holds, sharing_panels.occupants(self, request, row)]
