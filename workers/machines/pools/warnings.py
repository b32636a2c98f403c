"""What a hoster is told of a pool that is accepted, but may not do what they expect."""

from workers.machines.pools import suitability
from workers.models import MachinePool


def warnings_for(pool: MachinePool) -> list[str]:
    """Of a pool as `consult` returns it."""
    return list(suitability.driver_doubts(pool.blueprint)) if pool.blueprint else []
