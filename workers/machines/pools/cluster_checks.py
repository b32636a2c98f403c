"""Keeping each pool's `obstacle` up to date, so that it buys nothing for a cluster that can't use it."""

from datetime import datetime

from clusters.kube import KubeError
from workers.machines import nodes
from workers.machines.bootstrap import prerequisites
from workers.machines.bootstrap.prerequisites import WHILE_CLEAR, WHILE_IN_DOUBT
from workers.models import MachinePool


def refresh(pool: MachinePool, now: datetime) -> None:
    """It waits for the cluster, so call it outside a transaction. With no answer, the last finding stays."""
    is_due = pool.obstacle_due_at is None or pool.obstacle_due_at <= now
    if (
        pool.deleted_at
        or not is_due
        or not (blueprint := pool.blueprint)
        or not nodes.is_mirrored(pool.cluster)
    ):
        return
    try:
        obstacle = prerequisites.obstacle(pool, blueprint)
        pause = WHILE_IN_DOUBT if obstacle else WHILE_CLEAR
    except KubeError:
        obstacle, pause = pool.obstacle, WHILE_IN_DOUBT
    prerequisites.record(pool, obstacle, now + pause)
