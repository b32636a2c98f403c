from typing import Any

from django.db.models import Q
from django.http import HttpRequest
from django.utils import timezone

from clusters.models import Namespace
from controlplane.console import charts, widgets
from controlplane.console.actions import Action, Delete, Edit, Values
from controlplane.console.columns import (
    Column,
    by,
    itself,
    sortable,
    status_column,
)
from controlplane.console.outcomes import Outcome
from controlplane.console.page import Page
from controlplane.console.pages import usage
from controlplane.console.pages.onboarding import CHANGEABLE, AddTenant
from controlplane.console.pages.quotas import quotas_of_parents
from controlplane.console.viewer import Viewer
from controlplane.console.widgets import Panel, badge, url
from core.wording import counted, listed
from gpus.allocation import quotas
from gpus.billing import summaries
from gpus.domain import quota_arithmetic
from gpus.inventory import audiences
from gpus.models import Earning, GPUDevice, Price, Quota, Reservation, UsageRecord
from tenants import family, tenancy
from tenants.models import Member, Tenant, Token
from workers.models import VM, WorkerPool


class EditTenant(Edit[Tenant]):
    asks = CHANGEABLE

    def perform(self, values: Values) -> Tenant:
        return tenancy.update_tenant(self.row, values, actor=self.actor)


class Suspend(Action[Tenant]):
    verb, label, done = "suspend", "Suspend", "Suspended."
    is_dangerous = in_bulk = True

    def is_offered(self) -> bool:
        return not self.row.suspended

    def effect(self) -> list[str]:
        members = family.subtree([self.row.pk], family.children_by_parent())
        children = f" and its {counted(len(members) - 1, 'child tenant')}" if len(members) > 1 else ""
        return [
            f"New orders and starts are refused for {self.row}{children}. Running work goes on, and so does "
            f"billing for {counted(GPUDevice.objects.filter(tenant__in=members, within=None).count(), 'device')}."
        ]

    def stakes(self) -> None:
        """It stops no device, and a busy tenant must be suspended at the first try."""

    def perform(self, values: Values) -> Tenant:
        return tenancy.update_tenant(self.row, {"suspended": True}, actor=self.actor)


class Resume(Action[Tenant]):
    verb, label, done = "resume", "Resume", "Resumed."

    def is_offered(self) -> bool:
        return self.row.suspended

    def effect(self) -> list[str]:
        return ["Its orders and starts work again, unless a parent is suspended too."]

    def perform(self, values: Values) -> Outcome:
        tenancy.update_tenant(self.row, {"suspended": False}, actor=self.actor)
        if parents := suspended_parents(self.row):
            return Outcome(
                left_behind=[
                    f"Its own suspension is over, but it stays suspended until you resume {parents}."
                ]
            )
        return Outcome(self.done)


class DeleteTenant(Delete[Tenant]):
    def effect(self) -> list[str]:
        tenant = self.row
        going = (
            *((tenant.tokens, "token"), (tenant.quotas, "quota"), (tenant.prices, "price")),
            *((tenant.ssh_keys, "SSH key"), (Member.objects.filter(tenant=tenant), "membership")),
        )
        parts = [counted(count, noun) for rows, noun in going if (count := rows.count())]
        said = [
            f"It is deleted with {', '.join(parts)}." if parts else "It is deleted.",
            "Its usage records stay, and so do its members' accounts.",
        ]
        if offered := audiences.listing(tenant):
            said.append(f"It is struck off the list of tenants of {listed(offered)}.")
        return [*self.obstacle(), *said]

    def perform(self, values: Values) -> None:
        tenancy.delete_tenant(self.row, actor=self.actor)


def suspended_parents(tenant: Tenant) -> str:
    return listed(parent for parent in family.lineage(tenant.pk)[1:] if parent.suspended)


def status_of(tenant: Any) -> str:
    if tenant.is_held_back and not tenant.suspended:
        return badge("Suspended with its parent", "warn")
    return badge("Suspended" if tenant.suspended else "Active")


def _with_status(status: str) -> Q:
    suspended = Q(pk__in=family.suspended_ids())
    return {"Active": ~suspended, "Suspended": suspended}[status]


class Tenants(Page[Tenant]):
    icon = "tenant"
    about = "A tenant is one customer. A parent's quota, entitlement and suspension cover its children."
    tenant_field = "pk"
    related = ("parent", "default_cluster")
    columns = (
        itself(),
        status_column(status_of, "suspended"),
        Column("GPUs", "gpu_count"),
        Column("Parent", "parent", "parent__name", fleet_only=True, key="parent"),
        Column("Default cluster", "default_cluster"),
        sortable("External id", "external_id"),
        sortable("Created", "created_at"),
    )
    details = (Column("vGPU entitled", "vgpu_entitled"), Column("Id", lambda tenant: widgets.code(tenant.pk)))
    filters = (
        by("status", _with_status, ["Active", "Suspended"]),
        by("parent", "parent__name", fleet_only=True),
    )
    search_fields = ("name", "external_id")
    verbs = (AddTenant, EditTenant, Suspend, Resume, DeleteTenant)

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        used = quotas.used_by([tenant.pk for tenant in rows])
        suspended = family.suspended_ids()
        for tenant in rows:
            tenant.is_held_back = tenant.pk in suspended
            tenant.gpu_count = quota_arithmetic.total(used, [tenant.pk])

    def status(self, row: Tenant) -> str:
        return status_of(row)

    def notices(self, request: HttpRequest, row: Tenant) -> list[str]:
        parents = Viewer.of(request).sees_fleet and suspended_parents(row)
        return (
            [
                widgets.notice(
                    "A parent is suspended.", f"Its orders and starts are refused until you resume {parents}."
                )
            ]
            if parents
            else []
        )

    def panels(self, request: HttpRequest, row: Tenant) -> list[Panel | None]:
        def own(model: Any) -> Panel | None:
            return self.with_add(request, self.panel(request, model, tenant=row), model, tenant=row.pk)

        panels = [
            own(Quota),
            quotas_of_parents(self, request, [row]),
            *self._usage(request, row),
            *map(own, (Member, VM, GPUDevice, Reservation, WorkerPool, Namespace, Price, Token)),
        ]
        if (children := self.panel(request, Tenant, parent=row)) and children.body.rows:
            panels.append(Panel("Child tenants", children.body, children.links))
        return panels

    def _usage(self, request: HttpRequest, tenant: Tenant) -> list[Panel]:
        if not self.admin_site.may_see(request, UsageRecord):
            return []
        now, records = timezone.now(), UsageRecord.objects.filter(tenant_id=tenant.pk)
        month = summaries.summarise(records, summaries.month_of(now), now, ["gpu_class"], now)
        summed = charts.days_of(records, Earning.objects.filter(tenant_id=tenant.pk), now)
        days = charts.usage(summed, now, for_hoster=Viewer.of(request).sees_fleet) + charts.lending(
            summed, now
        )
        drawn = widgets.part("charts", charts=days)
        return [
            Panel(
                f"Usage in {now:%B}",
                usage.sums(month, "gpu_class"),
                [("Records", url(UsageRecord, tenant=tenant))],
            ),
            Panel("Last 30 days", drawn),
        ]
