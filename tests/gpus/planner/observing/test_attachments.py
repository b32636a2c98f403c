from datetime import timedelta

import pytest

from clusters.objects import facts, names
from core.errors import Refusal
from gpus.allocation import devices
from gpus.inventory import classes
from gpus.models import Attachment, UsageRecord
from tests.world import ACTOR, PassFailed, Refused, owned, pod, vmi

pytestmark = pytest.mark.both_sources

GRACE = 120


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class(mode="passthrough")
    world.node("n1", gpu, 2)
    return gpu


def is_billed(device):
    return UsageRecord.objects.filter(device_id=device.pk, ended_at=None).exists()


@pytest.mark.parametrize("end", ["Succeeded", "Failed", "removed"])
def test_a_device_is_attached_while_its_vmi_is_live_and_bound_on_the_same_node_after(world, gpu, end):
    hold = world.hold(gpu)
    guest, launcher = world.start(vmi("guest", hold))
    assert (world.fresh(hold).phase, hold.attachment.uid) == ("Attached", guest["metadata"]["uid"])

    world.remove(guest, launcher) if end == "removed" else world.finish(guest, launcher, phase=end)
    world.run_pass()

    assert (world.fresh(hold).phase, hold.node, hold.attachment) == ("Bound", "n1", None)


def test_a_vmi_has_not_ended_while_it_is_only_being_deleted_or_its_launcher_lives(world, gpu):
    hold = world.hold(gpu)
    guest, launcher = world.start(vmi("guest", hold))

    guest["metadata"]["deletionTimestamp"] = world.clock.stamp
    world.see(guest)
    world.run_pass()
    assert (world.fresh(hold).phase, world.workload("guest").phase) == ("Attached", "Stopping")

    world.remove(guest)
    world.run_pass()
    assert world.fresh(hold).phase == "Attached"

    world.remove(launcher)
    world.run_pass()
    assert world.fresh(hold).phase == "Bound"


def test_an_attachment_whose_vmi_never_appears_survives_the_grace_and_is_cleared_after_it(world, gpu):
    hold = world.hold(gpu)
    world.admit(vmi("never", hold, annotations={names.GPUS: "l40s=1"}))

    world.wait(GRACE - 1)
    world.run_pass()
    assert (world.fresh(hold).phase, hold.attachment.name) == ("Bound", "never")
    assert [device.phase for device in world.on_demand()] == ["Pending"]

    world.wait(2)
    world.run_pass()
    assert (world.fresh(hold).attachment, world.on_demand()) == (None, [])


def test_the_on_demand_device_of_a_vmi_that_never_appears_is_deleted_even_if_it_was_placed(world, gpu):
    world.admit(vmi("never", "l40s=1"))
    (device,) = world.on_demand()
    type(device).objects.update(phase="Bound", node="n1")
    world.restart()
    assert world.status(gpu).free == 1

    world.wait(GRACE + 1)

    assert (world.status(gpu).free, world.on_demand()) == (2, [])


def test_an_on_demand_device_belongs_to_its_vmis_uid_and_a_successor_does_not_inherit_it(world, gpu):
    guest, launcher = world.start(vmi("guest", "l40s=1"))
    (first,) = world.on_demand()
    assert first.attachment.uid == guest["metadata"]["uid"]

    # The same name and even the same stamp, as after a backup is restored.
    successor = guest | {"metadata": {k: v for k, v in guest["metadata"].items() if k != "uid"}}
    world.remove(guest, launcher)
    world.launcher(world.see(successor))
    world.settle()

    (second,) = world.on_demand()
    assert second.pk != first.pk
    assert second.attachment.uid == successor["metadata"]["uid"]
    assert (is_billed(first), is_billed(second)) == (False, True)


def test_a_released_device_stays_and_is_billed_while_a_vmi_uses_it_and_goes_when_that_ends(world, gpu):
    hold = world.hold(gpu)
    running = world.start(vmi("guest", hold))

    world.release(hold)
    world.wait(10 * GRACE)
    world.run_pass()
    assert (world.fresh(hold).phase, is_billed(hold)) == ("Attached", True)
    with pytest.raises(Refused, match="is released"):
        world.admit(vmi("other", hold))

    world.remove(*running)
    world.run_pass()
    assert (world.fresh(hold), is_billed(hold)) == (None, False)


def test_a_device_released_just_after_admission_waits_out_the_grace(world, gpu):
    hold = world.hold(gpu)
    world.admit(vmi("slow", hold))
    world.release(hold)

    world.wait(GRACE - 1)
    assert (world.status(gpu).free, is_billed(hold)) == (1, True)

    world.wait(2)
    assert (world.status(gpu).free, world.fresh(hold), is_billed(hold)) == (2, None, False)


def test_an_expired_device_is_released_but_never_from_under_its_workload(world, gpu):
    expiry = world.clock.now + timedelta(hours=1)
    idle, busy = (world.hold(gpu, name=name, expires_at=expiry) for name in ("idle", "busy"))
    running = world.start(vmi("guest", busy))

    world.wait(7200)
    world.run_pass()
    assert (world.fresh(idle), world.fresh(busy).released_at) == (None, expiry)
    assert UsageRecord.objects.get(device="idle").ended_at == expiry

    world.remove(*running)
    world.run_pass()
    assert world.fresh(busy) is None


