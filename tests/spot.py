"""A class that is sold as spot, a lender and a borrower, run by the real planner."""

from decimal import Decimal

import pytest

from gpus.allocation import devices
from gpus.models import GPUDevice
from tests.world import ACTOR, SPOT, member, pod

TERMS = {
    "price_per_gpu_hour": Decimal(3),
    "spot_price_per_gpu_hour": Decimal(1),
    "lender_share": Decimal("0.4"),
}


class Market:
    """acme lends and globex borrows, on one node of 8 GPUs until a test adds more."""

    def __init__(self, world):
        self.world, self.gpu = world, world.gpu_class(**TERMS)
        self.globex = world.add_tenant("globex")
        self.node = world.node("n1", self.gpu, 8)

    def spot(self, name, gpus, **options):
        """Each is a second younger than the last."""
        self.world.wait(1)
        return self.world.start(pod(name, {self.gpu: gpus}, "globex", SPOT, **options))[0]

    def spot_group(self, name, size, gpus):
        self.world.wait(1)
        made = (member(f"{name}{n}", {self.gpu: gpus}, name, size, "globex", SPOT) for n in range(size))
        pods = list(map(self.world.create, made))
        self.world.settle()
        return pods

    def own(self, name, ask, **options):
        """acme's pod, on a hold or on that many GPUs."""
        ask = ask if isinstance(ask, GPUDevice) else {self.gpu: ask}
        return self.world.start(pod(name, ask, **options))[0]

    def lend(self, hold, lends=True):
        devices.update(hold, {"lend": lends}, actor=ACTOR)
        self.world.settle()

    def is_terminating(self, obj):
        obj["metadata"]["deletionTimestamp"] = self.world.clock.stamp
        self.world.see(obj)
        self.world.settle()

    def victims_go(self):
        assert self.world.obey_deletions()
        self.world.settle()


@pytest.fixture
def market(world):
    return Market(world)
