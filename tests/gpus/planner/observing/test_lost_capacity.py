import pytest

from gpus.models import UsageRecord
from tests.world import pod

pytestmark = pytest.mark.both_sources

GRACE = 300


@pytest.fixture
def gpu(world):
    return world.gpu_class()


def outlast_the_grace(world):
    world.run_pass()
    world.wait(GRACE + 1)
    world.run_pass()


def test_a_plugin_reporting_zero_for_less_than_the_grace_changes_nothing_across_a_restart(world, gpu):
    node = world.node("n1", gpu, 2)
    hold = world.hold(gpu, 2)
    world.node("spare", gpu, 2)
    for _ in range(2):
        world.advertise(node, gpu, 0)
        world.run_pass()
        world.restart()
        world.wait(GRACE - 1)
        world.run_pass()
        world.advertise(node, gpu, 2)
        world.run_pass()

    assert (world.fresh(hold).phase, hold.node) == ("Bound", "n1")
    assert UsageRecord.objects.get().ended_at is None


def test_a_restart_does_not_start_the_grace_again(world, gpu):
    node = world.node("n1", gpu, 2)
    hold = world.hold(gpu, 2)
    world.advertise(node, gpu, 0)
    world.run_pass()
    world.wait(GRACE - 1)
    world.restart()
    world.run_pass()

    world.wait(2)

    assert "LostCapacity" in [condition["type"] for condition in world.status(gpu).conditions]
    assert (world.fresh(hold).phase, hold.reason) == ("Lost", "GPUsMissing")
    assert UsageRecord.objects.get().ended_at is not None


def test_after_the_grace_idle_devices_go_newest_first_and_a_running_one_stays(world, gpu):
    node = world.node("n1", gpu, 3)
    old, new, busy = (world.hold(gpu, name=name) for name in ("old", "new", "busy"))
    world.start(pod("job", busy))

    world.advertise(node, gpu, 2)
    outlast_the_grace(world)
    assert [world.fresh(device).phase for device in (old, new, busy)] == ["Bound", "Lost", "Attached"]

    world.advertise(node, gpu, 0)
    outlast_the_grace(world)
    assert [world.fresh(device).phase for device in (old, new, busy)] == ["Lost", "Lost", "Attached"]


def test_a_lost_device_is_placed_ahead_of_older_orders(world, gpu):
    small = world.node("small", gpu, 1, labels={"pool": "a"})
    early = world.order(gpu, 2, name="early")
    world.run_pass()
    node = world.node("n1", gpu, 1)
    filler, hold = world.hold(gpu, name="filler"), world.hold(gpu)
    gone = node if hold.node == "n1" else small

    world.remove(gone)
    world.node("new", gpu, 2)
    world.run_pass()

    assert (world.fresh(hold).node, world.fresh(early).phase, world.fresh(filler).phase) == (
        "new",
        "Pending",
        "Bound",
    )


def test_one_dead_card_does_not_get_the_other_seven_sold(world, gpu):
    node = world.node("n1", gpu, 8)
    whole = world.hold(gpu, 8)
    world.advertise(node, gpu, 7)
    outlast_the_grace(world)
    rival = world.order(gpu, name="rival")

    status = world.status(gpu)
    assert (status.free, status.unavailable, world.fresh(rival).phase) == (0, 7, "Pending")

    world.advertise(node, gpu, 8)
    world.run_pass()
    assert (world.fresh(whole).phase, whole.node) == ("Bound", "n1")


def test_on_a_dead_node_a_running_device_is_lost_and_attached_again_if_the_node_returns(world, gpu):
    node = world.node("n1", gpu, 1)
    hold = world.hold(gpu)
    world.start(pod("job", hold))
    world.node("spare", gpu, 1)

    world.set_ready(node, False)
    outlast_the_grace(world)
    assert (world.fresh(hold).phase, hold.reason, hold.node) == ("Lost", "NodeNotReady", "n1")

    world.set_ready(node, True)
    world.run_pass()
    assert (world.fresh(hold).phase, hold.node) == ("Attached", "n1")


def test_a_deleted_node_needs_no_grace_and_its_device_moves_once_the_workload_ends(world, gpu):
    node = world.node("n1", gpu, 1)
    hold = world.hold(gpu)
    job, _ = world.start(pod("job", hold))
    world.node("spare", gpu, 1)

    world.remove(node)
    world.run_pass()
    assert (world.fresh(hold).phase, hold.reason) == ("Lost", "NodeDeleted")

    world.remove(job)
    world.run_pass()
    assert (world.fresh(hold).phase, hold.node) == ("Bound", "spare")


def test_a_cordon_neither_moves_nor_loses_a_device(world, gpu):
    node = world.node("n1", gpu, 1)
    hold = world.hold(gpu)
    world.node("spare", gpu, 1)

    node["spec"]["unschedulable"] = True
    world.see(node)
    outlast_the_grace(world)

    assert (world.fresh(hold).phase, hold.node) == ("Bound", "n1")


def test_a_node_that_stops_matching_the_class_gives_up_its_idle_devices(world):
    gpu = world.gpu_class(node_selector={"model": "l40s"})
    node = world.node("n1", gpu, 1, labels={"model": "l40s"})
    hold = world.hold(gpu)

    node["metadata"]["labels"]["model"] = "l4"
    world.see(node)
    outlast_the_grace(world)

    assert world.fresh(hold).phase == "Lost"
