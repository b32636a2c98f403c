"""What the sweep has found in a cloud account, and no machine owns."""

from django import forms
from django.db.models import Q
from django.http import HttpRequest

from controlplane.console import fields, widgets
from controlplane.console.actions import Action, Delete, Values
from controlplane.console.columns import (
    Column,
    by,
    by_case,
    itself,
    names_of,
    sortable,
    status_column,
    why_column,
)
from controlplane.console.outcomes import Outcome, deletion
from controlplane.console.page import Page
from controlplane.console.widgets import badge
from core.wording import listed
from workers.machines.orphans import disposal
from workers.machines.pools import spend
from workers.models import CloudCredential, Orphan


class Adopt(Action[Orphan]):
    verb, label, done = "adopt", "Adopt", "Adopted."

    def is_offered(self) -> bool:
        return bool(self.row.instance) and not self.row.condemned

    def effect(self) -> list[str]:
        return ["It becomes a machine of the pool, with its volumes and key. What runs on it goes on."]

    def fields(self) -> fields.Fields:
        return {"pool": forms.ModelChoiceField(disposal.adopters(self.row), empty_label="Choose…")}

    def perform(self, values: Values) -> None:
        pool = values["pool"]
        hourly = spend.per_hour(pool.machines.all()) + ((pool.blueprint and pool.blueprint.price) or 0)
        if pool.max_hourly_spend is not None and hourly > pool.max_hourly_spend:
            cost, cap = (widgets.price(amount, "USD") for amount in (hourly, pool.max_hourly_spend))
            self.confirm(f"{pool} would then spend {cost} an hour, past its max_hourly_spend of {cap}.")
        disposal.adopt(self.row, pool, actor=self.actor)


class DeleteOrphan(Delete[Orphan]):
    def is_offered(self) -> bool:
        return not self.row.condemned

    def effect(self) -> list[str]:
        return [f"Deletes these at the provider, without the grace: {listed(disposal.parts_of(self.row))}."]

    def fields(self) -> fields.Fields:
        return {"force": fields.tick("Force", "Even if its node has devices or can't be read.")}

    def perform(self, values: Values) -> Outcome:
        disposal.delete(self.row, actor=self.actor, **values)
        return deletion(self.row, "It is being deleted. It stays listed until the provider confirms that.")


def status_of(orphan: Orphan) -> str:
    return (
        badge("Needs a decision", "bad")
        if orphan.protected
        else badge("Deleting" if orphan.condemned else "In grace")
    )


class Orphans(Page[Orphan]):
    icon = "stray"
    about = (
        "Cloud resources that carry this installation's tag and belong to no machine. There should be none."
    )
    related = ("credential",)
    ordering = ("-found_at",)
    has_timeline = False
    columns = (
        itself(),
        status_column(status_of, "protected"),
        Column("Credential", "credential", key="credential"),
        sortable("Region", "region"),
        why_column(lambda orphan: widgets.remark(orphan.message)),
        sortable("Found", "found_at"),
    )
    filters = (
        by("credential", "credential__name", names_of(CloudCredential)),
        by("kind", "kind", disposal.KINDS),
        by_case("status", {"Needs a decision": Q(protected=True), "Deleting": Q(condemned=True)}),
    )
    search_fields = ("name", "kind", "external_id")
    verbs = (Adopt, DeleteOrphan)

    def is_in_progress(self, row: Orphan) -> bool:
        return row.condemned

    def notices(self, request: HttpRequest, row: Orphan) -> list[str]:
        return [widgets.notice("", row.message)] if row.message else []
