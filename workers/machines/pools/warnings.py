"""What a hoster is told of a pool that is accepted, but may not do what they expect."""

from urllib.parse import urlsplit

from workers.machines.bootstrap import discovery
from workers.machines.pools import suitability
from workers.models import MachinePool


def warnings_for(pool: MachinePool) -> list[str]:
    """Of a pool as `consult` returns it."""
    said = list(suitability.driver_warnings(pool.blueprint)) if pool.blueprint else []
    if urlsplit(pool.join_url).path.strip("/"):
        said.append(
            f"The path in join_url is ignored. Machines connect to {discovery.address(pool.join_url)}."
        )
    return said