def test_a_deleted_class_stays_while_a_device_holds_or_is_owed_its_gpus_and_goes_with_the_last(
    world, gpu, monkeypatch
):
    hold, waiting = world.hold(gpu, 2), world.order(gpu, name="waiting")
    classes.delete(gpu, actor=ACTOR)
    world.run_pass()
    assert (world.fresh(waiting), world.fresh(hold).phase) == (None, "Bound")
    with pytest.raises(Refusal, match="being withdrawn"):
        world.order(gpu, name="late")

    world.remove(next(iter(world.objects.values())))
    world.run_pass()
    assert (world.fresh(hold).phase, world.fresh(gpu)) == ("Lost", gpu)

    with monkeypatch.context() as broken:
        broken.setattr(devices.events, "record", lambda *args, **fields: 1 / 0)
        with pytest.raises(ZeroDivisionError), devices.transaction.atomic():
            world.release(hold)
    world.run_pass()
    assert (world.fresh(hold), world.fresh(gpu)) == (hold, gpu)

    world.release(hold)
    world.run_pass()
    assert world.fresh(gpu) is None


def test_in_observe_mode_no_order_is_placed_usage_goes_on_and_deletions_finish(world, gpu):
    hold = world.hold(gpu)
    running = world.start(vmi("guest", hold))
    type(world.cluster).objects.update(mode="observe")

    order = world.order(gpu, name="new")
    world.run_pass()
    assert (world.fresh(order).phase, order.reason) == ("Pending", "NotEnforced")

    world.release(hold)
    classes.delete(gpu, actor=ACTOR)
    world.wait(3600)
    world.run_pass()
    assert (world.fresh(order), is_billed(hold), world.fresh(gpu)) == (None, True, gpu)

    world.remove(*running)
    world.run_pass()
    assert (world.fresh(hold), world.fresh(gpu)) == (None, None)
    assert UsageRecord.objects.exclude(workload="").get().ended_at == world.clock.now


def test_when_kubevirts_kinds_vanish_the_pass_fails_naming_the_device_and_detaches_nothing(world, gpu):
    hold = world.hold(gpu, name="trainer-gpu")
    world.start(vmi("guest", hold))
    world.serve(facts.Vmi, served=False)
    world.wait(10 * GRACE)

    with pytest.raises(PassFailed, match="trainer-gpu"):
        world.run_pass()

    assert world.fresh(hold).phase == "Attached"


def test_a_hoster_can_force_out_a_device_whose_workload_can_no_longer_be_seen(world, gpu):
    hold = world.hold(gpu)
    world.start(vmi("guest", hold, annotations={names.GPUS: "l40s=1"}))
    world.serve(facts.Vmi, served=False)

    devices.release(hold, actor=ACTOR, force=True)

    assert world.status(gpu).used_by_others == 2
    assert not Attachment.objects.exists()
    assert not UsageRecord.objects.filter(ended_at=None).exists()


@pytest.mark.parametrize("is_there", [True, False])
def test_absence_from_a_listing_ends_nothing_unless_a_read_confirms_it(world, is_there):
    gpu = world.gpu_class()
    world.node("n1", gpu, 1)
    job, _ = world.start(pod("job", {gpu: 1}))
    last_sighting = world.clock.now
    del world.objects[job["metadata"]["uid"]]
    world.wait(600)
    world.serve(facts.Pod)
    if is_there:
        world.objects[job["metadata"]["uid"]] = job

    world.run_pass()

    record = UsageRecord.objects.get()
    expected = (1, None, False) if is_there else (0, last_sighting, True)
    assert (len(world.on_demand()), record.ended_at, record.estimated) == expected


def test_a_temporary_pod_and_the_real_launcher_get_the_same_devices_and_one_bill(world, gpu):
    world.node("n2", gpu, 2)
    guest, temporary = world.start(vmi("guest", "l40s=2"))
    launcher = world.launcher(guest)
    world.settle()
    assert "nodeName" not in launcher["spec"]

    world.wait(30)
    world.remove(temporary)
    world.settle()

    assert launcher["spec"]["nodeName"] == temporary["spec"]["nodeName"]
    assert UsageRecord.objects.get().ended_at is None


def test_a_waiting_pod_edited_to_look_like_another_tenants_launcher_gets_nothing(world, gpu):
    containers = world.gpu_class("plain")
    world.node("n2", containers, 1)
    world.quota(0, tenant=world.add_tenant("rival"))
    guest = world.create(vmi("guest", world.hold(gpu)))
    thief = world.admit(owned(pod("thief", {containers: 1}, namespace="rival"), "Job"))
    thief["metadata"]["labels"] = dict([names.LAUNCHER_LABEL])
    thief["metadata"]["annotations"] = guest["metadata"]["annotations"]
    world.see(owned(thief, names.VMI, "guest", guest["metadata"]["uid"]))

    plan = world.run_pass()

    assert (plan.pins, plan.ungate) == ([], [])


def test_a_gated_pod_whose_attachment_was_cleared_is_judged_afresh(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 1)
    slow = world.admit(pod("slow", {gpu: 1}))
    world.wait(GRACE + 1)
    world.run_pass()

    world.see(slow)
    world.settle()

    assert slow["spec"]["nodeName"] == "n1"


def test_a_restart_that_queues_for_a_hold_is_told_when_the_hold_is_forced_out(world, gpu):
    hold = world.hold(gpu)
    first, _ = world.start(vmi("guest", hold))
    world.remove(first)
    world.start(vmi("guest", hold))
    assert world.workload("guest").reason == "PreviousWorkloadEnding"

    devices.release(world.fresh(hold), actor=ACTOR, force=True)
    world.settle()

    assert (world.workload("guest").phase, world.workload("guest").reason) == ("Waiting", "DeviceUnavailable")
