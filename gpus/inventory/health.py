"""What a hoster does about a faulty node: quarantine it, and restore it."""

from typing import Any

from django.db import transaction
from django.utils import timezone

from core.errors import Conflict
from gpus.allocation import ledger, translated
from gpus.domain.node_health import OF_THE_COUNT, Cause, Health, Quarantine
from gpus.domain.phases import Phase
from gpus.inventory import maintenance
from gpus.models import Avoidance, GPUDevice, Node
from tenants import events

LONGEST_REASON = 500


def quarantine(node: Node, *, actor: str, reason: str = "") -> Node:
    """Until a hoster restores it. It writes nothing to the cluster, so it is no cordon."""
    with ledger.editing(node.cluster_id) as edit:
        node = _current(node)
        if node.quarantine == Quarantine.MANUAL and reason in ("", node.quarantine_reason):
            return node
        edit.change(
            node,
            quarantine=Quarantine.MANUAL,
            quarantined_since=node.quarantined_since or timezone.now(),
            quarantine_reason=reason or "A hoster quarantined it.",
        )
        events.record(node, "Quarantined", Quarantine.MANUAL.outlook, actor=actor, detail=reason)
    return node


def restore_refusal(node: Node) -> Conflict | None:
    """Why `restore` would refuse the node, if it would."""
    if node.health_cause == Cause.FAULT_CONDITION:
        advice = "Repair it first, or it would be quarantined again at once."
        return Conflict("still_faulty", f"{node} still reports a fault. {node.health_message} {advice}")
    running = maintenance.devices_on(node).filter(phase=Phase.ATTACHED)
    if node.health_cause in OF_THE_COUNT and node.short_since and running.exists():
        said = f"{node} has given out more GPUs than it offers, so running work may be on a dead card."
        return Conflict("still_faulty", f"{said} Drain it first, or wait until that work has ended.")
    return None


def first_claims(node: Node) -> list[GPUDevice]:
    """The Lost holds that could return to the node, for which its free GPUs are kept."""
    if not node.ready or node.cordoned or node.quarantined:
        return []
    lost = maintenance.devices_on(node).filter(phase=Phase.LOST, attachment=None)
    return [each for each in lost if node.gpus.get(each.gpu_class.name, {}).get("unavailable")]


def can_restore(node: Node) -> bool:
    """Whether `restore` would change something."""
    return not restore_refusal(node) and (node.quarantined or node.health == Health.DEGRADED)


@transaction.atomic
def restore(node: Node, *, actor: str) -> Node:
    """Ends its quarantine and forgets its past faults. The GPUs that it has now become what it should have."""
    with ledger.editing(node.cluster_id) as edit:
        node = _current(node)
        if refusal := restore_refusal(node):
            raise refusal
        if not can_restore(node):
            return node
        said = ["Its quarantine is over."] if node.quarantined else []
        if node.health_cause in OF_THE_COUNT:
            said.append(f"Its GPUs are accepted as they are. {node.health_message}")
        for avoidance in Avoidance.objects.filter(cluster=node.cluster_id, node=node.name, rejections__gt=0):
            edit.delete(avoidance)
        edit.change(
            node,
            quarantine="",
            quarantined_since=None,
            quarantine_reason="",
            incident_times=[],
            lapses=0,
            lapsed_seconds=0.0,
            lapses_since=None,
            **(_as_healthy(node) if node.health == Health.DEGRADED else {}),
        )
        events.record(node, "Restored", " ".join(said) or "Its rejected pods are forgotten.", actor=actor)
    return node


def _as_healthy(node: Node) -> dict[str, Any]:
    """The next pass learns the node's GPUs afresh, and ends its incident."""
    unhealthy = next(
        (each.unallocatable for each in translated.nodes(node.cluster_id) if each.name == node.name), {}
    )
    return {
        "expected_gpus": {},
        "written_off": unhealthy,
        "health": Health.HEALTHY,
        "health_cause": "",
        "health_message": "",
        "health_since": timezone.now(),
        "fault_since": None,
    }


def _current(node: Node) -> Node:
    if current := Node.objects.select_related("cluster").filter(pk=node.pk).first():
        return current
    raise Conflict("gone", f"The node {node} was removed meanwhile.")
