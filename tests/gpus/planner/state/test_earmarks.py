from dataclasses import replace
from datetime import timedelta
from uuid import uuid4

import pytest

from gpus.planner.placing import fit, placer
from gpus.planner.placing.fit import Demand
from gpus.planner.state.earmarks import Earmark, Purpose, withheld
from gpus.planner.state.rooms import Rule

HOUR = timedelta(hours=1)
# Any purpose other than a Lost device's.
BOOKING = "booking"


@pytest.fixture
def gpu(world):
    return world.gpu_class()


def lose_a_card(world, node, gpu, left):
    """In an outage. The node is not quarantined yet, so only earmarks keep the other cards from being sold."""
    world.set_ready(node, False)
    world.run_pass()
    world.wait(301)
    world.run_pass()
    world.advertise(node, gpu, left)
    world.set_ready(node, True)
    world.run_pass()


def test_a_lost_device_earmarks_its_old_node_until_it_has_a_place(world, gpu):
    node = world.node("n1", gpu, 4)
    hold = world.hold(gpu, 4)
    lose_a_card(world, node, gpu, left=3)

    assert list(world.empty_plan().after.earmarks) == [
        Earmark(Purpose.LOST_DEVICE, hold.pk, "n1", gpu.resource_name, 4)
    ]
    assert world.status(gpu).free == 0

    world.node("n2", gpu, 4)
    assert list(world.run_pass().after.earmarks) == []
    assert (world.fresh(hold).node, world.status(gpu).free) == ("n2", 3)


def test_releasing_a_lost_device_frees_what_was_earmarked(world, gpu):
    node = world.node("n1", gpu, 4)
    hold = world.hold(gpu, 4)
    lose_a_card(world, node, gpu, left=3)
    rival = world.order(gpu, 3, "rival", world.add_tenant("globex"))

    world.release(hold)
    world.run_pass()

    assert world.fresh(rival).node == "n1"


def test_lost_devices_do_not_keep_each_other_off_a_node_that_comes_back_smaller(world, gpu):
    node = world.node("n1", gpu, 4)
    older, newer = world.hold(gpu, 2, "older"), world.hold(gpu, 2, "newer")
    lose_a_card(world, node, gpu, left=0)
    order = world.order(gpu, 1, "order")

    world.advertise(node, gpu, 3)
    world.run_pass()

    assert [world.fresh(device).phase for device in (older, newer, order)] == ["Bound", "Lost", "Pending"]


def test_an_earmark_comes_back_with_a_trial_that_is_not_kept(world, gpu):
    node = world.node("n1", gpu, 2)
    hold = world.hold(gpu, 2)
    lose_a_card(world, node, gpu, left=1)
    world.node("n2", gpu, 2)
    plan = world.empty_plan()

    with plan.trial():
        plan.place(plan.after.devices.get(hold.pk), "n2")
        assert plan.after.rooms()["n1"].free == {"l40s": 1}

    assert plan.after.rooms()["n1"].free == {"l40s": 0}


@pytest.mark.parametrize(
    ("count", "ends_in", "is_claimant", "obstacle"),
    [
        (1, None, False, None),
        (2, None, False, Rule.NO_FREE_GPUS),
        (4, HOUR, False, None),
        (4, HOUR + timedelta(seconds=1), False, Rule.NO_FREE_GPUS),
        (4, None, True, None),
    ],
)
def test_units_earmarked_from_later_take_only_their_claimant_or_work_that_ends_before(
    world, gpu, count, ends_in, is_claimant, obstacle
):
    world.node("n1", gpu, 4)
    plan, now, claimant = world.empty_plan(), world.clock.now, uuid4()
    plan.set_earmark(Earmark(BOOKING, claimant, "n1", gpu.resource_name, 3, now + HOUR))
    demand = replace(Demand.of_hold(gpu.offer, count), ends_at=ends_in and now + ends_in)

    room = plan.after.rooms()["n1"]
    assert fit.obstacle(demand, room, claimants=[claimant] if is_claimant else []) == obstacle


def test_a_claimant_keeps_earmarks_on_several_nodes_whatever_is_written_to_it(world, gpu):
    order = world.order(gpu, 4)
    for name in ("n1", "n2", "n3"):
        world.node(name, gpu, 2)
    plan = world.empty_plan()

    for name in ("n1", "n2"):
        plan.set_earmark(Earmark(BOOKING, order.pk, name, gpu.resource_name, 2))
    with plan.trial():
        plan.set_earmark(Earmark(BOOKING, order.pk, "n3", gpu.resource_name, 2))
        plan.set_earmark(Earmark(BOOKING, order.pk, "n1", gpu.resource_name, 2), is_there=False)
    placer.place(plan)

    assert {name: room.free["l40s"] for name, room in plan.after.rooms().items()} == {
        "n1": 0,
        "n2": 0,
        "n3": 2,
    }


@pytest.mark.parametrize("claimant", ["the order", "its tenant"])
def test_earmarked_units_go_to_their_claimant_though_an_older_request_of_its_shape_has_failed(
    world, gpu, claimant
):
    older, order = world.order(gpu, 2, "older", world.add_tenant("globex")), world.order(gpu, 2)
    for name in ("n1", "n2"):
        world.node(name, gpu, 2)
    plan = world.empty_plan()
    plan.set_earmark(Earmark(BOOKING, uuid4(), "n1", gpu.resource_name, 2))
    claimant_id = order.pk if claimant == "the order" else order.tenant_id
    plan.set_earmark(Earmark(BOOKING, claimant_id, "n2", gpu.resource_name, 2))

    placer.place(plan)

    assert [plan.after.devices.get(each.pk).node for each in (older, order)] == ["", "n2"]


def test_only_lost_devices_may_take_each_others_earmarked_units():
    mine, theirs = (Earmark(BOOKING, uuid4(), "n1", "gpu", 2) for _ in range(2))
    lost = [earmark._replace(purpose=Purpose.LOST_DEVICE) for earmark in (mine, theirs)]

    assert [withheld(pair, "gpu", [mine.claimant_id]).units for pair in ([mine, theirs], lost)] == [2, 0]
