from typing import Any

from django.db.models import Q
from django.http import HttpRequest
from django.utils import timezone

from clusters.models import Namespace
from controlplane.console import charts, widgets
from controlplane.console.actions import Edit, Values
from controlplane.console.columns import (
    Column,
    by,
    itself,
    sortable,
    status_column,
)
from controlplane.console.offboarding import DeleteTenant
from controlplane.console.page import Page
from controlplane.console.pages import usage
from controlplane.console.pages.onboarding import CHANGEABLE, AddTenant
from controlplane.console.pages.quotas import quotas_of_parents
from controlplane.console.tenant_actions import (
    CallOff,
    Resume,
    Suspend,
    Terminate,
    termination_of,
)
from controlplane.console.viewer import Viewer
from controlplane.console.widgets import Panel, badge, url
from gpus.allocation import quotas
from gpus.billing import summaries
from gpus.domain import cards
from gpus.models import (
    Adjustment,
    Budget,
    Earning,
    GPUClass,
    GPUDevice,
    Price,
    Quota,
    Reservation,
    Statement,
    UsageRecord,
)
from tenants import family, suspension, tenancy, terminations
from tenants.models import Member, Tenant, Token
from workers.models import VM, WorkerPool


class EditTenant(Edit[Tenant]):
    asks = CHANGEABLE

    def perform(self, values: Values) -> Tenant:
        return tenancy.update_tenant(self.row, values, actor=self.actor)


TERMINATION_BADGES = {
    "Scheduled": "Termination scheduled",
    "Stopping": "Terminating",
    "Terminated": "Terminated",
}


def status_of(tenant: Any) -> str:
    if termination := termination_of(tenant):
        return badge(TERMINATION_BADGES[termination.phase], "bad")
    if tenant.is_held_back and not tenant.suspended:
        return badge("Suspended with its parent", "warn")
    return badge("Suspended" if tenant.suspended else "Active")


def _with_status(status: str) -> Q:
    suspended = Q(pk__in=family.suspended_ids())
    ended = Q(termination__ended_at__isnull=False)
    terminating = Q(termination__isnull=False, termination__ended_at=None)
    return {"Active": ~suspended, "Suspended": suspended, "Terminating": terminating, "Terminated": ended}[
        status
    ]


class Tenants(Page[Tenant]):
    icon = "tenant"
    about = "A tenant is one customer. A parent's quota, entitlement and suspension cover its children."
    tenant_field = "pk"
    related = ("parent", "default_cluster", "termination")
    columns = (
        itself(),
        status_column(status_of, "suspended"),
        Column("GPUs", "gpu_count"),
        Column("Parent", "parent", "parent__name", fleet_only=True, key="parent"),
        Column("Default cluster", "default_cluster"),
        sortable("External id", "external_id"),
        sortable("Created", "created_at"),
    )
    details = (
        Column("Suspended because", "suspension_reason", optional=True),
        Column("vGPU entitled", "vgpu_entitled"),
        Column("Id", lambda tenant: widgets.code(tenant.pk)),
    )
    filters = (
        by("status", _with_status, ["Active", "Suspended", "Terminating", "Terminated"]),
        by("parent", "parent__name", fleet_only=True),
    )
    search_fields = ("name", "external_id")
    verbs = (AddTenant, EditTenant, Suspend, Resume, Terminate, CallOff, DeleteTenant)

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        used = quotas.used_by([tenant.pk for tenant in rows])
        suspended, fractions = family.suspended_ids(), GPUClass.objects.fractions()
        for tenant in rows:
            tenant.is_held_back = tenant.pk in suspended
            tenant.gpu_count = cards.shown(cards.total(used[tenant.pk], fractions))

    def is_in_progress(self, row: Tenant) -> bool:
        termination = termination_of(row)
        return bool(termination and not termination.ended_at and termination.stops_at <= timezone.now())

    def notices(self, request: HttpRequest, row: Tenant) -> list[str]:
        """A member has the same on every page."""
        if not Viewer.of(request).sees_fleet:
            return []
        said: list[str] = []
        if termination := terminations.covering(family.lineage(row.pk)):
            whose = "" if termination.tenant == row else f", with {termination.tenant}"
            title = f"{TERMINATION_BADGES[termination.phase]}{whose}."
            said.append(widgets.notice(title, termination.message, "bad"))
        if parents := suspension.suspended_parents(row):
            refused = f"Its orders and starts are refused until you resume {parents}."
            said.append(widgets.notice("A parent is suspended.", refused))
        return said

    def panels(self, request: HttpRequest, row: Tenant) -> list[Panel | None]:
        def own(model: Any) -> Panel | None:
            return self.with_add(request, self.panel(request, model, tenant=row), model, tenant=row.pk)

        panels = [
            own(Quota),
            quotas_of_parents(self, request, [row]),
            *self._usage(request, row),
            own(Budget),
            self.panel(request, Statement, tenant=row),
            *map(own, (Adjustment, Member, VM, GPUDevice, Reservation, WorkerPool, Namespace, Price, Token)),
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
