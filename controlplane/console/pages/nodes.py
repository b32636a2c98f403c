from fractions import Fraction
from typing import Any

from django import forms
from django.http import HttpRequest

from controlplane.console import fields, fleet_map, node_cells, node_panels, sharing_panels, widgets
from controlplane.console.actions import Action, Values
from controlplane.console.columns import (
    BY_CLUSTER,
    CLUSTER,
    Column,
    by_case,
    itself,
    status_column,
)
from controlplane.console.outcomes import Outcome
from controlplane.console.page import Page
from controlplane.console.widgets import Panel, Table, badge, remark
from core.wording import counted
from gpus.allocation import extensions
from gpus.domain import node_health
from gpus.domain.cards import Cards
from gpus.domain.wording import gpus
from gpus.inventory import drains, health, maintenance
from gpus.models import GPUClass, GPUDevice, Incident, Node, Reservation


def _bookings_to_move(bookings: list[Reservation]) -> list[Panel]:
    said = widgets.footnote("Each takes another node, within its fabric. One that finds none is at risk.")
    table = sharing_panels.reservations_table(bookings)
    return [Panel("Bookings to move", table, footer=said)] if bookings else []


def _outlook_row(device: GPUDevice, *more: object) -> list[object]:
    said, _ = drains.outlook(device)
    return [device.tenant, device, gpus(device.count, device.gpu_class), *more, remark(said)]


def _cards_of(node: Node, fractions: dict[str, Fraction]) -> dict[str, Cards]:
    return widgets.add_up_cards((tally, fractions.get(name, 1)) for name, tally in node.gpus.items())


class Cordon(Action[Node]):
    verb, label, done = "cordon", "Cordon", "Cordoned."
    in_bulk = True

    def is_offered(self) -> bool:
        return self.row.cluster.is_enforced and not self.row.cordoned

    def effect(self) -> list[Any]:
        kept = maintenance.devices_on(self.row).filter(within=None).count()
        free = _cards_of(self.row, GPUClass.objects.fractions("name"))["free"]
        return [
            f"Nothing new is placed on it, which takes {gpus(free, 'free')} off sale. "
            f"It keeps its {counted(kept, 'device')}, and workloads go on.",
            *_bookings_to_move(extensions.booked_on(self.row.cluster_id, [self.row.name])),
        ]

    def perform(self, values: Values) -> None:
        maintenance.cordon(self.row, actor=self.actor)


class Uncordon(Action[Node]):
    verb, label = "uncordon", "Uncordon"
    in_bulk = True

    def is_offered(self) -> bool:
        return self.row.cluster.is_enforced and self.row.cordoned

    def effect(self) -> list[str]:
        sale = _still_out(self.row, cordoned=False) or ["Its unused GPUs go on sale again."]
        return ["Lifts the cordon. A drain that is under way ends.", *sale]

    def perform(self, values: Values) -> Outcome:
        maintenance.uncordon(self.row, actor=self.actor)
        left = _still_out(self.row, cordoned=False)
        return Outcome("Uncordoned." if left else "Back in service.", left_behind=left)


class Drain(Action[Node]):
    verb, label = "drain", "Drain"
    is_dangerous = in_bulk = True

    def is_offered(self) -> bool:
        return self.row.cluster.is_enforced and not self.row.draining_since

    def effect(self) -> list[Any]:
        effect = maintenance.drain_effect(self.row)
        idle = list(map(_outlook_row, effect.idle))
        in_use = [_outlook_row(d, d.attachment) for d in effect.in_use if d.attachment_id]
        shared = [_outlook_row(d) for d in effect.in_use if d.for_namespace]
        headers = ["Tenant", "Device", "GPUs"]
        pieces = [
            "Cordons the node, evicts the workloads that have a device, and moves holds as soon as another node "
            "has room. A disruption budget can hold an eviction back. Pods without GPUs stay.",
            Panel("Workloads to evict", Table([*headers, "Workload", "Then the device"], in_use)),
            Panel("Idle holds to move", Table([*headers, "Outlook"], idle)),
        ]
        if shared:
            pieces.append(
                Panel("Shared holds that these workloads are inside", Table([*headers, "Outlook"], shared))
            )
        pieces += _bookings_to_move(effect.bookings)
        if effect.without_device:
            table = node_panels.pods_table([(self.row, pod) for pod in effect.without_device])
            pieces.append(Panel("GPU pods without a device, which you must stop yourself", table))
        return pieces

    def perform(self, values: Values) -> Outcome:
        maintenance.drain(self.row, actor=self.actor)
        return Outcome(
            "Cordoned. It stays out of service until you uncordon it.",
            "The drain has begun. The node's page says when it is safe to power off.",
        )


