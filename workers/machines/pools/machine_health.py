"""Which of a pool's machines work, going by their Nodes."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from django.conf import settings

from clusters import mirror
from gpus.domain.node_health import Quarantine
from gpus.models import Incident, Node
from workers.models import Machine, MachinePool
from workers.terms import NODE_GONE, MachinePhase


class Trouble(NamedTuple):
    message: str = ""
    # It has outlasted the grace, or the Node keeps failing, so the machine is replaced.
    is_bad: bool = False


def of(pool: MachinePool, machines: Collection[Machine], now: datetime) -> dict[UUID, Trouble]:
    """For those that have been in service, and aren't leaving."""
    served = [machine for machine in machines if machine.ready_at and not machine.is_leaving]
    if not served:
        return {}
    cluster, names = pool.cluster, [machine.node for machine in served]
    is_ready = {node.provider_id: node.ready for node in mirror.nodes(cluster.pk)}
    rows = {row.name: row for row in Node.objects.filter(cluster=cluster, name__in=names)}
    current = Incident.objects.filter(cluster=cluster, node__in=names, ended_at=None)
    with_incident = set(current.values_list("node", flat=True))

    def trouble(machine: Machine) -> Trouble:
        if machine.provider_id not in is_ready:
            # Its deadline was set when the trouble was first seen.
            left = timedelta(seconds=pool.join_timeout_seconds - settings.GPUPLANE_LOST_GRACE_SECONDS)
            has_lasted = bool(machine.deadline and now >= machine.deadline - left)
            return Trouble(NODE_GONE, is_bad=has_lasted or machine.phase == MachinePhase.ERROR)
        row = rows.get(machine.node) or Node()
        is_bad = machine.node in with_incident or row.quarantine == Quarantine.REPEATED
        if not is_ready[machine.provider_id]:
            return Trouble("Its Node is not Ready.", is_bad)
        if row.health_cause:
            return Trouble(f"Its Node is {row.health}. {row.health_message}", is_bad)
        if row.quarantined:
            return Trouble(f"Its Node is quarantined. {row.quarantine_reason}", is_bad)
        return Trouble()

    return {machine.pk: trouble(machine) for machine in served}
