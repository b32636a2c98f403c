"""A hold that is released, expires or is cancelled while its workload still waits at the gate."""

from datetime import timedelta

import pytest

from gpus.inventory import classes
from gpus.models import UsageRecord
from tests.world import ACTOR, pod, vmi

pytestmark = pytest.mark.both_sources

QUEUE = {"name": "example.com/queue"}


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 2)
    return gpu


@pytest.mark.parametrize("how", ["released", "expired"])
def test_it_is_billed_until_then_and_its_pod_never_starts_on_it(world, gpu, how):
    end = world.clock.now + timedelta(seconds=60)
    hold = world.hold(gpu, expires_at=end if how == "expired" else None)
    job, _ = world.start(pod("job", hold, schedulingGates=[QUEUE]))

    world.clock.now = end
    if how == "released":
        world.release(hold)
    world.wait(30)
    job["spec"]["schedulingGates"].remove(QUEUE)
    world.see(job)

    assert (world.run_pass().pins, world.fresh(hold)) == ([], None)
    assert world.workload("job").reason == "DeviceUnavailable"
    assert max(UsageRecord.objects.values_list("ended_at", flat=True)) == end


@pytest.mark.parametrize("is_seen", [True, False])
def test_a_cancelled_order_is_never_placed(world, gpu, is_seen):
    busy, order = world.hold(gpu, 2, "busy"), world.order(gpu)
    (world.create if is_seen else world.admit)(pod("job", order))
    world.run_pass()

    world.release(order)
    world.release(busy)

    assert (world.run_pass().pins, world.fresh(order)) == ([], None)
    assert not UsageRecord.objects.filter(device="hold").exists()


def test_the_workloads_other_holds_are_idle_again_or_go_too(world, gpu):
    kept, *released = (world.order(gpu, name=name) for name in "abc")
    world.start(pod("job", {}, annotations={"gpuplane.io/devices": "a,b,c"}))

    for hold in released:
        world.release(hold)
    world.run_pass()

    assert [world.fresh(hold) for hold in released] == [None, None]
    assert (world.fresh(kept).phase, kept.attachment) == ("Bound", None)


def test_a_pod_that_is_pinned_keeps_it_since_the_scheduler_may_bind_that(world, gpu):
    hold = world.hold(gpu)
    world.create(pod("job", hold))
    world.run_pass()

    world.release(hold)
    world.run_pass()

    assert world.fresh(hold).phase == "Attached"


def test_a_restart_that_queues_for_it_does_not_get_it(world):
    gpu = world.gpu_class(mode="passthrough")
    world.node("n1", gpu, 1)
    hold = world.hold(gpu)
    first, launcher = world.start(vmi("guest", hold))
    world.remove(first)
    world.start(vmi("guest", hold))

    world.release(hold)
    world.remove(launcher)

    assert (world.run_pass().pins, world.fresh(hold)) == ([], None)
    assert world.workload("guest").reason == "DeviceUnavailable"


def test_deleting_a_class_cancels_an_order_for_which_a_pod_waits(world, gpu):
    world.hold(gpu, 2, "busy")
    order = world.order(gpu)
    world.start(pod("job", order))

    classes.delete(gpu, actor=ACTOR)
    world.run_pass()

    assert (world.fresh(order), world.workload("job").reason) == (None, "DeviceUnavailable")
