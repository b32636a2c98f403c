import itertools
from datetime import timedelta

import pytest

from clusters.objects import names
from gpus.allocation import queue
from gpus.models import GPUDevice, KeptRoom
from tests.world import ACTOR, member, nodes_of, pod

PATIENCE = 600


@pytest.fixture
def gpu(world):
    world.add_tenant("globex")
    return world.gpu_class(fabric_label="net")


def fleet(world, gpu, count, gpus=4):
    return [world.node(f"n{number}", gpu, gpus, labels={"net": "ab"[number % 2]}) for number in range(count)]


def fill(world, gpu, node, gpus=4, **options):
    name = f"on-{node}-{next(world.versions)}"
    return world.start(
        pod(name, {gpu: gpus}, "globex", nodeSelector={"kubernetes.io/hostname": node}, **options)
    )[1]


def kept():
    return sorted(node for room in KeptRoom.objects.all() for node in room.nodes)


def lose_patience(world):
    world.wait(PATIENCE + 1)
    world.settle()


class Stream:
    """Keeps every GPU wanted by one-GPU jobs, of which the oldest ends each minute."""

    def __init__(self, world, gpu, size):
        self.world, self.gpu, self.numbers = world, gpu, itertools.count()
        self.jobs = [self.another() for _ in range(size + 2)]
        world.settle()

    def another(self):
        return self.world.create(pod(f"small-{next(self.numbers)}", {self.gpu: 1}, "globex"))

    def minutes_until(self, condition, most):
        for minute in range(most):
            if condition():
                return minute
            self.world.wait(60)
            self.world.remove(self.jobs.pop(0))
            self.jobs.append(self.another())
            self.world.settle()
        return None


@pytest.mark.parametrize(("patience", "is_placed"), [(PATIENCE, True), (0, False)])
def test_under_an_endless_stream_a_whole_node_order_is_placed(world, gpu, settings, patience, is_placed):
    settings.GPUPLANE_PATIENCE_SECONDS = patience
    fleet(world, gpu, 2)
    stream = Stream(world, gpu, 8)
    order = world.order(gpu, 4)

    minutes = stream.minutes_until(lambda: world.fresh(order).phase == "Bound", 25)

    assert (minutes is not None, kept() == [] or is_placed) == (is_placed, True)
    assert ("MakingRoom" in world.told(order)) == is_placed


def test_so_is_a_group_on_one_fabric(world, gpu):
    fleet(world, gpu, 4, gpus=2)
    stream = Stream(world, gpu, 8)
    marks = {names.SAME_FABRIC: "true"}
    pods = [world.create(member(f"m{n}", {gpu: 2}, "g", 2, annotations=marks)) for n in range(2)]

    assert stream.minutes_until(lambda: all(nodes_of(*pods)), 25) > 10
    assert sorted(nodes_of(*pods)) in (["n0", "n2"], ["n1", "n3"])


def test_what_can_never_fit_is_over_quota_or_incomplete_keeps_nothing(world, gpu):
    fleet(world, gpu, 2)
    for node in ("n0", "n1"):
        fill(world, gpu, node, 2)
    world.quota(9)
    world.order(gpu, 5)
    over = [world.create(member(f"over-{n}", {gpu: 4}, "over", 2)) for n in range(2)]
    lone = world.create(member("lone", {gpu: 4}, "lone", 2))
    lose_patience(world)

    assert world.reasons(*over, lone) == ["QuotaExceeded", "QuotaExceeded", "WaitingForGroup"]
    assert (kept(), world.status(gpu).free) == ([], 4)


def test_a_hold_without_a_firm_end_is_never_counted_on(world, gpu):
    fleet(world, gpu, 1)
    world.hold(gpu, 1, "forever", expires_at=world.clock.now + timedelta(hours=1))
    order = world.order(gpu, 4)
    lose_patience(world)

    assert (world.fresh(order).reason, kept()) == ("NoCapacity", [])


def test_the_node_that_empties_soonest_is_kept_and_shorter_work_still_fills_it(world, gpu):
    fleet(world, gpu, 2)
    fill(world, gpu, "n0", 2, activeDeadlineSeconds=9000)
    fill(world, gpu, "n1", 2, activeDeadlineSeconds=3000)
    order = world.order(gpu, 4)
    lose_patience(world)

    assert (world.fresh(order).reason, kept()) == ("MakingRoom", ["n1"])
    pods = [
        fill(world, gpu, "n1", 1, **options)
        for options in ({}, *({"activeDeadlineSeconds": s} for s in (2500, 2000)))
    ]
    assert nodes_of(*pods) == [None, None, "n1"]


def test_a_node_that_one_end_frees_is_kept_only_for_a_team(world, gpu):
    fleet(world, gpu, 3)
    for node in ("n0", "n0", "n1"):
        fill(world, gpu, node, 2)
    world.hold(gpu, 1)
    world.wait(PATIENCE)
    fill(world, gpu, "n2")
    order = world.order(gpu, 4, "lone")
    lose_patience(world)
    assert kept() == ["n0"]

    world.release(order)
    world.reserve(gpu, 2, 4)
    lose_patience(world)
    assert kept() == ["n0", "n2"]


def test_one_older_pod_is_expected_to_end_before_several_younger_ones(world, gpu):
    fleet(world, gpu, 2)
    fill(world, gpu, "n1", 3)
    world.wait(PATIENCE)
    for _ in range(3):
        fill(world, gpu, "n0", 1)
    world.order(gpu, 4)
    lose_patience(world)

    assert kept() == ["n1"]


