"""Caps on what tenants spend."""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from django import forms
from django.conf import settings
from django.db.models import Case, Q, QuerySet, Value, When
from django.db.models.functions import Concat
from django.http import HttpRequest
from django.utils import timezone

from controlplane.console import fields, widgets
from controlplane.console.actions import Action, Add, Delete, Edit, Values
from controlplane.console.columns import BY_TENANT, TENANT, Column, by, by_case, itself, status_column
from controlplane.console.page import Page
from controlplane.console.widgets import badge
from core.errors import Conflict
from gpus.allocation import budgets
from gpus.billing import spending
from gpus.domain.budgets import Period
from gpus.models import Budget
from gpus.models.fields import amount_field, choices

LOW = Q(is_spent=False, warned_at_percent__gt=0)


def status_of(budget: Any) -> str:
    if budget.standing.is_spent:
        return badge("Spent", "bad")
    return badge("Low", "warn") if budget.standing.highest_reached(budget.thresholds) else badge("Ok")


class Percentages(forms.CharField):
    """Separated by commas or spaces. The service judges them."""

    def prepare_value(self, value: Any) -> Any:
        return ", ".join(map(str, value)) if isinstance(value, list) else value

    def to_python(self, value: Any) -> Any:
        return re.findall(r"[^\s,;%\[\]]+", super().to_python(value) or "")


class OnBudget(Action[Budget]):
    for_members = True

    @property
    def who(self) -> Values:
        return {"actor": self.actor, "by_hoster": self.viewer.sees_fleet}

    def is_offered(self) -> bool:
        return self.viewer.sees_fleet or self.row.set_by_tenant

    def warned(self, budget: Budget) -> Budget:
        self.warn(budgets.warnings_for(budget))
        return budget

    def once_agreed(self, write: Callable[..., Budget]) -> Budget:
        try:
            return self.warned(write(**self.who, may_stop=False))
        except Conflict as refusal:
            if refusal.code != budgets.WOULD_STOP:
                raise
            self.confirm(refusal.message)
        return self.warned(write(**self.who))

    def fields(self) -> fields.Fields:
        found = super().fields()
        if typed := found.get("thresholds"):
            found["thresholds"] = Percentages(
                initial=typed.initial, help_text=typed.help_text, required=False
            )
        if "amount" in found:
            found["amount"].label = f"Amount in {settings.GPUPLANE_CURRENCY}"
        return found


class SetBudget(OnBudget, Add[Budget]):
    label = "Set a budget"
    asks = ("tenant", "amount", "period", "action", "thresholds")

    def is_offered(self) -> bool:
        return True

    def effect(self) -> list[str]:
        scope = (
            "It covers the tenant's children too." if self.viewer.sees_fleet else "It is a limit of your own."
        )
        return [f"{scope} A monthly one counts what this month has cost so far."]

    def perform(self, values: Values) -> Budget:
        return self.once_agreed(partial(budgets.create, **values))


class EditBudget(OnBudget, Edit[Budget]):
    asks = ("amount", "action", "thresholds")

    def perform(self, values: Values) -> Budget:
        return self.once_agreed(
            partial(budgets.update, self.row, {name: values[name] for name in self.edited})
        )


class TopUp(OnBudget):
    verb, label, done = "top_up", "Top up", "Topped up."

    def effect(self) -> list[str]:
        stays = ["The new amount holds for later months too."] if self.row.period == Period.MONTH else []
        return [
            f"This adds to its {widgets.cost(self.row.amount)}. What waits for it goes ahead at once.",
            *stays,
        ]

    def fields(self) -> fields.Fields:
        field = amount_field().formfield(label=f"Add, in {settings.GPUPLANE_CURRENCY}")
        assert field
        return {"amount": field}

    def perform(self, values: Values) -> Budget:
        return self.warned(budgets.top_up(self.row, values["amount"], **self.who))


class DeleteBudget(OnBudget, Delete[Budget]):
    consequence = "Without a budget there is no cap on what the tenant spends."

    def perform(self, values: Values) -> None:
        budgets.delete(self.row, **self.who)


class Budgets(Page[Budget]):
    icon = "gauge"
    about = "Caps on what a tenant and its children spend, in a month or out of a prepaid total."
    tenant_field = "tenant"
    related = ("tenant",)
    ordering = ("tenant__name", "id")
    columns = (
        itself("Budget", "tenant__name"),
        status_column(status_of),
        TENANT,
        Column("Amount", lambda budget: widgets.cost(budget.amount), "amount"),
        Column("Spent", lambda budget: widgets.cost(budget.standing.spent)),
        Column("Committed", lambda budget: widgets.cost(budget.standing.committed)),
        Column("Remaining", lambda budget: widgets.cost(budget.standing.left)),
        Column("Runs out", "standing.runs_out_at"),
    )
    details = (
        Column("Counts", lambda b: "Each month" if b.period == Period.MONTH else f"Since {b.created_at:%F}"),
        Column("Warns at", lambda budget: ", ".join(f"{percent}%" for percent in budget.thresholds)),
        Column("Once it is spent", lambda budget: budgets.CONSEQUENCES[budget.action]),
        Column("Set by", lambda budget: "The tenant" if budget.set_by_tenant else "The hoster"),
    )
    filters = (
        BY_TENANT,
        by_case("status", {"Spent": Q(is_spent=True), "Low": LOW}),
        by("period", "period", choices(Period)),
    )
    search_fields = ("tenant__name", "kind_as_shown")
    verbs = (SetBudget, EditBudget, TopUp, DeleteBudget)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Budget]:
        own = Case(When(set_by_tenant=True, then=Value("-own")), default=Value(""))
        return super().get_queryset(request).alias(kind_as_shown=Concat("period", Value("-"), "action", own))

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        spending.attach_standings(rows, timezone.now())

    def notices(self, request: HttpRequest, row: Any) -> list[str]:
        said = budgets.CONSEQUENCES[row.action]
        return [widgets.notice("It is spent.", said, "bad")] if row.standing.is_spent else []
