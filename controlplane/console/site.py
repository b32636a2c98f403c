"""The admin site, and its menu."""

from typing import Any
from uuid import UUID

from axes.models import AccessAttempt
from django.conf import settings
from django.contrib.auth.models import Group, User
from django.core.exceptions import PermissionDenied
from django.db.models import Model
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import path, reverse

from clusters.models import Cluster, Kubeconfig, Namespace
from controlplane.console import class_calendar, fleet_map, home, own_tenants, queue_page
from controlplane.console.entrances import password, routes
from controlplane.console.page import Page, PageSite
from controlplane.console.pages import (
    adjustments,
    budgets,
    classes,
    clusters,
    credentials,
    devices,
    earnings,
    events,
    failed_logins,
    groups,
    incidents,
    kubeconfigs,
    machine_pools,
    machines,
    members,
    namespaces,
    nodes,
    orphans,
    prices,
    quotas,
    reservations,
    ssh_keys,
    statements,
    tenants,
    tokens,
    usage,
    users,
    vm_images,
    vms,
    webhooks,
    worker_pools,
    workloads,
)
from controlplane.console.viewer import Viewer, is_refresh
from gpus.models import (
    Adjustment,
    Budget,
    Earning,
    GPUClass,
    GPUDevice,
    Incident,
    Node,
    Price,
    Quota,
    Reservation,
    Statement,
    UsageRecord,
    Workload,
)
from tenants.models import Event, Member, Tenant, Token, Webhook
from workers.models import VM, CloudCredential, Machine, MachinePool, Orphan, SSHKey, VMImage, WorkerPool

MENU: dict[str, dict[type[Model], type[Page[Any]]]] = {
    "Fleet": {
        Cluster: clusters.Clusters,
        Node: nodes.Nodes,
        Incident: incidents.Incidents,
        GPUClass: classes.Classes,
        VMImage: vm_images.VMImages,
    },
    "Work": {
        VM: vms.VMs,
        GPUDevice: devices.Devices,
        Reservation: reservations.Reservations,
        Workload: workloads.Workloads,
        WorkerPool: worker_pools.WorkerPools,
    },
    "Cloud": {
        MachinePool: machine_pools.MachinePools,
        Machine: machines.Machines,
        CloudCredential: credentials.Credentials,
        Orphan: orphans.Orphans,
    },
    "Customers": {
        Tenant: tenants.Tenants,
        Namespace: namespaces.Namespaces,
        Quota: quotas.Quotas,
    },
    "Billing": {
        Statement: statements.Statements,
        UsageRecord: usage.Usage,
        Earning: earnings.Earnings,
        Adjustment: adjustments.Adjustments,
        Budget: budgets.Budgets,
        Price: prices.Prices,
    },
    "Access": {
        Member: members.Members,
        SSHKey: ssh_keys.SSHKeys,
        Token: tokens.Tokens,
        Kubeconfig: kubeconfigs.Kubeconfigs,
        User: users.Users,
        Group: groups.Groups,
        AccessAttempt: failed_logins.FailedLogins,
    },
    "Activity": {Event: events.Events, Webhook: webhooks.Webhooks},
}
# What the sections are to a customer.
MEMBERS_TITLES = {"Fleet": "Hardware", "Work": "VMs and GPUs", "Customers": "Account"}
# A menu with more lines than this opens one section at a time, so that it fits a laptop's screen.
MENU_LINES = 14
REFUSALS = {
    403: (
        "Not allowed",
        "Your account doesn't have the right to do this. Your tenant's owner or a superuser can grant it.",
    ),
    404: ("Not found", "There is no such page or object. It may have been deleted."),
}


class Console(PageSite):
    site_title = site_header = "gpuplane"
    login_form = password.LoginForm
    password_change_template = "admin/password.html"
    password_change_done_template = "admin/password.html"

    def __init__(self) -> None:
        super().__init__()
        for section in MENU.values():
            for model, page in section.items():
                self.register(model, page)

    def get_urls(self) -> list[Any]:
        return [
            path("map/", self.admin_view(self.fleet_map), name="fleet_map"),
            path("calendar/", self.admin_view(self.calendar), name="calendar"),
            path("queue/", self.admin_view(self.queue), name="queue"),
            path("switch/<uuid:tenant_id>/", self.admin_view(own_tenants.switch), name="switch_tenant"),
            path("leave/<uuid:tenant_id>/", self.admin_view(self.leave), name="leave_tenant"),
            *routes.patterns(),
            *super().get_urls(),
        ]

    def login(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        return super().login(request, {"has_sso": bool(settings.GPUPLANE_OIDC_ISSUER)})

    def leave(self, request: HttpRequest, tenant_id: UUID) -> HttpResponse:
        return own_tenants.leave(request, tenant_id, self.each_context(request))

    def admin_view(self, view: Any, cacheable: bool = False) -> Any:
        def explained(request: HttpRequest, *args: Any, **parts: Any) -> Any:
            try:
                return view(request, *args, **parts)
            except (PermissionDenied, Http404) as error:
                status = 404 if isinstance(error, Http404) else 403
                context = dict(zip(("title", "message"), REFUSALS[status], strict=True))
                return self._page(request, "refused", context, status)

        return super().admin_view(explained, cacheable)

    def each_context(self, request: HttpRequest) -> dict[str, Any]:
        if not self.has_permission(request):
            return {}
        menu = {
            name: [self.page_for(model) for model in section if self.may_see(request, model)]
            for name, section in MENU.items()
        }
        titles = {} if Viewer.of(request).sees_fleet else MEMBERS_TITLES
        sections = [
            {"title": titles.get(title, title), "pages": pages} for title, pages in menu.items() if pages
        ]
        return {
            "viewer": Viewer.of(request),
            "menu": sections,
            "menu_folds": sum(1 + len(pages) for pages in menu.values() if pages) > MENU_LINES,
            "is_refresh": is_refresh(request),
            "map_url": self.may_see(request, Node, GPUDevice) and reverse("admin:fleet_map"),
            "calendar_url": self.may_see(request, GPUClass, Reservation) and reverse("admin:calendar"),
            "queue_url": self.may_see(request, GPUDevice) and reverse("admin:queue"),
            "currency": settings.GPUPLANE_CURRENCY,
        }

    def index(self, request: HttpRequest, extra_context: Any = None) -> TemplateResponse:
        return self._page(request, "home", home.context(self, request))

    def app_index(self, request: HttpRequest, app_label: str, extra_context: Any = None) -> Any:
        return redirect("admin:index")

    def fleet_map(self, request: HttpRequest) -> HttpResponse:
        if not self.may_see(request, Node, GPUDevice):
            raise PermissionDenied
        return self._page(request, "fleet_map", fleet_map.context(request))

    def calendar(self, request: HttpRequest) -> HttpResponse:
        if not self.may_see(request, GPUClass, Reservation):
            raise PermissionDenied
        return self._page(request, "calendar", class_calendar.context(request))

    def queue(self, request: HttpRequest) -> HttpResponse:
        if not self.may_see(request, GPUDevice):
            raise PermissionDenied
        return self._page(request, "queue", queue_page.context(self, request))

    def _page(
        self, request: HttpRequest, name: str, context: dict[str, Any], status: int = 200
    ) -> TemplateResponse:
        context = self.each_context(request) | context
        return TemplateResponse(request, f"admin/{name}.html", context, status=status)


site = Console()
