from datetime import timedelta

import pytest

from gpus.allocation import reservations
from gpus.models import Reservation
from gpus.planner.placing import rebooking
from tests.world import ACTOR


@pytest.fixture
def gpu(world):
    return world.gpu_class(fabric_label="net")


def fail_the_first(world, gpu, windows, fabrics="aaa", on=(0, 1, 2), **fields):
    """The windows, in hours, are booked on the nodes that `on` numbers. Then the first node is removed."""
    nodes = [world.node(f"n{number}", gpu, 8, labels={"net": net}) for number, net in enumerate(fabrics)]
    made = []
    for number, hours in zip(on, windows, strict=True):
        made.append(world.reserve(gpu, 1, hours=hours, **fields))
        Reservation.objects.filter(pk=made[-1].pk, phase="Booked").update(
            booked_nodes=[f"n{number}"], fabric=fabrics[number] if made[-1].same_fabric else ""
        )
        world.restart()
    world.run_pass()
    world.remove(nodes[0])
    world.run_pass()
    return [world.fresh(each) for each in made]


def places(rows):
    """The node of each, or None if it is at risk."""
    return [None if each.at_risk else (each.booked_nodes or [each.devices.get().node])[0] for each in rows]


@pytest.mark.parametrize("hours", [(1, 6), (0, 6), None])
def test_a_later_booking_is_moved_aside_when_no_spare_is_free_for_the_whole_window(world, gpu, hours):
    failed, *later = fail_the_first(world, gpu, [hours, (2, 3), (4, 5)])

    assert places([failed, *later]) == ["n2", "n1", "n1"]
    assert [world.told(each).count("Moved") for each in later] == [0, 1]
    assert not any("AtRisk" in world.told(each) for each in (failed, *later))


@pytest.mark.parametrize("start", [0, 1])
def test_nothing_is_moved_unless_all_that_are_moved_get_other_nodes(world, gpu, start):
    failed, *later = fail_the_first(world, gpu, [(start, 6), (2, 5), (4, 5)])

    assert places([failed, *later]) == [None, "n1", "n2"]
    assert not any("Moved" in world.told(each) for each in later)


@pytest.mark.parametrize("start", [0, 1])
def test_one_that_is_at_risk_is_tried_again_each_minute(world, gpu, start):
    failed, shortened, last = fail_the_first(world, gpu, [(start, 6), (2, 5), (4, 5)])
    earlier_end = {"ends_at": shortened.ends_at - timedelta(hours=2)}
    reservations.update(shortened, earlier_end, actor=ACTOR, by_hoster=True)

    world.run_pass()
    assert world.fresh(failed).at_risk
    world.wait(60)
    world.run_pass()

    assert places(map(world.fresh, (failed, shortened, last))) == ["n2", "n1", "n1"]


@pytest.mark.parametrize(("seconds", "expected"), [(20, ["n2", *["n1"] * 3]), (60, ["n1", *["n2"] * 3])])
def test_one_that_is_about_to_start_stays_where_spot_work_has_been_cleared(world, gpu, seconds, expected):
    made = fail_the_first(world, gpu, [(0, 6), (seconds / 3600, 3), (4, 5), (5, 6)], on=(0, 1, 2, 2))

    assert places(made) == expected


def test_a_booking_is_not_moved_off_its_fabric(world, gpu):
    made = fail_the_first(world, gpu, [(1, 6), (2, 3), (4, 5)], "aab", same_fabric=True)

    assert places(made) == [None, "n1", "n2"]


@pytest.mark.parametrize(("most", "expected"), [(3, ["n2", "n1", "n1", "n2"]), (2, [None, "n1", "n2", "n1"])])
def test_one_that_is_moved_moves_later_ones_up_to_a_limit(world, gpu, monkeypatch, most, expected):
    monkeypatch.setattr(rebooking, "MOST_MOVES", most)

    made = fail_the_first(world, gpu, [(1, 6), (2, 3), (4, 9), (7, 8)], on=(0, 1, 2, 1))

    assert places(made) == expected


def test_several_lost_holds_get_a_node_each_in_one_pass(world, gpu):
    nodes = [world.node(f"n{number}", gpu, 8) for number in range(5)]
    running = world.reserve(gpu, 2, hours=(0, 9))
    for number in (2, 3, 4):
        later = world.reserve(gpu, 1, hours=(number, number + 0.5))
        Reservation.objects.filter(pk=later.pk).update(booked_nodes=[f"n{number}"])
        world.restart()

    world.remove(*nodes[:2])
    world.run_pass()

    assert sorted(running.devices.values_list("node", "phase")) == [("n3", "Bound"), ("n4", "Bound")]
    assert places(Reservation.objects.filter(phase="Booked")) == ["n2"] * 3
