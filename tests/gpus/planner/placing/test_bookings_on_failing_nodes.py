import pytest

from tests.gpus.planner import usage
from tests.gpus.planner.booking_steps import at, fleet, held_nodes, start
from tests.world import pod

pytestmark = pytest.mark.both_sources


@pytest.fixture
def gpu(world):
    return world.gpu_class(fabric_label="net")


def fail(world, node, how):
    if how == "down":
        world.set_ready(node, False)
    elif how == "cordoned":
        world.see(node | {"spec": {"unschedulable": True}})
    else:
        world.remove(node)
    for seconds in (0, 301):
        world.wait(seconds)
        world.run_pass()


@pytest.mark.parametrize("how", ["down", "cordoned", "removed"])
def test_a_booking_moves_within_its_fabric(world, gpu, how):
    nodes = fleet(world, gpu, "aaab")
    booking = world.reserve(gpu, 2, hours=(1, 2), same_fabric=True)

    fail(world, nodes["a0"], how)

    assert (sorted(world.fresh(booking).booked_nodes), booking.at_risk) == (["a1", "a2"], False)


@pytest.mark.parametrize("hours", [(1, 2), (0, 2), None])
def test_with_no_spare_on_its_fabric_it_is_at_risk_until_one_comes_and_then_goes_first(world, gpu, hours):
    nodes = fleet(world, gpu, "aab")
    reservation = world.reserve(gpu, 2, hours=hours, same_fabric=True)

    fail(world, nodes["a0"], "down")
    assert (world.fresh(reservation).at_risk, reservation.reason) == (True, "NodeUnavailable")
    world.hold(gpu, 8, "on-b")
    waiting = world.order(gpu, 8, "waiting")
    world.node("a9", gpu, 8, labels={"net": "a"})
    world.run_pass()

    assert sorted(world.fresh(reservation).booked_nodes or held_nodes(reservation)) == ["a1", "a9"]
    assert [reason for reason in world.told(reservation) if "Risk" in reason] == [
        "AtRisk",
        "NoLongerAtRisk",
    ]
    assert world.fresh(waiting).phase == "Pending"


@pytest.mark.parametrize(("hours", "is_at_risk"), [((1, 2), False), ((0.05, 2), True)])
def test_a_reboot_alarms_only_when_the_start_is_near(world, gpu, hours, is_at_risk):
    nodes = fleet(world, gpu, "a")
    booking = world.reserve(gpu, 1, hours=hours)

    world.set_ready(nodes["a0"], False)
    world.run_pass()

    assert world.fresh(booking).at_risk == is_at_risk


def test_rather_than_miss_its_start_it_takes_another_fabric_whole(world, gpu):
    nodes = fleet(world, gpu, "aabbb")
    booking = world.reserve(gpu, 2, hours=(1, 2), same_fabric=True)
    fail(world, nodes["a0"], "down")
    assert world.fresh(booking).at_risk

    at(world, booking.starts_at)

    assert (held_nodes(booking), world.told(booking)[-4:-1]) == (
        ["b2", "b3"],
        ["Moved", "NoLongerAtRisk", "Started"],
    )


def test_a_running_one_is_at_risk_on_a_cordoned_node_and_not_billed_there_once_idle(world, gpu):
    nodes = fleet(world, gpu, "a")
    running = world.reserve(gpu, 1, hours=(0, 2))
    inside = start(world, gpu, "inside", 1)
    fail(world, nodes["a0"], "cordoned")
    assert (world.fresh(running).at_risk, len(usage.open_records())) == (True, 2)

    world.finish(inside)
    world.run_pass()
    assert (world.fresh(running).at_risk, usage.open_records()) == (True, [])

    world.see(nodes["a0"])
    world.run_pass()
    assert (world.fresh(running).at_risk, held_nodes(running)) == (False, ["a0"])


@pytest.mark.parametrize("hours", [(0, 2), (1, 2)])
@pytest.mark.parametrize(
    ("namespace", "cpu", "is_at_risk"),
    [("globex", "63", True), ("globex", "1", False), ("acme", "63", False)],
)
def test_only_anothers_pod_that_takes_most_of_its_cpu_fails_it(world, hours, namespace, cpu, is_at_risk):
    world.add_tenant("globex")
    gpu = world.gpu_class(cpu_per_gpu="8")
    world.node("n1", gpu, 8, cpu=64)
    reservation = world.reserve(gpu, 1, hours=hours)

    world.bind(pod("hog", {}, namespace, cpu=cpu), "n1")
    world.run_pass()

    assert world.fresh(reservation).at_risk == is_at_risk


def test_on_a_node_that_shrinks_the_younger_booking_gives_way(world, gpu):
    nodes = fleet(world, gpu, "a")
    older = world.reserve(gpu, 1, 4, hours=(0.05, 2))
    world.wait(1)
    younger = world.reserve(gpu, 1, 4, hours=(0.05, 2))

    world.advertise(nodes["a0"], gpu, 7)
    world.run_pass()

    assert [world.fresh(each).at_risk for each in (older, younger)] == [False, True]
