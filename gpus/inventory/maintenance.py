"""What a hoster does to a node."""

from dataclasses import dataclass, field
from uuid import UUID

from django.db.models import QuerySet
from django.utils import timezone

from clusters import kube
from clusters.kube import KubeError, connection
from core.errors import Conflict
from gpus.allocation import extensions, ledger
from gpus.domain.phases import Phase, ReservationPhase
from gpus.domain.reasons import Reason
from gpus.inventory import occupants
from gpus.inventory.occupants import GPUPod
from gpus.models import GPUDevice, Node, Reservation
from tenants import events


@dataclass(frozen=True)
class DrainEffect:
    # Idle holds move as soon as another node has room. The workloads of the rest are evicted first.
    idle: list[GPUDevice]
    in_use: list[GPUDevice]
    # These have GPUs and no device, and are not evicted.
    without_device: list[GPUPod] = field(default_factory=list)
    # These move to other nodes, or else are at risk.
    bookings: list[Reservation] = field(default_factory=list)


def devices_on(node: Node) -> QuerySet[GPUDevice]:
    devices = GPUDevice.objects.filter(cluster=node.cluster_id, node=node.name)
    return devices.select_related("tenant", "gpu_class", "attachment").order_by("created_at")


def occupying(cluster_id: UUID) -> QuerySet[GPUDevice]:
    """The devices that keep their nodes in use. Spot ones don't, nor a Lost one that has no workload."""
    return GPUDevice.objects.filter(cluster=cluster_id, spot=False).exclude(phase=Phase.LOST, attachment=None)


def booked_nodes(cluster_id: UUID) -> set[str]:
    booked = Reservation.objects.filter(cluster=cluster_id, phase=ReservationPhase.BOOKED)
    return {node for nodes in booked.values_list("booked_nodes", flat=True) for node in nodes}


def holds_in_quarantine(cluster_id: UUID) -> QuerySet[GPUDevice]:
    """The idle ones, which would move if there were room."""
    quarantined = Node.objects.filter(cluster=cluster_id).exclude(quarantine="").values("name")
    return GPUDevice.objects.filter(cluster=cluster_id, phase=Phase.BOUND, node__in=quarantined)


def cordon(node: Node, *, actor: str) -> None:
    _set_unschedulable(node, True)
    _record(node, "Cordoned", "Nothing new is placed here. Its devices stay.", actor, cordoned=True)


def uncordon(node: Node, *, actor: str) -> None:
    """Also ends a drain."""
    _set_unschedulable(node, False)
    _record(node, "Uncordoned", "Back in service.", actor, cordoned=False, draining_since=None)


def drain_effect(node: Node) -> DrainEffect:
    devices = list(devices_on(node))
    return DrainEffect(
        idle=[device for device in devices if not (device.attachment_id or device.occupied)],
        in_use=[device for device in devices if device.attachment_id or device.occupied],
        without_device=occupants.of(node).without_device,
        bookings=extensions.booked_on(node.cluster_id, [node.name]),
    )


def drain(node: Node, *, actor: str) -> None:
    """Cordons the node. Passes then evict its GPU workloads and move its holds, until it is uncordoned."""
    _set_unschedulable(node, True)
    message = "Cordoned. Passes now try to evict its GPU workloads and move its holds."
    _record(node, "Draining", message, actor, cordoned=True, draining_since=timezone.now())


def retire(cluster_id: UUID, name: str) -> bool:
    """Stops placement on a node if, at that instant, it has no device or booking. Cordon it next, or this lapses."""
    with ledger.editing(cluster_id) as edit:
        if occupying(cluster_id).filter(node=name).exists() or extensions.booked_on(cluster_id, [name]):
            return False
        for node in Node.objects.filter(cluster=cluster_id, name=name):
            edit.change(node, draining_since=timezone.now())
    return True


def _set_unschedulable(node: Node, value: bool) -> None:
    if not node.cluster.is_enforced:
        raise Conflict(
            Reason.NOT_ENFORCED.code, f"{node.cluster} is in observe mode, so gpuplane writes nothing to it."
        )
    try:
        connection.connect(node.cluster).patch(kube.NODES, node.name, "", {"spec": {"unschedulable": value}})
    except KubeError as error:
        raise connection.refusal(node.cluster, error) from None


def _record(node: Node, reason: str, message: str, actor: str, **values: object) -> None:
    with ledger.editing(node.cluster_id) as edit:
        for current in Node.objects.filter(pk=node.pk):
            edit.change(current, **values)
        events.record(node, reason, message, actor=actor)
