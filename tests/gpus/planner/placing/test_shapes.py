"""A request that fails answers for those of the same shape, and for no other."""

from dataclasses import fields, replace
from datetime import UTC, datetime

import pytest

from clusters.objects.facts import Scheduling
from clusters.objects.facts.devices import DeviceAsk
from gpus.planner.placing import misfits
from gpus.planner.placing.binding import Binding
from gpus.planner.placing.fit import Demand
from gpus.planner.placing.mounts import Mounts
from gpus.planner.placing.neighbours import Neighbours
from gpus.planner.placing.spread import Balance
from tests.world import pod


@pytest.fixture
def explained(monkeypatch):
    """The demands for which the placer went through every node."""
    demands, explain = [], misfits.explain
    monkeypatch.setattr(
        misfits, "explain", lambda demand, *rest: demands.append(demand) or explain(demand, *rest)
    )
    return demands


def test_a_queue_is_tried_once_for_each_shape_whoever_asks(world, gpu, explained):
    world.node("n1", gpu, 1)
    for tenant in (world.tenant, world.add_tenant("globex")):
        for number, count in enumerate((2, 4, 2, 4)):
            world.order(gpu, count, f"order-{number}", tenant)

    world.run_pass()

    assert list(map(str, explained)) == ["2 l40s GPUs", "4 l40s GPUs"]


def test_the_order_of_a_selectors_keys_makes_no_other_shape(world, gpu, explained):
    world.create(pod("one", "l40s=1", nodeSelector={"a": "1", "b": "2"}))
    world.create(pod("other", "l40s=1", nodeSelector={"b": "2", "a": "1"}))

    world.run_pass()

    assert len(explained) == 1


def test_a_failure_does_not_answer_for_a_request_that_has_a_node_already(world, gpu):
    world.node("n1", gpu, 1)
    hold = world.hold(gpu)
    world.create(pod("on-demand", "l40s=1"))
    world.wait(1)
    world.create(pod("held", hold))

    assert [pinned.name for pinned, _ in world.run_pass().pins] == ["held"]


def test_every_part_of_a_demand_tells_shapes_apart(gpu):
    demand = Demand.of_hold(gpu.offer, 1)
    others = {
        "counts": {gpu.offer: 2},
        "requests": {"pods": 1},
        "cpu": 1,
        "memory": 1,
        "wish": Scheduling(node_selector={"a": "b"}),
        "volumes": [[{"matchExpressions": []}]],
        "neighbours": Neighbours(forbidden=frozenset([("zone", "a")])),
        "avoided": frozenset(["n1"]),
        "ends_at": datetime(2030, 1, 1, tzinfo=UTC),
        "fabric": ("fabric", "a"),
        "spot": True,
        "device_asks": (DeviceAsk(resource="DeviceClass/gpu", count=1),),
        "apart": frozenset(["n1"]),
        "binding": Binding(None, ((b"kind", ""),), frozenset(), frozenset(), [], {}, []),
        "mounts": Mounts(at_limit=frozenset(["n1"])),
        "balance": Balance(frozenset(["zone"]), frozenset(), frozenset()),
    }
    changed = [replace(demand, **{f.name: others[f.name]}) for f in fields(Demand) if f.compare]

    assert len({demand, Demand.of_hold(gpu.offer, 1), *changed}) == 1 + len(others)
