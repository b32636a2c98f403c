import copy

import pytest

from clusters.objects import names
from controlplane.sandbox import manifests
from core.errors import Refusal
from gpus.admission import starts, wsgi
from gpus.allocation import devices, quotas
from gpus.inventory import classes
from gpus.models import UsageRecord
from tenants import tenancy
from tests.world import ACTOR, Refused, pod, vm, vmi


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class(mode="passthrough")
    world.node("n1", gpu, 8)
    return gpu


def used(world, quota):
    world.run_pass()
    return quotas.standings([quota])[0].used


def edited(world, stored, ask):
    new = copy.deepcopy(stored) | {"spec": vm("unused", ask)["spec"]}
    return world.admit(new, old=stored)


def test_class_entries_and_held_devices_become_one_gpus_entry_for_each_unit(world, gpu):
    usb = {"hostDevices": [{"name": "gpu0", "deviceName": "example.com/usb"}]}
    guest = vmi("guest", world.hold(gpu, 2), annotations={names.GPUS: "l40s=1"}, devices=usb)

    entries = world.admit(guest)["spec"]["domain"]["devices"]["gpus"]

    assert entries == [{"name": f"gpu{number}", "deviceName": gpu.resource_name} for number in (1, 2, 3)]


def test_gpus_named_through_host_devices_and_resources_are_counted_too(world, gpu):
    guest = vmi("guest", {gpu: 1}, devices={"hostDevices": [{"name": "h", "deviceName": gpu.resource_name}]})
    guest["spec"]["domain"]["resources"]["limits"] = {gpu.resource_name: "2"}

    world.admit(guest)

    assert [device.count for device in world.on_demand()] == [4]


def test_a_vmi_is_refused_a_class_that_it_cannot_have(world, gpu):
    world.gpu_class("later", mode="passthrough", resource_name=gpu.resource_name)
    world.gpu_class("plain")
    world.gpu_class("unlisted", mode="passthrough")
    slices = [world.gpu_class(name, mode="vgpu") for name in ("small", "large")]
    withdrawn = world.gpu_class("withdrawn", mode="passthrough")
    world.node("n2", withdrawn, 1)
    world.hold(withdrawn)
    classes.delete(withdrawn, actor=ACTOR)
    world.see(manifests.kubevirt([each.resource_name for each in (gpu, withdrawn, *slices)]))

    for ask, words in {
        "nope=1": "no class 'nope'",
        "later=1": "l40s has example.com/l40s",
        "plain=1": "for pods only",
        "unlisted=1": "permittedHostDevices",
        "withdrawn=1": "being withdrawn",
        "small=2": "at most 1 small GPU",
        "small=1,large=1": "one vGPU class",
        "small=1": "no vGPU entitlement",
    }.items():
        for build in (vmi, vm):
            with pytest.raises(Refused, match=words):
                world.admit(build("guest", ask))


def test_a_vgpu_needs_the_entitlement_of_the_tenant_and_of_its_ancestors(world):
    gpu = world.gpu_class(mode="vgpu")
    child = world.add_tenant("child", parent=world.tenant, vgpu_entitled=True)
    with pytest.raises(Refusal, match="entitlement"):
        world.order(gpu, tenant=child)

    tenancy.update_tenant(world.tenant, {"vgpu_entitled": True}, actor=ACTOR)
    assert world.order(gpu, tenant=child).phase == "Pending"


def test_a_migration_target_pod_is_refused_with_a_reason(world, gpu):
    guest, _ = world.start(vmi("guest", "l40s=1"))
    with pytest.raises(Refused, match="can't live-migrate"):
        world.launcher(guest, labels={names.MIGRATION_LABEL: "uid"})


def test_a_stopped_vm_keeps_its_gpus_in_the_quota_and_a_running_one_is_not_counted_twice(world, gpu):
    quota = world.quota(2)
    stored = world.create(vm("guest", "l40s=2"))
    assert (used(world, quota), world.workload("guest").phase) == (2, "Stopped")
    with pytest.raises(Refused, match="all classes is 2 GPUs: 2 used, and 1 more of l40s asked for"):
        world.admit(vm("other", "l40s=1"))

    running = world.start(vmi("guest", "l40s=2"))
    assert (used(world, quota), world.workload("guest").phase) == (2, "Running")

    world.remove(*running, stored)
    assert (used(world, quota), world.workload("guest")) == (0, None)


