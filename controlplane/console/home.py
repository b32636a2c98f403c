"""The home page. It reads only small tables and rollups, so it is as quick for a large fleet as a small one."""

from dataclasses import dataclass
from fractions import Fraction
from itertools import groupby
from typing import Any

from django.http import HttpRequest
from django.utils import timezone

from clusters.models import Cluster, Mode, Namespace
from controlplane import rollups
from controlplane.console import attention, charts, tenant_home, widgets
from controlplane.console.page import PageSite
from controlplane.console.viewer import Viewer
from controlplane.console.widgets import url, url_of
from core.wording import counted
from gpus.domain import cards
from gpus.domain.phases import Phase, WorkloadPhase
from gpus.inventory import waiting
from gpus.models import (
    Budget,
    ClassStatus,
    Earning,
    GPUClass,
    GPUDevice,
    Reservation,
    Statement,
    UsageRecord,
    Workload,
)
from tenants.models import Tenant
from workers.models import VM

MOST_COUNTED = 1000
# A label, the figure, a remark and a URL.
Figure = tuple[str, str, str, str]


@dataclass(frozen=True)
class Step:
    title: str
    why: str
    href: str
    is_done: bool


def context(site: PageSite, request: HttpRequest) -> dict[str, Any]:
    viewer, now = Viewer.of(request), timezone.now()
    devices = viewer.own(GPUDevice.objects.all(), "tenant")
    workloads = viewer.own(Workload.objects.all(), "tenant")
    found: dict[str, Any] = {"title": "Overview", "refreshes": True}
    reservations = viewer.own(Reservation.objects.all(), "tenant")
    items = [
        *attention.of_reservations(reservations),
        *attention.of_devices(devices),
        *attention.of_workloads(workloads),
        *attention.of_vms(viewer.own(VM.objects.all(), "tenant")),
        *attention.of_webhooks(viewer),
        *attention.of_budgets(viewer.own(Budget.objects.all(), "tenant")),
    ]
    if viewer.sees_fleet:
        rows = ClassStatus.objects.select_related("cluster", "gpu_class")
        statuses = list(rows.order_by("gpu_class__name", "cluster__name"))
        items += [*attention.of_nodes(), *attention.of_fleet(statuses), *attention.of_clouds()]
        items += attention.of_month(now, may_close=viewer.has("change", Statement))
        if site.may_see(request, GPUClass) and statuses:
            found |= {"classes": _classes(statuses), "figures": [*_figures(statuses), _waiting()]}
        steps = _steps() if viewer.has("add", Cluster) else []
        if following := next((step for step in steps if not step.is_done), None):
            found |= {"steps": steps, "next_step": following, "is_new": not statuses}
    elif tenant := viewer.tenants.first():
        found |= tenant_home.context(site, request, tenant)
        items += attention.of_parents_budgets(tenant)
    if site.may_see(request, UsageRecord):
        own = viewer.own(UsageRecord.objects.all(), "tenant_id")
        earned = viewer.own(Earning.objects.all(), "tenant_id")
        days = rollups.read(rollups.DailyUsage) if viewer.sees_fleet else charts.days_of(own, earned, now)
        found["charts"] = charts.usage(days, now, for_hoster=viewer.sees_fleet)
        found["charts"] += (charts.spot if viewer.sees_fleet else charts.lending)(days, now)
    allowed = [item for item in items if site.may_see(request, item.model)]
    return found | {"attention": sorted(allowed, key=lambda item: item.tone != "bad")}


def _classes(statuses: list[ClassStatus]) -> list[dict[str, Any]]:
    classes = []
    for gpu_class, own in groupby(statuses, lambda status: status.gpu_class):
        tally = widgets.add_up(map(vars, own))
        classes.append(
            {"class": gpu_class, "href": url_of(gpu_class), "bar": widgets.capacity(tally)} | tally
        )
    return classes


def _figures(statuses: list[ClassStatus]) -> list[Figure]:
    """They add up all classes, so they count cards."""
    parts = [(status, status.gpu_class.fraction) for status in statuses]
    tally = widgets.add_up_cards((vars(status), part) for status, part in parts)
    said = {state: _figure(amount) for state, amount in tally.items()}
    sold, total = tally["in_use"] + tally["held_idle"], tally["allocatable"]
    unhealthy = f", and {said['unhealthy']} more unhealthy" if tally["unhealthy"] else ""
    # The rollup lags, and may still count GPUs that are no longer unavailable.
    earmarked = min(Fraction(rollups.read(rollups.Earmarked).gpus), tally["unavailable"])
    kept = f" ({_figure(earmarked)} earmarked)" if earmarked else ""
    largest = max(status.max_free_per_node * part for status, part in parts)
    figures = [
        ("GPUs", said["allocatable"], f"{said['unavailable']} unavailable{kept}{unhealthy}", url(GPUClass)),
        (
            "Sold",
            f"{float(sold / total):.0%}" if total else "0%",
            f"{said['in_use']} in use, {said['held_idle']} held idle",
            url(GPUDevice),
        ),
        ("Free", said["free"], f"at most {_figure(largest)} on one node", url(GPUClass)),
    ]
    if tally["spot"] or any(status.gpu_class.spot_price_per_gpu_hour is not None for status in statuses):
        room = sum(status.spot_startable * part for status, part in parts)
        remark = f"{said['lent']} lent, room for {_figure(room)} more"
        figures.append(("Spot", said["spot"], remark, url(GPUDevice, type="spot")))
    return figures


def _figure(amount: cards.Cards) -> str:
    return f"{cards.shown(amount):,}"


def _waiting() -> Figure:
    unplaced = GPUDevice.objects.filter(phase__in=[Phase.PENDING, Phase.LOST], within=None)
    devices, workloads = (
        rows.order_by()[:MOST_COUNTED].count()
        for rows in (unplaced, waiting.without_device(Workload.objects.all()))
    )
    remark = f"{counted(devices, 'device')} without a node"
    if workloads:
        remark += f", {counted(workloads, 'workload')} without a device"
    only_workloads = workloads and not devices
    href = url(Workload, phase=WorkloadPhase.WAITING) if only_workloads else url(GPUDevice, phase="Waiting")
    return "Waiting", f"{devices + workloads:,}{'+' * (MOST_COUNTED in (devices, workloads))}", remark, href


def _steps() -> list[Step]:
    cluster = Cluster.objects.order_by("mode").first()
    has_owner = Namespace.objects.exists() or Cluster.objects.exclude(default_tenant=None).exists()
    return [
        Step(
            "Enrol a cluster",
            "Paste a kubeconfig. gpuplane only watches until you tell it to enforce.",
            url(Cluster, "add"),
            cluster is not None,
        ),
        Step(
            "Create a GPU class",
            "Turn a GPU resource found on the nodes into something tenants can order.",
            url(GPUClass, "discover"),
            GPUClass.objects.exists(),
        ),
        Step(
            "Add a tenant", "A customer, with quotas and a bill.", url(Tenant, "add"), Tenant.objects.exists()
        ),
        Step(
            "Assign a namespace",
            "Pods and VMs there count as that tenant's.",
            url(Namespace, "add"),
            has_owner,
        ),
        Step(
            "Enforce",
            "From then on orders are placed, and a held GPU stays held.",
            url_of(cluster, "mode") if cluster else "",
            cluster is not None and cluster.mode == Mode.ENFORCE,
        ),
    ]
