"""Making a reservation: the search for a slot, and the form that books one."""

from datetime import timedelta
from decimal import Decimal
from typing import Any

from django import forms
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.utils.html import format_html

from controlplane.console import fields, widgets
from controlplane.console.actions import Add, HostPage, Values
from controlplane.console.outcomes import Outcome
from controlplane.console.viewer import Viewer
from controlplane.console.widgets import Panel, Table, url
from core.errors import Refusal
from core.wording import counted, moment
from gpus.allocation import booking_terms, reservations, slots
from gpus.domain.wording import gpus
from gpus.inventory import spot_terms
from gpus.models import Reservation
from tenants import default_cluster, records

HOUR = timedelta(hours=1)
SHAPE = ("gpu_class", "nodes", "gpus_per_node", "same_fabric")


class Reserve(Add[Reservation]):
    label = "Reserve"
    asks = ("tenant", "name", "namespace", "cluster", *SHAPE, "starts_at", "ends_at", "overflow", "lend")
    for_members = True

    def effect(self) -> list[str]:
        return [
            "With an end it is a commitment: it is billed for its whole window, used or not, and only the hoster "
            "can cancel it. You see the cost before it is booked.",
            "Without dates it waits like an order, and is billed at the usual price until it is released.",
        ]

    def fields(self) -> fields.Fields:
        found = super().fields()
        fields.default_cluster_if_empty(found["cluster"])
        if self.viewer.sees_fleet:
            found |= fields.of_model(Reservation, ["price_per_gpu_hour"])
            said = "In place of the class's reserved price. Then only a hoster can extend it."
            found["price_per_gpu_hour"].help_text = said
        return found

    def perform(self, values: Values) -> Outcome:
        values["cluster"] = default_cluster.choose(values["tenant"], values["cluster"])
        asked: Values = values | {"actor": self.actor, "by_hoster": self.viewer.sees_fleet}
        if values["ends_at"]:
            # So that nobody agrees to a cost, only to be refused.
            with records.rehearsal():
                draft = reservations.create(**asked)
            self.confirm(_terms(draft, starts_now=not values["starts_at"]))
        made = reservations.create(**asked)
        self.warn(spot_terms.warnings_for(made))
        outlook = "The next pass answers Booked or Rejected." if made.ends_at else "It waits for its nodes."
        return Outcome(under_way=f"Asked for. {outlook}", row=made)


def _terms(draft: Reservation, *, starts_now: bool) -> str:
    """The words must be the same when they come back agreed, so none may depend on the time."""
    assert draft.starts_at and draft.ends_at
    start = "now" if starts_now else moment(draft.starts_at)
    what = f"It commits {draft.tenant} to {gpus(draft.gpus, draft.gpu_class)} from {start} to {moment(draft.ends_at)}"
    length = HOUR if starts_now else draft.ends_at - draft.starts_at
    if (cost := booking_terms.cost(draft.gpus, length, draft.price_per_gpu_hour)) is None:
        return f"{what}, unpriced."
    total = f"{widgets.cost(cost)} {'an hour' if starts_now else 'in all'}"
    return f"{what}, at {widgets.price(draft.price_per_gpu_hour)} a GPU-hour: {total}, used or not."


def search_like(reservation: Reservation) -> str:
    start, end = reservation.as_plain().window
    hours = f"{(end - start) / HOUR:.2f}".rstrip("0").rstrip(".")
    shape = {name: getattr(reservation, name) for name in ("tenant", *SHAPE)}
    return url(Reservation, "slots", **_as_query(shape), hours=hours)


def find_slot(page: HostPage[Reservation], request: HttpRequest) -> HttpResponse:
    """It changes nothing, so its form is sent in the address."""
    viewer, booking = Viewer.of(request), Reserve(page, request)
    initial = {"nodes": 1, "gpus_per_node": 8, "hours": 24} | booking.initial()
    form = forms.Form(request.GET if "hours" in request.GET else None, initial=initial, label_suffix="")
    form.fields = _search_fields(booking)
    found = None
    if form.is_valid():
        asked = dict(form.cleaned_data)
        length = timedelta(seconds=round(asked.pop("hours") * 3600))
        try:
            found = _offer(slots.search(**asked, length=length, by_hoster=viewer.sees_fleet), asked, booking)
        except Refusal as refusal:
            fields.show_refusal(form, refusal)
    context = {"title": "Find a slot", "form": form, "panel": found, "booking": booking}
    return TemplateResponse(request, "admin/slots.html", page.context(request) | context)


def _search_fields(booking: Reserve) -> fields.Fields:
    known = booking.fields()
    # Without a tenant, a search would cover every cluster and no quota.
    known["tenant"].required = not booking.viewer.sees_fleet
    known["tenant"].help_text = "Its quotas and namespaces count."
    return {
        **{name: known[name] for name in ("tenant", "gpu_class", "nodes", "gpus_per_node")},
        "hours": forms.DecimalField(min_value=Decimal(0), max_value=Decimal(10**6), decimal_places=4),
        "not_before": forms.DateTimeField(
            required=False, widget=fields.MomentInput({"step": 1}), help_text="Now, if left out. In UTC."
        ),
        "same_fabric": known["same_fabric"],
    }


def _offer(found: slots.Findings, asked: Values, booking: Reserve) -> Panel:
    rows = [
        [
            slot.cluster,
            widgets.stamp_cell(slot.starts_at),
            widgets.stamp_cell(slot.ends_at),
            "unpriced" if slot.cost is None else widgets.cost(slot.cost),
            _book_button(slot, asked) if booking.is_permitted() else "",
        ]
        for slot in found.results
    ]
    why = (f"In {miss.cluster}: {miss.message}" for miss in found.misses)
    no_slot = " ".join(["No start can be promised.", *why])
    title = f"Earliest for {counted(asked['nodes'], 'node')}"
    return Panel(title, Table(["Cluster", "Starts (UTC)", "Ends (UTC)", "Cost", ""], rows, no_slot))


def _book_button(slot: slots.Slot, asked: Values) -> str:
    chosen = {name: asked[name] for name in ("tenant", *SHAPE)} | {
        "cluster": slot.cluster,
        "namespace": slot.cluster.namespaces.filter(tenant=asked["tenant"])
        .values_list("name", flat=True)
        .first(),
        "starts_at": f"{slot.starts_at:%FT%T}",
        "ends_at": f"{slot.ends_at:%FT%T}",
    }
    href = url(Reservation, "add", **_as_query(chosen))
    return format_html(
        '<div class="buttons"><a class="button primary" href="{}">Book this slot</a></div>', href
    )


def _as_query(values: Values) -> dict[str, Any]:
    """A box is ticked by any value, so what is false is left out."""
    return {name: getattr(value, "pk", value) for name, value in values.items() if value}
