"""Tenants' quotas."""

from collections.abc import Iterable
from typing import Any

from django import forms
from django.db.models import Q, QuerySet, Value
from django.db.models.functions import Coalesce
from django.http import HttpRequest

from controlplane.console import fields, widgets
from controlplane.console.actions import Add, Delete, Edit, Values
from controlplane.console.columns import BY_CLASS, BY_TENANT, TENANT, Column, by, itself
from controlplane.console.page import Page
from controlplane.console.viewer import Viewer
from controlplane.console.widgets import Panel, Table
from gpus.allocation import quotas
from gpus.domain import cards
from gpus.domain.wording import gpus
from gpus.models import GPUDevice, Quota
from tenants.models import Tenant


class SetQuota(Add[Quota]):
    label = "Set a quota"
    asks = ("tenant", "gpu_class", "limit")

    def fields(self) -> fields.Fields:
        found = super().fields()
        choice = found["gpu_class"]
        assert isinstance(choice, forms.ModelChoiceField)
        choice.empty_label, choice.help_text = "All classes together", ""
        return found

    def perform(self, values: Values) -> Quota:
        return quotas.create_quota(actor=self.actor, **values)


class EditQuota(Edit[Quota]):
    asks = ("limit",)

    def effect(self) -> list[str]:
        (standing,) = quotas.standings([self.row])
        booked = f", and has booked up to {cards.shown(standing.booked)} more" if standing.booked else ""
        return [
            f"The tenant has {gpus(standing.used)} now{booked}. A lower limit evicts nothing: it only stops growth."
        ]

    def perform(self, values: Values) -> Quota:
        return quotas.update_quota(self.row, values, actor=self.actor)


class DeleteQuota(Delete[Quota]):
    consequence = "Without a quota there is no cap."


def _standing(wanted: str) -> Q:
    over = Q(pk__in=[s.quota.pk for s in quotas.standings(list(Quota.objects.all())) if s.is_over])
    return {"Over": over, "Within": ~over}[wanted]


def quotas_of_parents(page: Page[Any], request: HttpRequest, tenants: Iterable[Tenant]) -> Panel | None:
    """They cap a tenant as its own do. Its members read the figures, and not whose they are."""
    if not page.admin_site.may_see(request, Quota):
        return None
    inherited = {q.pk: q for tenant in tenants for q in quotas.known_to(tenant) if q.tenant_id != tenant.pk}
    rows = [
        [
            page.display(request, s.quota) if Viewer.of(request).sees_fleet else "A parent's",
            page.display(request, s.quota.gpu_class or "All classes"),
            widgets.meter(s.used, s.quota.limit),
            cards.shown(s.booked),
            cards.shown(s.remaining),
        ]
        for s in (quotas.standings(list(inherited.values())) if inherited else ())
    ]
    table = Table(["Quota", "Class", "Used, with all its children", "Booked", "Remaining"], rows)
    return Panel("Quotas of parents", table) if rows else None


class Quotas(Page[Quota]):
    icon = "gauge"
    about = (
        "Caps on a tenant's GPUs, in one class or, counted in cards, in all. No quota means no cap. "
        "Booked is how many more it will have at the most, as its reservations start."
    )
    tenant_field = "tenant"
    related = ("tenant", "gpu_class")
    ordering = ("tenant__name", "gpu_class__name")
    columns = (
        itself("Quota", "tenant__name"),
        TENANT,
        Column("Class", lambda quota: quota.gpu_class or "All classes", "gpu_class__name", key="class"),
        Column("Used", lambda quota: widgets.meter(quota.standing.used, quota.limit), "limit"),
        Column("Booked", lambda quota: cards.shown(quota.standing.booked)),
        Column("Remaining", lambda quota: cards.shown(quota.standing.remaining)),
    )
    filters = (BY_TENANT, BY_CLASS, by("standing", _standing, ["Over", "Within"]))
    search_fields = ("tenant__name", "class_as_shown")
    verbs = (SetQuota, EditQuota, DeleteQuota)

    def get_queryset(self, request: HttpRequest) -> QuerySet[Quota]:
        rows = Viewer.of(request).of_known_classes(super().get_queryset(request))
        return rows.alias(class_as_shown=Coalesce("gpu_class__name", Value("all")))

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        for quota, standing in zip(rows, quotas.standings(rows), strict=True):
            quota.standing = standing

    def panels(self, request: HttpRequest, row: Quota) -> list[Panel | None]:
        of_class: dict[str, Any] = {"class": row.gpu_class} if row.gpu_class else {}
        return [self.panel(request, GPUDevice, family=row.tenant_id, **of_class)]
