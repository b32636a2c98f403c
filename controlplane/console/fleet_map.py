"""The fleet map: which nodes it shows, and under which headings."""

from itertools import groupby
from typing import Any

from django.core.paginator import Paginator
from django.db.models import Model, Q, QuerySet
from django.http import HttpRequest

from clusters.models import Cluster
from controlplane.console import node_cells
from gpus.domain.node_health import Health
from gpus.domain.phases import ReservationPhase
from gpus.models import GPUClass, GPUDevice, Node, Reservation
from tenants.models import Tenant

NODES_A_PAGE = 240
FILTERS: dict[str, type[Model]] = {"cluster": Cluster, "class": GPUClass, "tenant": Tenant}
CASES = {
    "Ready": Q(ready=True, cordoned=False, short_since=None, health=Health.HEALTHY, quarantine=""),
    "In trouble": Q(fault_since__isnull=False) | ~Q(quarantine=""),
    "Down": Q(ready=False),
    "Degraded": Q(health=Health.DEGRADED),
    "Quarantined": ~Q(quarantine=""),
    "Cordoned": Q(cordoned=True),
    "Draining": Q(draining_since__isnull=False),
    "Short": Q(ready=True, short_since__isnull=False),
    "Earmarked": ~Q(earmarked={}),
    "With spot": ~Q(spot={}),
}


def context(request: HttpRequest) -> dict[str, Any]:
    chosen = {key: request.GET.get(key, "").replace("\0", "").strip() for key in (*FILTERS, "status", "q")}
    by_fabric = request.GET.get("group") == "fabric"

    def heading(node: Node) -> tuple[str, bool, str]:
        fabric = fabric_of(node, chosen["class"]) if by_fabric else ""
        return node.cluster.name, by_fabric and not fabric, fabric

    nodes = _matching(chosen)
    # A node has a fabric for each of its classes, which the database can't sort by.
    ordered = sorted(nodes.only("name", "fabrics", "cluster__name"), key=heading) if by_fabric else nodes
    pages = Paginator(ordered, NODES_A_PAGE).get_page(request.GET.get("p"))
    shown = (
        sorted(nodes.filter(pk__in=[node.pk for node in pages]), key=heading) if by_fabric else list(pages)
    )
    choices = {
        key: list(model._default_manager.values_list("name", flat=True)) for key, model in FILTERS.items()
    }
    drawn = node_cells.draw(shown, chosen["class"], chosen["tenant"])
    return {
        "title": "Fleet map",
        "refreshes": True,
        "selects": [(key, names, chosen[key]) for key, names in (choices | {"status": list(CASES)}).items()],
        "search": chosen["q"],
        "is_narrowed": any(chosen.values()),
        "pages": pages,
        "by_fabric": by_fabric,
        "groups": [
            (
                f"{cluster}, on no fabric" if is_apart else f"{cluster}, {fabric}" if fabric else cluster,
                list(rows),
            )
            for (cluster, is_apart, fabric), rows in groupby(drawn, lambda row: heading(row["node"]))
        ],
    }


def fabric_of(node: Node, gpu_class: str = "") -> str:
    return ", ".join(sorted({fabric for name, fabric in node.fabrics.items() if gpu_class in ("", name)}))


def _matching(chosen: dict[str, str]) -> QuerySet[Node]:
    nodes = Node.objects.exclude(gpus={}).filter(
        CASES.get(chosen["status"], Q()), name__icontains=chosen["q"]
    )
    if chosen["cluster"]:
        nodes = nodes.filter(cluster__name=chosen["cluster"])
    if chosen["class"]:
        is_known = GPUClass.objects.filter(name=chosen["class"]).exists()
        nodes = nodes.filter(gpus__has_key=chosen["class"]) if is_known else nodes.none()
    if chosen["tenant"]:
        theirs = GPUDevice.objects.filter(tenant__name=chosen["tenant"])
        booked = Reservation.objects.filter(tenant__name=chosen["tenant"], phase=ReservationPhase.BOOKED)
        if chosen["class"]:
            theirs = theirs.filter(gpu_class__name=chosen["class"])
            booked = booked.filter(gpu_class__name=chosen["class"])
        within = Q(pk=None)
        for cluster_id, names in booked.values_list("cluster", "booked_nodes"):
            within |= Q(cluster=cluster_id, name__in=names)
        for cluster_id in Cluster.objects.values_list("pk", flat=True):
            within |= Q(cluster=cluster_id, name__in=theirs.filter(cluster=cluster_id).values("node"))
        nodes = nodes.filter(within)
    return nodes.select_related("cluster").order_by("cluster__name", "name")
