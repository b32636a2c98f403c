"""GPUs that a workload keeps without ever starting come back."""

import pytest

from clusters.kube import Unreachable
from gpus.models import UsageRecord
from tenants.models import Event
from tests.world import PassFailed, owned, pod, vmi

pytestmark = pytest.mark.both_sources


def after(world, seconds):
    world.run_pass()
    world.wait(seconds)
    return world.run_pass()


@pytest.mark.parametrize("has_finalizer", [False, True])
def test_a_pod_that_is_never_bound_is_deleted_and_only_then_are_its_gpus_free(world, has_finalizer):
    gpu = world.gpu_class()
    world.node("n1", gpu, 1)
    stuck = world.create(pod("stuck", {gpu: 1}, schedulerName="missing"))
    world.run_pass()
    world.see(world.api.with_its_pin(stuck))
    order = world.order(gpu, tenant=world.add_tenant("globex"))

    assert after(world, 599).delete == []
    assert [deleted.name for deleted in after(world, 1).delete] == ["stuck"]
    assert (world.workload("stuck").reason, world.workload("stuck").announced) == ("TakenBack", True)
    assert world.fresh(order).phase == "Pending"

    stuck["metadata"]["deletionTimestamp"] = world.clock.stamp
    world.see(stuck, gone=not has_finalizer)
    world.run_pass()
    assert world.fresh(order).phase == "Bound"
    assert not UsageRecord.objects.filter(tenant_name="acme").exists()


def test_one_event_says_why_and_the_owners_other_pods_go_behind_those_who_wait(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 1)
    world.add_tenant("globex")
    for name in "abc":
        world.create(owned(pod(name, {gpu: 1}, schedulerName="missing"), "ReplicaSet"))
        world.run_pass()
    (uid,) = world.api.pins
    stuck = world.see(world.api.with_its_pin(world.objects[uid]))
    neighbour = world.create(pod("neighbour", {gpu: 1}, namespace="globex"))

    after(world, 600)
    after(world, 1)
    world.remove(stuck)
    world.settle()

    event = Event.objects.get(reason="TakenBack")
    assert (event.tenant, event.detail) == (world.tenant, "On n1.")
    assert "for 600 s and no scheduler bound its pod, so they are taken back" in event.message
    assert neighbour["spec"]["nodeName"] == "n1"
    assert [world.workload(name).reason for name in "bc"] == ["NoCapacity"] * 2


@pytest.mark.parametrize("launcher", ["none", "blocked"])
def test_a_vmi_without_a_pod_that_can_start_loses_them_and_asks_again_when_it_has_one(world, launcher):
    gpu = world.gpu_class(mode="passthrough")
    world.node("n1", gpu, 1)
    guest = world.create(vmi("guest", {gpu: 1}, claims=["missing"]))
    world.run_pass()
    blocked = [world.launcher(guest)] if launcher == "blocked" else []
    order = world.order(gpu, tenant=world.add_tenant("globex"))

    after(world, 600)
    assert world.fresh(order).phase == "Bound"
    assert Event.objects.filter(message__contains="its GPUs were taken back").count() == 1
    world.restart()
    world.run_pass()
    assert world.workload("guest").reason == ("VolumeNotReady" if blocked else "TakenBack")

    world.remove(*blocked)
    world.release(order)
    guest["spec"]["volumes"] = []
    world.launcher(world.see(guest))
    world.settle()
    assert (world.workload("guest").reason, world.on_demand()[0].phase) == ("", "Attached")


@pytest.mark.parametrize("is_parked", [True, False])
def test_a_vmi_whose_launcher_fits_no_node_gives_them_back_at_once(world, is_parked):
    gpu = world.gpu_class(mode="passthrough")
    world.node("n1", gpu, 1)
    guest = world.create(vmi("guest", {gpu: 1}))
    world.run_pass()
    order = world.order(gpu, tenant=world.add_tenant("globex"))
    if is_parked:
        world.run_pass()
    launcher = world.launcher(guest)
    launcher["spec"]["containers"][0]["resources"]["requests"]["memory"] = "900Gi"
    world.see(launcher)

    world.run_pass()

    (device,) = world.on_demand()
    assert (device.phase, device.node, device.reason) == ("Pending", "", "NeverFits")
    assert (world.fresh(order).phase, world.workload("guest").reason) == ("Bound", "NeverFits")

    world.node("big", gpu, 1, memory="1Ti")
    world.settle()
    assert (launcher["spec"]["nodeName"], world.fresh(device).phase) == ("big", "Attached")


def test_a_pod_on_a_hold_is_left_alone_since_the_hold_is_paid_for(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 1)
    world.create(pod("stuck", world.hold(gpu), schedulerName="missing"))

    assert after(world, 6000).delete == []
    assert world.workload("stuck").reason == "NotStarted"


def test_time_in_which_gpuplane_could_not_open_the_gate_does_not_count(world, monkeypatch):
    gpu = world.gpu_class()
    world.node("n1", gpu, 1)
    world.run_pass()
    world.create(pod("job", {gpu: 1}))
    with monkeypatch.context() as patch, pytest.raises(PassFailed, match="No answer"):
        patch.setattr(world.api, "patch", no_answer)
        world.run_pass()

    world.wait(6000)
    plan = world.run_pass()

    assert (plan.delete, [pinned.name for pinned, _ in plan.pins]) == ([], ["job"])


def no_answer(*_):
    raise Unreachable("No answer")
