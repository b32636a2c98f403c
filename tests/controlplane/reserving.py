"""A fleet with fabrics, run by the real planner, for the tests of what is shown about reservations."""

from datetime import timedelta
from decimal import Decimal

import pytest

from gpus.allocation import reservations
from tests.world import ACTOR, pod

FABRIC = "example.com/secret-label"


class Fleet:
    """Four nodes of eight GPUs. `metal-1` and `metal-3` are on `spine-b`, and the others on `spine-a`."""

    def __init__(self, world):
        self.world = world
        prices = {"price_per_gpu_hour": Decimal(3), "reserved_price_per_gpu_hour": Decimal(2)}
        self.gpu_class = world.gpu_class("h100", fabric_label=FABRIC, **prices)
        self.nodes = {
            name: world.node(name, self.gpu_class, 8, labels={FABRIC: f"spine-{'ab'[number % 2]}"})
            for number in (1, 2, 3, 4)
            for name in [f"metal-{number}"]
        }
        self.globex = world.add_tenant("globex")
        world.run_pass()

    def day(self, number):
        """Midnight, so many days from the last."""
        return self.world.clock.now.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(
            days=number
        )

    def reserve(self, name, nodes, start=None, end=None, tenant=None, **fields):
        """`start` and `end` are days."""
        world, tenant = self.world, tenant or self.world.tenant
        window = {"starts_at": start and self.day(start), "ends_at": end and self.day(end)}
        where = (tenant, world.cluster, self.gpu_class, name, tenant.name)
        made = reservations.create(*where, nodes, 8, actor=ACTOR, by_hoster=True, **window, **fields)
        world.run_pass()
        return world.fresh(made)

    def group(self, name, size, gpus, namespace="acme", members=None):
        marks = {"gpuplane.io/group": name, "gpuplane.io/group-size": str(size)}
        for number in range(members or size):
            self.world.create(pod(f"{name}-{number}", f"h100={gpus}", namespace, annotations=marks))
        self.world.settle()


@pytest.fixture
def fleet(world):
    return Fleet(world)
