"""What a cluster must be like before a machine is bought for it."""

from datetime import datetime, timedelta

from workers.machines.bootstrap import device_plugin, discovery
from workers.models import MachinePool
from workers.models.blueprints import Blueprint

WHILE_CLEAR, WHILE_IN_DOUBT = timedelta(minutes=5), timedelta(seconds=30)


def obstacle(pool: MachinePool, blueprint: Blueprint) -> str:
    """Why a new machine could do no paid work there, if it couldn't. Raises if the cluster can't be asked."""
    try:
        discovery.check(pool)
    except discovery.CannotJoin as refusal:
        return str(refusal)
    return device_plugin.objection(pool, blueprint)


def record(pool: MachinePool, obstacle: str, next_look: datetime) -> None:
    """Unless the pool's way of joining was changed while the cluster was asked."""
    unchanged = MachinePool.objects.filter(pk=pool.pk, join_url=pool.join_url, join_method=pool.join_method)
    unchanged.update(obstacle=obstacle, obstacle_due_at=next_look)
