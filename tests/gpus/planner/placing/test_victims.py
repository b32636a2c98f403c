"""Which spot work goes, when not all of it has to."""

import itertools
from collections import Counter
from datetime import UTC, datetime
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpus.domain.ledger_rows import Device
from gpus.planner.placing import victims
from tests.world import SPOT, member, nodes_of, pod


@pytest.mark.parametrize(
    ("sizes", "needed", "chosen"),
    [
        ((2, 2, 2, 2), 1, [3]),
        ((2, 2, 2, 2), 3, [2, 3]),
        ((4, 1, 1, 2), 4, [0]),
        ((4, 2, 1, 1), 5, [0, 3]),
        ((2, 2), 4, []),
    ],
)
def test_the_fewest_and_then_the_youngest_go(world, market, sizes, needed, chosen):
    for number, size in enumerate(sizes):
        market.spot(str(number), size)

    market.own("dear", needed)

    assert sorted(map(int, world.api.stops)) == chosen


@given(st.lists(st.integers(1, 8), min_size=1, max_size=7), st.integers(1, 30))
def test_no_smaller_set_of_victims_would_do(sizes, needed):
    def victim(number, size):
        own, at = UUID(int=number), datetime.fromtimestamp(number, UTC)
        device = Device(
            id=own, tenant_id=own, gpu_class_id=own, name="", count=size, created_at=at, attachment_id=own
        )
        return victims.Victim((device,), Counter(gpus=size))

    needed = min(needed, sum(sizes))
    chosen = victims.fewest(Counter(gpus=needed), itertools.starmap(victim, enumerate(sizes)))

    assert sum(each.frees["gpus"] for each in chosen) >= needed
    assert all(sum(fewer) < needed for fewer in itertools.combinations(sizes, len(chosen) - 1))


def test_a_node_with_room_comes_first_then_the_one_with_the_fewest_victims(world, market):
    for name in ("a", "b"):
        market.spot(name, 4)
    world.node("n2", market.gpu, 8)
    market.spot("whole", 8)
    world.node("n3", market.gpu, 8)

    assert (nodes_of(market.own("first", 8)), world.api.stops) == (["n3"], {})
    market.own("second", 8)
    assert list(world.api.stops) == ["whole"]


def test_small_orders_dont_follow_the_youngest_victims_onto_every_whole_node(world, market):
    world.node("n2", market.gpu, 8)
    for number in range(16):
        market.spot(f"s{number}", 1, nodeSelector={"kubernetes.io/hostname": f"n{number % 2 + 1}"})

    for name in ("first", "second", "whole"):
        owner = market.own(name, 8 if name == "whole" else 1)
        market.victims_go()

    assert nodes_of(owner) == ["n1"]


def test_spot_isnt_spared_at_the_cost_of_a_whole_node(world, market):
    market.own("first", 4)
    market.spot("cheap", 4)
    world.node("n2", market.gpu, 8)

    small, whole = market.own("small", 1), market.own("whole", 8)
    market.victims_go()

    assert nodes_of(small, whole) == ["n1", "n2"]


def test_pods_that_arrive_together_take_the_youngest_too(world, market):
    world.node("n2", market.gpu, 8)
    for node in ("n1", "n2"):
        there = {"nodeSelector": {"kubernetes.io/hostname": node}}
        market.own(f"on-{node}", 6, **there)
        for name in "ab":
            market.spot(f"{node}{name}", 1, **there)

    for name in ("first", "second"):
        world.create(pod(name, {market.gpu: 1}))
    world.settle()

    assert sorted(world.api.stops) == ["n2a", "n2b"]


def test_in_a_reservation_a_workload_takes_a_seat_that_nobody_has_borrowed(world, market):
    world.node("n2", market.gpu, 8)
    world.reserve(market.gpu, 2, lend=True)
    (borrowed,) = nodes_of(market.spot("cheap", 8))

    assert nodes_of(market.own("first", 4)) not in ([None], [borrowed])
    assert not world.api.stops


def test_a_pod_that_its_tenant_has_deleted_is_hurried_in_place_of_a_running_one(world, market):
    old = market.spot("old", 4, terminationGracePeriodSeconds=3600)
    market.spot("young", 4)
    market.is_terminating(old)

    market.own("dear", 4)

    assert world.api.stops == {"old": 30}


def test_a_group_is_reclaimed_whole_and_only_if_no_lone_pod_will_do(world, market):
    world.node("n2", market.gpu, 8)
    world.node("n3", market.gpu, 8)
    market.spot("lone", 8)
    market.spot_group("g", 2, 8)

    market.own("first", 1)
    assert list(world.api.stops) == ["lone"]
    market.own("second", 8)
    assert sorted(world.api.stops) == ["g0", "g1", "lone"]

    # Its controller is quick to replace the first, while the second hasn't been seen to end.
    world.node("n4", market.gpu, 8)
    replacement, _ = world.start(member("g2", {market.gpu: 8}, "g", 2, "globex", SPOT))
    assert world.reasons(replacement) == ["WaitingForGroup"]
