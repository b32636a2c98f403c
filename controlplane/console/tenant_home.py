"""A member's home: what runs, what waits and why, what it costs, the quotas, and what there is to order."""

from typing import Any

from django.db.models import Model
from django.http import HttpRequest
from django.utils import timezone

from controlplane.console import amounts, vm_quotes, widgets
from controlplane.console.page import PageSite
from controlplane.console.pages.quotas import quotas_of_parents
from controlplane.console.viewer import Viewer
from controlplane.console.widgets import Panel, Table, url
from gpus.billing import summaries
from gpus.domain.phases import WorkloadPhase
from gpus.inventory import availability
from gpus.models import Budget, ClassStatus, GPUClass, GPUDevice, Quota, UsageRecord, Workload
from tenants.models import Tenant
from workers.models import VM, SSHKey, VMImage

MOST_ROWS = 10


def context(site: PageSite, request: HttpRequest, tenant: Tenant) -> dict[str, Any]:
    def listing(model: type[Model], title: str = "", **only: Any) -> Panel | None:
        page = site.page_for(model)
        rows = (
            list(page.get_queryset(request).filter(**only)[:MOST_ROWS])
            if site.may_see(request, model)
            else []
        )
        table = page.table(request, rows, ["tenant"]) if rows else None
        return Panel(title or page.title, table, [("Show all", page.href)]) if table else None

    panels = [
        listing(VM),
        listing(Workload, "What waits", phase=WorkloadPhase.WAITING),
        listing(GPUDevice),
        listing(Budget),
        listing(Quota),
        quotas_of_parents(site.page_for(Quota), request, [tenant]),
        _offers(Viewer.of(request), tenant),
    ]
    return {
        "figures": _figures(site, request, tenant),
        "panels": list(filter(None, panels)),
        "shortcuts": _shortcuts(Viewer.of(request), tenant),
    }


def _figures(site: PageSite, request: HttpRequest, tenant: Tenant) -> list[tuple[str, str, str, str]]:
    figures = []
    if site.may_see(request, Workload):
        for phase in (WorkloadPhase.RUNNING, WorkloadPhase.WAITING):
            count = tenant.workloads.filter(phase=phase).count()
            figures.append((phase.value, f"{count:,}", "VMs and GPU pods", url(Workload, phase=phase)))
    if site.may_see(request, UsageRecord):
        now, records = timezone.now(), UsageRecord.objects.filter(tenant_id=tenant.pk)
        rows = summaries.summarise(records, summaries.month_of(now), now, ["gpu_class"], now)
        total = summaries.grand_total(rows).total
        remark = f"{total.gpu_hours:,.1f} GPU-hours so far"
        figures.append((f"Cost in {now:%B}", amounts.cost(total), remark, url(UsageRecord, "summary")))
    return figures


def _shortcuts(viewer: Viewer, tenant: Tenant) -> list[tuple[str, str]]:
    if not (viewer.has("add", VM) and VMImage.objects.exists()):
        return []
    if viewer.has("add", SSHKey) and not tenant.ssh_keys.exists():
        return [("Add an SSH key, for your first VM", url(SSHKey, "add"))]
    return [("Create a VM", url(VM, "add"))]


def _offers(viewer: Viewer, tenant: Tenant) -> Panel | None:
    if not viewer.has("view", GPUClass):
        return None
    terms, classes = availability.TenantTerms.of(tenant), vm_quotes.orderable(viewer)
    statuses = ClassStatus.objects.filter(cluster__in=tenant.namespaces.values("cluster"))
    startable: dict[GPUClass, int] = dict.fromkeys(classes, 0)
    for status in statuses.filter(gpu_class__in=startable).select_related("cluster", "gpu_class"):
        most = min(status.largest_hold, status.gpu_class.max_count or status.largest_hold)
        now = min(most, availability.can_start(status.gpu_class, status, terms))
        startable[status.gpu_class] = max(startable[status.gpu_class], now)

    def cells(gpu_class: GPUClass) -> list[Any]:
        is_for_vms, own = gpu_class.offer.is_for_vms, terms.prices.get(gpu_class.pk)
        model, verb = (VM, "Create a VM") if is_for_vms else (GPUDevice, "Order")
        spot = gpu_class.spot_price_per_gpu_hour
        return [
            widgets.captioned(
                gpu_class.name, ", ".join(filter(None, (gpu_class.model, gpu_class.part_of_card)))
            ),
            "VMs" if is_for_vms else "Pods",
            widgets.price((own or gpu_class).price_per_gpu_hour),
            "" if spot is None else widgets.price(spot),
            startable[gpu_class],
            widgets.link(verb, url(model, "add", gpu_class=gpu_class.pk)) if viewer.has("add", model) else "",
        ]

    headers = ["Class", "For", "A GPU-hour", "As spot", "Most at once, now", ""]
    return Panel("On offer", Table(headers, list(map(cells, startable)), "Your hoster offers nothing yet."))
