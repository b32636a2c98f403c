"""Devices' pages. Their forms are in `device_actions`."""

from typing import Any
from uuid import UUID

from django.db.models import OuterRef, Q, QuerySet, Subquery
from django.http import HttpRequest

from controlplane.console import attention, device_actions, sharing_panels, widgets
from controlplane.console.columns import (
    BY_CLASS,
    BY_CLUSTER,
    BY_TENANT,
    CLUSTER,
    GPU_CLASS,
    TENANT,
    Column,
    by,
    by_case,
    itself,
    sortable,
    status_column,
    why_column,
)
from controlplane.console.page import Page
from controlplane.console.viewer import Row, Viewer
from controlplane.console.widgets import Panel, badge
from gpus.allocation import queue, stranded_holds
from gpus.domain import groups
from gpus.domain.phases import DeviceType, OnExpiry, Phase
from gpus.models import Earning, GPUDevice, Incident, Node, UsageRecord
from gpus.models.fields import choices
from tenants import family
from workers.machines.pools import holdups
from workers.models import MachinePool


def status_of(device: GPUDevice) -> str:
    return widgets.together(
        [
            badge(device.phase),
            (device.reclaimed_at or device.reclaiming_since) and badge("Reclaiming", "warn"),
            device.degraded and badge("Degraded"),
            device.released_at and badge("Released"),
        ]
    )


def with_node_ids(rows: QuerySet[Row]) -> QuerySet[Row]:
    """For `node_of`. Devices and incidents name their nodes, which may be gone."""
    node = Node.objects.filter(cluster=OuterRef("cluster"), name=OuterRef("node"))
    return rows.annotate(node_pk=Subquery(node.values("pk")))


def node_of(row: Any) -> Node | str:
    return Node(pk=row.node_pk, name=row.node) if row.node_pk else row.node


def type_of(device: GPUDevice) -> str:
    lent = f"{device.lent} lent" if device.lend or device.lent else ""
    if device.for_namespace:
        return widgets.captioned(
            "shared hold", f"{device.occupied} of {device.count} in use{lent and ', '}{lent}"
        )
    if device.spot or lent:
        return "spot" if device.spot else widgets.captioned("held", lent)
    return "inside a hold" if device.within_id else device.get_type_display()


def _lending(device: GPUDevice) -> str:
    return sharing_panels.lending_of(device, device.lent) if device.type == DeviceType.HELD else ""


def _of_type(kind: str) -> Q:
    return {"spot": Q(spot=True), "lent": Q(lend=True)}.get(kind, Q(type=kind))


def _on_expiry(device: GPUDevice) -> str:
    if not device.expires_at:
        return ""
    return "Its workloads are stopped" if device.on_expiry == OnExpiry.STOP else "It waits for its workloads"


class Devices(Page[GPUDevice]):
    icon, heading = "device", "Devices"
    about = (
        "GPUs of one class on one node, for one tenant: held until released, or on demand for one workload."
    )
    tenant_field = "tenant"
    related = ("tenant", "cluster", "gpu_class", "attachment", "reservation")
    ordering = ("-id",)
    columns = (
        itself(),
        status_column(status_of, "phase"),
        TENANT,
        GPU_CLASS,
        sortable("GPUs", "count"),
        Column("Type", type_of, "type"),
        Column("Node", node_of, "node", fleet_only=True, key="node"),
        why_column("reason", "reason"),
        sortable("Created", "created_at"),
    )
    details = (
        CLUSTER,
        Column("Used by", lambda device: str(device.attachment or "")),
        Column("For VM", "for_vm"),
        Column("Shared in", "for_namespace", optional=True),
        Column("When it is full", lambda d: d.for_namespace and sharing_panels.when_full(d), optional=True),
        Column("Lending", _lending, optional=True),
        Column("Inside", "within", optional=True),
        Column("Reservation", lambda device: (device.within or device).reservation, optional=True),
        Column("Group", lambda device: groups.name_in(device.group), optional=True),
        Column("Place in the queue", lambda device: queue.Places().of(device), optional=True),
        Column("Firm end", "ends_by", optional=True),
        Column("Placed", "placed_at"),
        Column("Expires", "expires_at"),
        Column("On expiry", _on_expiry, optional=True),
        Column("Released", "released_at"),
    )
    filters = (
        by_case(
            "phase",
            {phase.value: Q(phase=phase) for phase in Phase}
            | {"Waiting": Q(phase__in=[Phase.PENDING, Phase.LOST]), "Degraded": Q(degraded=True)},
        ),
        *(BY_TENANT, BY_CLASS, BY_CLUSTER),
        by("type", _of_type, [*choices(DeviceType), "spot", "lent"]),
        by("node", "node", fleet_only=True),
        by("reservation", "reservation"),
        by("inside", sharing_panels.inside),
        by("family", lambda pk: Q(tenant__in=family.subtree([UUID(pk)], family.children_by_parent()))),
    )
    search_fields = ("name", "tenant__name", "for_vm", "attachment__name", "for_namespace", "group")
    fleet_search_fields = ("node",)
    verbs = (
        device_actions.Order,
        device_actions.Promote,
        device_actions.Move,
        device_actions.Hold,
        device_actions.SetExpiry,
        device_actions.Share,
        device_actions.Lend,
        device_actions.Release,
        device_actions.ReleaseByForce,
    )

    def get_queryset(self, request: HttpRequest) -> QuerySet[GPUDevice]:
        return with_node_ids(super().get_queryset(request))

    def is_in_progress(self, row: GPUDevice) -> bool:
        return row.phase in (Phase.PENDING, Phase.LOST) or bool(
            row.move_to
            or row.released_at
            or row.degraded
            or row.reclaimed_at
            or row.reclaiming_since
            or row.lent
        )

    def notices(self, request: HttpRequest, row: GPUDevice) -> list[str]:
        found: list[str] = [
            widgets.notice("No namespace.", said) for said in stranded_holds.warnings_for(row)
        ]
        if row.reason:
            found.append(
                widgets.notice(f"{row.reason}.", row.message, "bad" if row.phase == Phase.LOST else "warn")
            )
        if row.degraded:
            found.append(widgets.notice("Degraded.", attention.DEGRADED, "bad"))
        if self.admin_site.may_see(request, MachinePool):
            found += [
                widgets.notice(f"The pool {each.pool} buys no machine for it: {each.reason}.", each.message)
                for each in holdups.of_device(row)
            ]
        if row.move_to:
            found.append(
                widgets.notice("Moving.", "It goes to another node at the next pass with room.", "info")
            )
        return found

    def panels(self, request: HttpRequest, row: GPUDevice) -> list[Panel | None]:
        incidents = self.panel(request, Incident, ["cluster"], device=row.pk)
        # A shared hold's records each have a count of their own.
        hidden = ["class"] if row.for_namespace or row.within_id else ["class", "count"]
        usage = self.panel(request, UsageRecord, hidden, device=row.within_id or row.pk)
        if usage and row.within_id:
            usage.title = "Usage of its hold"
        earned = (
            self.panel(request, Earning, ["class"], device=row.pk) if row.type == DeviceType.HELD else None
        )
        explains = row.exclusions and Viewer.of(request).sees_fleet
        return [
            Panel("Why no node takes it", widgets.exclusions(row.exclusions)) if explains else None,
            sharing_panels.occupants(self, request, row) if row.for_namespace else None,
            usage,
            earned if earned and earned.body.rows else None,
            incidents if incidents and incidents.body.rows else None,
        ]