def test_room_that_was_not_needed_goes_to_the_next_in_line_before_small_work(world, gpu):
    fleet(world, gpu, 2)
    fill(world, gpu, "n0", 1)
    whole = fill(world, gpu, "n1")
    orders = [world.order(gpu, 4, name) for name in ("first", "second")]
    lose_patience(world)
    small = world.start(pod("small", {gpu: 1}, "globex"))[1]

    world.finish(whole)
    world.settle()

    assert [(world.fresh(each).node, each.reason) for each in orders] == [("n1", ""), ("", "MakingRoom")]
    assert (kept(), nodes_of(small)) == (["n0"], [None])


def test_room_that_nobody_needs_any_more_is_free_in_the_same_pass(world, gpu):
    fleet(world, gpu, 2)
    fill(world, gpu, "n0", 1)
    whole = fill(world, gpu, "n1")
    world.order(gpu, 4)
    lose_patience(world)
    small = world.start(pod("small", {gpu: 1}, "globex"))[1]

    world.finish(whole)
    world.run_pass()
    world.bind_pinned()

    assert (kept(), nodes_of(small)) == ([], ["n0"])


def test_an_earmark_that_makes_no_progress_moves(world, gpu):
    fleet(world, gpu, 2)
    for node in ("n0", "n1"):
        fill(world, gpu, node, 2)
    world.order(gpu, 4)
    lose_patience(world)
    (first,) = kept()

    lose_patience(world)

    assert kept() == [{"n0": "n1", "n1": "n0"}[first]]


@pytest.mark.parametrize("options", [{}, {"activeDeadlineSeconds": 10**7}])
def test_a_request_behind_an_endless_pod_lets_go_of_the_class_between_tries(world, gpu, options):
    fleet(world, gpu, 2)
    fill(world, gpu, "n0", 1, **options)
    everything = world.reserve(gpu, 2, 4)
    seen = []
    for _ in range(34):
        lose_patience(world)
        seen.append((world.fresh(everything).reason, world.status(gpu).free))

    assert [state for state, _ in itertools.groupby(seen)] == [
        ("MakingRoom", 0),
        ("NoCapacity", 7),
        ("MakingRoom", 0),
    ]


def test_it_does_not_move_to_where_a_distant_firm_end_is_in_the_way(world, gpu):
    fleet(world, gpu, 2)
    fill(world, gpu, "n0", 1)
    fill(world, gpu, "n1", 4, activeDeadlineSeconds=10**6)
    world.order(gpu, 4)

    for _ in range(4):
        lose_patience(world)
        assert kept() == ["n0"]


def test_one_that_waits_for_a_distant_firm_end_moves_when_a_sooner_node_comes_up(world, gpu):
    fleet(world, gpu, 2)
    hold = world.hold(gpu, 1)
    fill(world, gpu, "n0", 1)
    fill(world, gpu, "n1", 4, activeDeadlineSeconds=10**6)
    order = world.order(gpu, 4, "large")
    lose_patience(world)
    assert kept() == ["n1"]

    world.release(hold)
    lose_patience(world)

    assert (kept(), world.told(order)[-1]) == (["n0"], "RoomMoved")


@pytest.mark.parametrize(("nodes", "expected"), [(5, 1), (20, 2)])
def test_at_most_a_tenth_of_the_nodes_is_kept_and_for_the_oldest(world, gpu, nodes, expected):
    fleet(world, gpu, nodes, gpus=2)
    for number in range(nodes):
        world.bind(pod(f"busy-{number}", {gpu: 1}, "globex"), f"n{number}")
    orders = [world.order(gpu, 2, f"order-{number}") for number in range(4)]
    world.run_pass()
    lose_patience(world)

    assert [world.fresh(each).reason for each in orders] == ["MakingRoom"] * expected + ["NoCapacity"] * (
        4 - expected
    )


def test_a_withdrawn_order_gives_its_room_to_the_others_at_once(world, gpu):
    fleet(world, gpu, 1)
    fill(world, gpu, "n0", 2)
    order = world.order(gpu, 4)
    lose_patience(world)
    small = fill(world, gpu, "n0", 1)
    assert nodes_of(small) == [None]

    world.release(order)
    world.settle()

    assert (nodes_of(small), kept()) == (["n0"], [])


def test_a_lost_hold_may_take_kept_room(world, gpu):
    nodes = fleet(world, gpu, 2)
    hold = world.hold(gpu, 1)
    fill(world, gpu, "n1", 2)
    world.order(gpu, 4, "large")
    lose_patience(world)

    world.remove(nodes[0])
    world.run_pass()

    assert (world.fresh(hold).node, hold.phase) == ("n1", "Bound")


def test_waiters_have_places_and_one_that_is_moved_to_the_front_goes_first(world, gpu):
    fleet(world, gpu, 2)
    busy = [fill(world, gpu, node) for node in ("n0", "n1")]
    world.order(gpu, 4, "first")
    pods = [world.create(member(f"m{n}", {gpu: 4}, "g", 2)) for n in range(2)]
    world.run_pass()
    world.order(gpu, 4, "last")
    world.run_pass()

    def places():
        waiting, known = GPUDevice.objects.filter(phase="Pending").order_by("created_at"), queue.Places()
        return [known.of(device) for device in waiting]

    assert places() == [1, 2, 2, 3]
    queue.promote(GPUDevice.objects.filter(group="acme/g").last(), actor=ACTOR)
    world.run_pass()
    assert (places(), world.reasons(*pods)) == ([2, 1, 1, 3], ["MakingRoom"] * 2)
    for each in busy:
        world.finish(each)
        world.settle()
    assert all(nodes_of(*pods))
