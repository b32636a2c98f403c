"""Who waits, in the order of service. What starts together is one row."""

from collections import defaultdict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django.http import HttpRequest
from django.utils import timezone

from controlplane.console import widgets
from controlplane.console.device_actions import Promote
from controlplane.console.page import PageSite
from controlplane.console.viewer import Viewer
from controlplane.console.widgets import Panel, Table, url, url_of
from core.wording import counted, moment, some
from gpus.allocation import queue
from gpus.domain.keys import STARTS_TOGETHER, waiter_key
from gpus.domain.phases import Phase, WorkloadPhase
from gpus.domain.reasons import FOR_CAPACITY
from gpus.inventory import waiting
from gpus.models import GPUDevice, KeptRoom, Workload

MOST_ROWS = 50
MOST_NODES = 8


@dataclass
class Waiter:
    """A group, a reservation, a workload or an order."""

    device_ids: list[UUID] = field(default_factory=list)
    gpus: int = 0


def context(site: PageSite, request: HttpRequest) -> dict[str, Any]:
    viewer = Viewer.of(request)
    pending = GPUDevice.objects.filter(phase=Phase.PENDING).order_by("created_at", "pk")
    queues = _by_queue(viewer.own(queue.waiting(), "tenant"))
    others = _by_queue(viewer.own(pending.exclude(reason__in=FOR_CAPACITY, spot=False), "tenant"))
    rows = _Rows(
        site, request, [w for each in (*queues.values(), *others.values()) for w in each[:MOST_ROWS]]
    )
    panels = [
        rows.panel(title, found[key], gpu_class=key[0], cluster=key[1], has_places=found is queues)
        for found, suffix in ((queues, ""), (others, ", not in the queue"))
        for key in sorted(found)
        for title in [f"{key[0]} in {key[1]}{suffix}"]
    ]
    return {"title": "Queue", "refreshes": True, "panels": [*panels, *_without_device(site, request)]}


def _without_device(site: PageSite, request: HttpRequest) -> list[Panel]:
    """A controller's pod gets no device until its quota has room."""
    page = site.page_for(Workload)
    found = (
        waiting.without_device(page.get_queryset(request))
        .select_related("tenant")
        .order_by("changed_at", "pk")
    )
    shown = list(found[: MOST_ROWS + 1])
    rows = [
        [page.display(request, cell) for cell in (each, each.tenant, _why(each))]
        for each in shown[:MOST_ROWS]
    ]
    more = [("All that wait", url(Workload, phase=WorkloadPhase.WAITING))] * (len(shown) > MOST_ROWS)
    return [Panel("Workloads without a device", Table(["Who", "Tenant", "Why"], rows), more)] if rows else []


def _why(waiter: GPUDevice | Workload) -> str:
    return widgets.together([widgets.badge(waiter.reason, "warn"), widgets.remark(waiter.message)])


def _by_queue(devices: QuerySet[GPUDevice]) -> dict[tuple[str, str], list[Waiter]]:
    """By the names of the class and the cluster."""
    found: dict[tuple[str, str], dict[Hashable, Waiter]] = defaultdict(lambda: defaultdict(Waiter))
    columns = ("gpu_class__name", "cluster__name", "pk", "count", *STARTS_TOGETHER)
    for gpu_class, cluster, pk, count, *together in devices.values_list(*columns):
        waiter = found[gpu_class, cluster][waiter_key(together)]
        waiter.device_ids.append(pk)
        waiter.gpus += count
    return {key: list(waiters.values()) for key, waiters in found.items()}


class _Rows:
    """Reads what these waiters' rows need, for all of them at once."""

    def __init__(self, site: PageSite, request: HttpRequest, waiters: list[Waiter]) -> None:
        self.page, self.request, self.places = site.page_for(GPUDevice), request, queue.Places()
        self.sees_fleet = Viewer.of(request).sees_fleet
        self.may_promote = Promote(self.page, request).is_permitted()
        self.firsts = self.page.get_queryset(request).in_bulk([each.device_ids[0] for each in waiters])
        self.kept = (
            {room.device_id: room for room in KeptRoom.objects.filter(group="")} if self.sees_fleet else {}
        )

    def panel(
        self, title: str, waiters: list[Waiter], gpu_class: str, cluster: str, has_places: bool
    ) -> Panel:
        # One may have been released since the first read.
        shown = [
            (each, first) for each in waiters[:MOST_ROWS] if (first := self.firsts.get(each.device_ids[0]))
        ]
        rows = [self._facts(*each) | (self._standing(*each) if has_places else {}) for each in shown]
        headers = sorted(rows[0], key=lambda header: header != "Place") if rows else []
        cells = [[self.page.display(self.request, row[h]) if h else row[h] for h in headers] for row in rows]
        everyone = url(GPUDevice, **{"phase": Phase.PENDING, "class": gpu_class, "cluster": cluster})
        more = len(waiters) - MOST_ROWS
        return Panel(title, Table(headers, cells), [(f"{more:,} more", everyone)] if more > 0 else [])

    def _facts(self, waiter: Waiter, first: GPUDevice) -> dict[str, Any]:
        return {
            "Who": _subject(waiter, first),
            "Tenant": first.tenant,
            "GPUs": waiter.gpus,
            "Waiting": widgets.span((timezone.now() - first.created_at).total_seconds()),
            "Why": _why(first),
        }

    def _standing(self, waiter: Waiter, first: GPUDevice) -> dict[str, Any]:
        place = self.places.of(first)
        cells: dict[str, Any] = {
            "Place": widgets.together([place, first.promoted_at and widgets.badge("Moved up")])
        }
        if self.sees_fleet:
            cells["Nodes kept"] = _kept(next(filter(None, map(self.kept.get, waiter.device_ids)), None))
        if self.may_promote:
            cells[""] = widgets.link(Promote.label, url_of(first, Promote.verb))
        return cells


def _subject(waiter: Waiter, first: GPUDevice) -> str:
    name, href, kind = str(first), url_of(first), "Order"
    if first.group:
        name, kind = first.group, f"Group, {counted(len(waiter.device_ids), 'device')}"
    elif first.reservation:
        name, href = str(first.reservation), url_of(first.reservation)
        kind = f"Reservation, {counted(first.reservation.nodes, 'node')}"
    elif user := first.attachment:
        name, kind = f"{user.namespace}/{user.name}", user.kind
    return widgets.captioned(widgets.link(name, href), kind)


def _kept(room: KeptRoom | None) -> str | None:
    if room is None or not room.nodes:
        return None
    outlook = (
        f"free by {moment(room.ready_at)}"
        if room.ready_at
        else f"{counted(room.missing, 'GPU')} still in use"
    )
    return widgets.captioned(some(sorted(room.nodes), MOST_NODES), outlook)
