"""Charges and credits."""

from typing import Any
from uuid import UUID

from django import forms
from django.conf import settings
from django.db.models import Case, CharField, Q, QuerySet, Value, When
from django.db.models.functions import Cast, Concat, Right
from django.http import HttpRequest

from controlplane.console import fields, intervals, widgets
from controlplane.console.actions import Add, Delete, Values
from controlplane.console.columns import Column, by_case, itself, sortable
from controlplane.console.page import Page
from core import money
from gpus.billing import adjustments
from gpus.models import Adjustment, FormerTenant


class AddAdjustment(Add[Adjustment]):
    label = "Add a credit or a charge"
    asks = ("amount", "description", "month")

    def effect(self) -> list[str]:
        return ["It goes on the tenant's next statement, and counts in its prepaid budgets at once."]

    def fields(self) -> fields.Fields:
        found = super().fields()
        found["amount"].label = f"Amount in {settings.GPUPLANE_CURRENCY}"
        found["month"].widget.attrs["placeholder"] = "YYYY-MM"
        payers = [
            (each.pk, str(each)) for each in (*self.viewer.tenants, *FormerTenant.objects.order_by("name"))
        ]
        return {"tenant": forms.TypedChoiceField(choices=[("", "Choose…"), *payers], coerce=UUID), **found}

    def perform(self, values: Values) -> Adjustment:
        return adjustments.create(adjustments.payer(None, values.pop("tenant")), actor=self.actor, **values)


class DeleteAdjustment(Delete[Adjustment]):
    consequence = "It is on no statement yet, and won't be."

    def is_offered(self) -> bool:
        return not self.row.statement_id

    def perform(self, values: Values) -> None:
        adjustments.delete(self.row, actor=self.actor)


def _statement(adjustment: Adjustment) -> Any:
    return adjustment.statement or widgets.badge("Pending")


class Adjustments(Page[Adjustment]):
    icon = "tag"
    about = "Credits and charges. Each goes on its tenant's next statement."
    tenant_field = "tenant_id"
    related = ("statement",)
    ordering = ("-id",)
    columns = (
        itself("Adjustment", "tenant_name"),
        Column("Amount", lambda adjustment: money.worded(adjustment.amount, adjustment.currency), "amount"),
        Column("Description", lambda adjustment: widgets.remark(adjustment.description)),
        Column("Statement", _statement),
        sortable("Added", "created_at"),
    )
    details = (Column("Not before", "month", optional=True),)
    filters = (
        intervals.BY_PAYER,
        by_case("status", {"Pending": Q(statement=None), "Billed": ~Q(statement=None)}),
    )
    search_fields = ("tenant_name", "description", "name_as_shown")
    verbs = (AddAdjustment, DeleteAdjustment)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Adjustment]:
        kind = Case(When(amount__lt=0, then=Value("credit-")), default=Value("charge-"))
        return (
            super().get_queryset(request).alias(name_as_shown=Concat(kind, Right(Cast("id", CharField()), 6)))
        )
