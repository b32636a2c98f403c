"""What a cluster must be like before a machine is bought for it."""

from workers.machines.bootstrap import device_plugin, discovery
from workers.models import MachinePool
from workers.models.blueprints import Blueprint


def obstacle(pool: MachinePool, blueprint: Blueprint) -> str:
    """Why a new machine could do no paid work there, if it couldn't. Raises if the cluster can't be asked."""
    try:
        discovery.check(pool)
    except discovery.CannotJoin as refusal:
        return str(refusal)
    return device_plugin.objection(pool, blueprint)