def test_a_vm_write_that_a_later_step_rejects_leaves_no_claim_after_the_grace(world, gpu):
    quota = world.quota(8)
    world.admit(vm("rejected", "l40s=2"))
    edited(world, world.create(vm("grown", "l40s=1")), "l40s=4")

    world.wait(119)
    assert used(world, quota) == 6
    world.wait(2)
    assert used(world, quota) == 1


def test_editing_a_running_vm_down_frees_nothing_that_it_still_uses(world, gpu):
    quota = world.quota(4)
    stored = world.create(vm("guest", "l40s=4"))
    running = world.start(vmi("guest", "l40s=4"))

    world.see(edited(world, stored, "l40s=1"))
    assert used(world, quota) == 4

    world.remove(*running)
    assert used(world, quota) == 1


def test_an_edit_that_leaves_the_gpus_alone_and_a_restart_go_through_over_quota(world, gpu):
    stored = world.create(vm("guest", "l40s=2"))
    world.quota(0)

    world.admit(copy.deepcopy(stored), old=stored)
    _, launcher = world.start(vmi("guest", "l40s=2"))

    assert launcher["spec"]["nodeName"] == "n1"


def test_a_hold_for_a_vm_serves_its_unchanged_manifest_and_counts_once(world, gpu):
    quota = world.quota(2)
    world.create(vm("guest", {gpu: 2}))
    hold = world.hold(gpu, 2, for_vm="acme/guest")
    assert (used(world, quota), world.workload("guest").devices) == (2, ["hold"])

    world.start(vmi("guest", {gpu: 2}))

    assert (world.fresh(hold).phase, world.on_demand(), used(world, quota)) == ("Attached", [], 2)
    with pytest.raises(Refused, match="held for the VM acme/guest"):
        world.admit(vmi("other", hold))


def test_a_vm_that_asks_for_more_than_its_hold_gets_the_rest_on_demand(world, gpu):
    world.hold(gpu, for_vm="acme/guest")
    world.start(vmi("guest", {gpu: 3}))
    assert [device.count for device in world.on_demand()] == [2]


def test_holding_a_running_vms_device_stops_nothing_and_keeps_it_after_the_vm_stops(world, gpu):
    quota = world.quota(2)
    world.create(vm("guest", {gpu: 2}))
    running = world.start(vmi("guest", {gpu: 2}))
    (device,) = world.on_demand()

    devices.hold_all([device], actor=ACTOR)
    assert (used(world, quota), world.fresh(device).phase) == (2, "Attached")
    before, since = UsageRecord.objects.order_by("pk")
    assert (before.kind, before.ended_at, since.kind) == ("on_demand", since.started_at, "held")

    world.remove(*running)
    assert (used(world, quota), world.fresh(device).phase, device.for_vm) == (2, "Bound", "acme/guest")


def test_a_pods_device_cannot_be_held_for_a_vm(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 1)
    world.start(pod("job", {gpu: 1}))
    with pytest.raises(Refusal, match="not in use by a running VM"):
        devices.hold(world.on_demand()[0], actor=ACTOR)


def test_a_restart_is_admitted_when_a_pass_first_sees_the_last_start_in_the_middle_of_the_review(
    world, gpu, monkeypatch
):
    hold, look = world.hold(gpu), starts._predecessors
    world.create(vmi("guest", hold))

    def look_then_lose_the_race(*args, **options):
        found = look(*args, **options)
        world.run_pass()
        return found

    monkeypatch.setattr(starts, "_predecessors", look_then_lose_the_race)
    monkeypatch.setattr(starts, "_live", lambda *_: None)

    successor = world.admit(vmi("guest", hold))

    assert str(world.fresh(hold).next_attachment_id) == successor["metadata"]["annotations"][names.ATTACHMENT]


def test_creating_a_vm_that_exists_leaves_its_claim_as_it_is(world, gpu):
    quota = world.quota(2)
    stored = world.create(vm("guest", "l40s=1"))
    world.run_pass()

    world.admit(vm("guest", "l40s=2"))
    assert used(world, quota) == 1

    world.remove(stored)
    assert used(world, quota) == 0


def test_a_vm_whose_start_would_be_refused_is_accepted_with_a_warning(world, gpu):
    def warnings(guest):
        request = {"uid": "review", "namespace": "acme", "object": guest, "dryRun": True}
        return " ".join(wsgi.respond(world.cluster, "vms", request)["warnings"])

    hold = world.hold(gpu, for_vm="acme/guest")

    assert "held for the VM acme/guest" in warnings(vm("other", hold))
    assert "Make them agree" in warnings(vm("other", {gpu: 2}, annotations={names.GPUS: "l40s=1"}))
    assert warnings(vm("guest", hold)) == ""
