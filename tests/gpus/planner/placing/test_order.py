import pytest

from clusters.objects import names
from gpus.inventory import maintenance
from gpus.models import Node, UsageRecord
from gpus.planner.placing import order, waiters
from tests.world import ACTOR, pod

QUEUED = [{"name": "example.com/queue"}]


def in_line(world):
    queue, _ = waiters.waiting(world.empty_plan().after)
    return [request.devices[0].name for request in order.in_order(queue)]


def lose(world, node):
    world.remove(node)
    world.run_pass()


def test_lost_devices_go_first_then_moves_then_the_rest_by_age(world, gpu):
    for name in ("oldest", "older"):
        world.order(gpu, 8, name)
    world.node("n1", gpu, 1)
    world.hold(gpu, name="moving")
    doomed = world.node("n2", gpu, 1)
    world.hold(gpu, name="lost")
    lose(world, doomed)
    world.order(gpu, 8, "newest")
    maintenance.drain(Node.objects.get(name="n1"), actor=ACTOR)

    assert in_line(world) == ["lost", "moving", "oldest", "older", "newest"]


def test_orders_and_pods_wait_in_one_line_whatever_their_priority(world, gpu):
    world.create(pod("humble", "l40s=1"))
    order = world.order(gpu)
    world.create(pod("proud", "l40s=1", priority=10**6))
    world.node("n1", gpu, 2)

    assert [pinned.name for pinned, _ in world.run_pass().pins] == ["humble"]
    assert (world.fresh(order).phase, world.workload("proud").reason) == ("Bound", "NoCapacity")


def test_a_lost_hold_keeps_its_place_in_line_while_its_pod_is_blocked(world, gpu):
    doomed = world.node("n1", gpu, 1)
    hold = world.hold(gpu)
    world.start(pod("job", hold, schedulingGates=QUEUED))
    lose(world, doomed)
    rival = world.order(gpu, name="rival")

    world.node("n2", gpu, 1)
    world.run_pass()

    assert (world.fresh(hold).node, world.fresh(rival).phase) == ("n2", "Pending")
    assert world.workload("job").reason == "OtherGates"


@pytest.mark.parametrize("room", ["a node joins", "a pod ends"])
def test_so_does_an_order_that_has_not_had_a_node_yet(world, gpu, room):
    world.node("n1", gpu, 1)
    busy, _ = world.start(pod("busy", {gpu: 1}))
    hold = world.order(gpu)
    world.start(pod("job", hold, schedulingGates=QUEUED))
    rival = world.order(gpu, name="rival")
    world.run_pass()
    assert world.fresh(hold).reason == "NoCapacity"

    world.node("n2", gpu, 1) if room == "a node joins" else world.remove(busy)
    world.run_pass()

    assert (world.fresh(hold).phase, world.fresh(rival).phase) == ("Attached", "Pending")
    assert world.workload("job").reason == "OtherGates"


@pytest.mark.parametrize("gates", [[], QUEUED], ids=["waiting", "blocked"])
def test_a_lost_hold_is_not_placed_and_billed_where_its_pod_could_not_follow(world, gpu, gates):
    doomed = world.node("n1", gpu, 1, labels={"zone": "a"})
    hold = world.hold(gpu)
    world.node("n2", gpu, 1, labels={"zone": "b"})
    world.create(pod("job", hold, nodeSelector={"zone": "a"}, schedulingGates=gates))

    lose(world, doomed)

    assert world.fresh(hold).phase == "Lost"
    assert not UsageRecord.objects.filter(ended_at=None).exists()


@pytest.mark.parametrize("gates", [[], QUEUED], ids=["waiting", "blocked"])
def test_the_lost_holds_of_one_pod_are_not_split_over_two_nodes(world, gpu, gates):
    doomed = world.node("n1", gpu, 2)
    holds = [world.hold(gpu, name=name) for name in ("a", "b")]
    world.create(pod("job", {}, annotations={names.DEVICES: "a,b"}, schedulingGates=gates))
    for name in ("n2", "n3"):
        world.node(name, gpu, 1)

    lose(world, doomed)

    assert [world.fresh(hold).phase for hold in holds] == ["Lost", "Lost"]


def test_a_lost_hold_that_is_released_is_not_placed_ahead_of_its_blocked_pod(world, gpu):
    doomed = world.node("n1", gpu, 1)
    hold = world.hold(gpu)
    world.start(pod("job", hold, schedulingGates=QUEUED))
    lose(world, doomed)
    world.release(hold)
    rival = world.order(gpu, name="rival")

    world.node("n2", gpu, 1)
    world.run_pass()

    assert world.fresh(rival).node == "n2"


def test_room_that_a_move_makes_goes_to_the_oldest_who_waits_for_it(world, gpu):
    world.node("n1", gpu, 2, labels={"disk": "slow"})
    hold = world.hold(gpu)
    older = world.order(gpu, 2, "older")
    world.node("n2", gpu, 1, labels={"disk": "fast"})
    world.create(pod("mover", hold, nodeSelector={"disk": "fast"}))
    newer = world.order(gpu, 2, "newer")

    world.run_pass()

    assert [world.fresh(device).node for device in (hold, older, newer)] == ["n2", "n1", ""]