class Quarantine(Action[Node]):
    verb, label, done = "quarantine", "Quarantine", "Quarantined, until you restore it."
    in_bulk = True

    def is_offered(self) -> bool:
        return bool(self.row.gpus) and self.row.quarantine != node_health.Quarantine.MANUAL

    def effect(self) -> list[Any]:
        effect = maintenance.drain_effect(self.row)
        idle = list(map(_outlook_row, effect.idle))
        return [
            f"{node_health.Quarantine.MANUAL.outlook} It is no cordon, so pods without GPUs still come.",
            f"Running work stays, on {counted(sum(not d.within_id for d in effect.in_use), 'device')}.",
            Panel("Idle holds to move", Table(["Tenant", "Device", "GPUs", "Outlook"], idle)),
            *_bookings_to_move(effect.bookings),
        ]

    def fields(self) -> fields.Fields:
        said = "Only hosters read it."
        return {"reason": forms.CharField(required=False, max_length=health.LONGEST_REASON, help_text=said)}

    def perform(self, values: Values) -> None:
        health.quarantine(self.row, actor=self.actor, **values)


class Restore(Action[Node]):
    verb, label = "restore", "Restore"
    in_bulk = True
    NO_NEED = "It is neither quarantined nor Degraded, so nothing is changed."

    def is_offered(self) -> bool:
        return health.can_restore(self.row)

    def effect(self) -> list[str]:
        if refusal := health.restore_refusal(self.row):
            return [refusal.message]
        if not health.can_restore(self.row):
            return [self.NO_NEED]
        ends = "Ends its quarantine and forgets" if self.row.quarantined else "Forgets"
        sale = "The GPUs that work go on sale again, unless a Lost hold that fits the node has first claim."
        said = [f"{ends} its past faults.", *(_still_out(self.row, quarantined=False) or [sale])]
        if self.row.health_cause in node_health.OF_THE_COUNT:
            said.append(
                f"{self.row.health_message} That is accepted as what it should have, and its incident ends."
            )
        return said

    def stakes(self) -> object:
        return self.preview

    def perform(self, values: Values) -> Outcome:
        if not (health.can_restore(self.row) or health.restore_refusal(self.row)):
            return Outcome(failed=self.NO_NEED)
        node = health.restore(self.row, actor=self.actor)
        return Outcome("Restored.", left_behind=_still_out(node, quarantined=False))


def _still_out(node: Node, **lifted: bool) -> list[str]:
    states = {"down": not node.ready, "cordoned": node.cordoned, "quarantined": node.quarantined} | lifted
    out = [state for state, holds in states.items() if holds]
    return [f"It is still {' and '.join(out)}, so nothing is placed there."] if out else []


def status_of(node: Node) -> str:
    return node_cells.troubles_of(node) or badge("Ready")


class Nodes(Page[Node]):
    icon = "node"
    about = "Every node, as the last pass saw it. They appear by themselves once a cluster is enrolled."
    related = ("cluster",)
    ordering = ("cluster__name", "name")
    columns = (
        itself(),
        status_column(status_of),
        CLUSTER,
        Column("Classes", lambda node: ", ".join(sorted(node.gpus))),
        Column("Capacity", lambda node: widgets.capacity(node.tally)),
    )
    details = (
        Column("Fabric", fleet_map.fabric_of, optional=True),
        Column("Draining since", "draining_since"),
        Column("Short of GPUs since", "short_since"),
    )
    filters = (BY_CLUSTER, by_case("status", fleet_map.CASES))
    search_fields = ("name",)
    verbs = (Cordon, Uncordon, Drain, Quarantine, Restore)

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        fractions = GPUClass.objects.fractions("name")
        for node in rows:
            node.tally = _cards_of(node, fractions)

    def is_in_progress(self, row: Node) -> bool:
        return bool(row.draining_since or row.short_since or row.health_cause or row.quarantine)

    def notices(self, request: HttpRequest, row: Node) -> list[Any]:
        return [
            *node_panels.health(row),
            *node_panels.supply(row),
            *(node_panels.drain(drains.progress(row)) if row.draining_since else []),
        ]

    def panels(self, request: HttpRequest, row: Node) -> list[Panel | None]:
        devices = self.panel(request, GPUDevice, cluster=row.cluster, node=row)
        incidents = self.panel(request, Incident, cluster=row.cluster, node=row)
        if not (devices and row.gpus):
            return [devices, incidents]
        drawn = widgets.part("node_gpus", drawn=node_cells.draw([row])[0])
        sees_bookings = self.admin_site.may_see(request, Reservation)
        booked = extensions.booked_on(row.cluster_id, [row.name]) if sees_bookings else []
        bookings = Panel("Bookings", sharing_panels.reservations_table(booked)) if booked else None
        return [Panel("GPUs", drawn), devices, bookings, node_panels.used_by_others([row]), incidents]
