import pytest

from clusters.objects import names
from controlplane.sandbox import manifests
from gpus.allocation import devices
from gpus.models import ForcedRelease, UsageRecord
from tests.world import ACTOR, owned, pod, vmi

pytestmark = pytest.mark.both_sources


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 4)
    return gpu


def test_a_running_pod_with_no_device_is_adopted_where_it_is_even_over_quota(world, gpu):
    world.quota(0)
    world.bind(pod("old", {gpu: 2}), "n1")
    world.run_pass()

    (device,) = world.on_demand()
    assert (device.tenant, device.count, device.phase, device.node) == (world.tenant, 2, "Attached", "n1")


def test_pods_in_exempt_and_ownerless_namespaces_only_use_up_capacity(world, gpu):
    for namespace in ("kube-system", "nobodys"):
        world.bind(pod("old", {gpu: 1}, namespace=namespace), "n1")

    status = world.status(gpu)

    assert (status.used_by_others, status.free, world.on_demand()) == (2, 2, [])


def test_a_pod_that_started_during_an_outage_is_billed_from_when_it_was_bound(world, gpu):
    world.run_pass()
    world.wait(100)
    bound_at = world.clock.now.replace(microsecond=0)
    world.bind(pod("meanwhile", {gpu: 1}), "n1")
    world.wait(500)
    world.run_pass()

    assert UsageRecord.objects.get().started_at == bound_at


def test_a_pod_from_before_its_namespace_had_a_tenant_is_not_billed_for_that_time(world, gpu):
    world.bind(pod("old", {gpu: 1}, namespace="late"), "n1")
    world.wait(9000)
    world.run_pass()
    world.add_tenant("late")
    world.run_pass()

    assert UsageRecord.objects.get().started_at == world.clock.now


def test_a_pod_that_outlives_a_release_by_force_is_billed_on_from_that_moment(world, gpu):
    world.start(pod("job", {gpu: 1}))
    world.wait(20)
    devices.release(world.on_demand()[0], actor=ACTOR, force=True)
    world.wait(20)
    world.run_pass()

    before, after = UsageRecord.objects.order_by("pk")
    assert (after.started_at, after.ended_at) == (before.ended_at, None)


def test_a_release_by_force_takes_nothing_off_the_bill_of_another_pod_that_awaits_adoption(world, gpu):
    world.start(pod("job", {gpu: 1}))
    world.wait(100)
    bound_at = world.clock.now.replace(microsecond=0)
    world.bind(pod("meanwhile", {gpu: 1}), "n1")
    world.wait(3600)
    devices.release(world.on_demand()[0], actor=ACTOR, force=True)
    world.run_pass()

    assert UsageRecord.objects.get(workload="Pod/acme/meanwhile").started_at == bound_at
    assert not ForcedRelease.objects.exists()


def test_an_adopted_pod_uses_the_hold_it_names_so_its_tenant_does_not_pay_twice(world, gpu):
    hold = world.hold(gpu)
    world.node("n2", gpu, 1)
    world.bind(pod("meanwhile", {gpu: 1}, annotations={names.DEVICES: hold.name}), "n2")
    world.run_pass()

    assert (world.fresh(hold).phase, hold.node, world.on_demand()) == ("Attached", "n2", [])


def test_a_running_vm_is_adopted_by_its_vmi_once_that_shows(world):
    gpu = world.gpu_class(mode="passthrough")
    world.node("n1", gpu, 1)
    launcher = manifests.pod("launcher", "acme", {gpu.resource_name: 1}, labels=dict([names.LAUNCHER_LABEL]))
    world.bind(owned(launcher, names.VMI, "guest", "vmi-uid"), "n1")
    world.run_pass()
    assert world.on_demand() == []

    guest = vmi("guest", {gpu: 1})
    guest["metadata"]["uid"] = "vmi-uid"
    world.see(guest)
    world.run_pass()

    assert world.on_demand()[0].attachment.uid == "vmi-uid"


def test_an_unadmitted_vmi_is_not_given_a_hold_that_is_kept_for_another_vm(world):
    gpu = world.gpu_class(mode="passthrough")
    world.node("n1", gpu, 1)
    hold = world.hold(gpu, for_vm="acme/other")
    world.node("n2", gpu, 1)
    guest = world.see(vmi("guest", {gpu: 1}, annotations={names.DEVICES: hold.name}))
    launcher = manifests.pod("launcher", "acme", {gpu.resource_name: 1}, labels=dict([names.LAUNCHER_LABEL]))
    world.bind(owned(launcher, names.VMI, "guest", guest["metadata"]["uid"]), "n2")
    world.run_pass()

    assert (world.fresh(hold).phase, hold.node) == ("Bound", "n1")
    assert [device.node for device in world.on_demand()] == ["n2"]
