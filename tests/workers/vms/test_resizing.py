"""A stopped VM's GPUs through the real planner."""

from datetime import timedelta

import pytest

from core.errors import Conflict
from gpus.allocation import devices
from gpus.models import GPUDevice
from tests import factories
from tests.gpus.planner.usage import gpu_seconds, open_records
from tests.world import ACTOR, vmi
from workers.models import VM
from workers.vms import hold_changes, orders


@pytest.fixture
def l40s(world):
    return world.gpu_class(mode="passthrough")


def stopped_vm(world, gpu_class, count, **fields):
    key = factories.SSHKeyFactory(tenant=world.tenant)
    image, namespace = factories.VMImageFactory(), world.tenant.namespaces.get()
    size = {"gpu_class": gpu_class, "count": count}
    vm = orders.create(
        namespace, name="desk", image=image, ssh_keys=[key.name], actor=ACTOR, **size, **fields
    )
    VM.objects.update(should_run=False, phase="Stopped")
    settle(world, vm)
    return vm


def settle(world, vm):
    for _ in range(2):
        world.run_pass()
        hold_changes.follow(world.fresh(vm))


def resize(world, vm, **values):
    orders.update(vm, values, actor=ACTOR)
    settle(world, vm)


def held():
    holds = GPUDevice.objects.filter(for_vm="acme/desk").order_by("created_at", "pk")
    return [(hold.gpu_class.name, hold.count, hold.node) for hold in holds]


def test_it_shrinks_in_a_full_cluster_and_the_next_in_line_gets_the_rest(world, l40s):
    world.node("n1", l40s, 4)
    vm = stopped_vm(world, l40s, 4)
    theirs = world.order(l40s, 3, tenant=world.add_tenant("globex"))
    world.wait(100)

    resize(world, vm, count=1)
    world.wait(10)

    assert (held(), world.fresh(theirs).phase) == ([("l40s", 1, "n1")], "Bound")
    assert gpu_seconds(world.clock.now, tenant_id=vm.tenant_id) == pytest.approx(4 * 100 + 10, abs=0.1)


def test_it_grows_to_its_whole_node_and_its_whole_quota(world, l40s):
    world.node("n1", l40s, 8)
    world.quota(8)
    vm = stopped_vm(world, l40s, 4)
    world.wait(100)

    resize(world, vm, count=8)
    world.wait(10)

    assert held() == [("l40s", 8, "n1")]
    assert gpu_seconds(world.clock.now) == 4 * 100 + 8 * 10
    with pytest.raises(Conflict, match="quota"):
        orders.update(vm, {"count": 9}, actor=ACTOR)


def test_it_keeps_what_it_has_until_one_node_has_room_for_all(world, l40s):
    world.node("n1", l40s, 2)
    vm = stopped_vm(world, l40s, 2)
    world.node("n2", l40s, 4)
    theirs = world.hold(l40s, 1, tenant=world.add_tenant("globex"))

    resize(world, vm, count=4)
    assert held() == [("l40s", 2, "n1"), ("l40s", 2, "")]

    world.release(theirs)
    settle(world, vm)
    assert held() == [("l40s", 4, "n2")]


def test_growing_takes_no_room_that_is_kept_for_an_older_order(world, l40s, settings):
    world.node("n1", l40s, 1)
    vm = stopped_vm(world, l40s, 1)
    world.node("n2", l40s, 4)
    globex = world.add_tenant("globex")
    world.start(vmi("busy", "l40s=1", "globex"))
    large = world.order(l40s, 4, "large", globex)
    world.run_pass()
    world.wait(settings.GPUPLANE_PATIENCE_SECONDS + 1)
    world.run_pass()
    assert world.fresh(large).reason == "MakingRoom"

    resize(world, vm, count=2)

    assert held() == [("l40s", 1, "n1"), ("l40s", 1, "")]


def test_its_old_class_goes_only_once_it_has_the_new(world, l40s):
    world.node("n1", l40s, 2)
    vm, h100 = stopped_vm(world, l40s, 2), world.gpu_class("h100", "passthrough")

    resize(world, vm, gpu_class=h100, count=1)
    assert held() == [("l40s", 2, "n1"), ("h100", 1, "")]

    world.node("n2", h100, 1)
    settle(world, vm)
    assert held() == [("h100", 1, "n2")]


@pytest.mark.parametrize("how", ["resizing back", "releasing the order"])
def test_a_resize_that_waits_can_be_taken_back(how, world, l40s):
    world.node("n1", l40s, 2)
    vm = stopped_vm(world, l40s, 2)
    resize(world, vm, count=4)

    if how == "resizing back":
        orders.update(vm, {"count": 2}, actor=ACTOR)
    else:
        world.release(GPUDevice.objects.get(phase="Pending"))
    settle(world, vm)

    assert (held(), vm.count, vm.cores, vm.keep_gpus) == ([("l40s", 2, "n1")], 2, 8, True)


def test_a_guest_that_starts_during_a_resize_gets_all_its_gpus_on_one_node(world, l40s):
    world.node("n1", l40s, 2)
    vm = stopped_vm(world, l40s, 2)
    resize(world, vm, count=3)
    _, launcher = world.start(vmi("desk", "l40s=3"))
    assert "nodeName" not in launcher["spec"]

    world.node("n2", l40s, 4)
    world.settle()

    assert (launcher["spec"]["nodeName"], held()) == ("n2", [("l40s", 2, "n2"), ("l40s", 1, "n2")])


def test_a_hold_that_is_released_by_hand_is_not_ordered_again(world, l40s):
    world.node("n1", l40s, 2)
    vm = stopped_vm(world, l40s, 2)

    world.release(GPUDevice.objects.get())
    settle(world, vm)

    assert (held(), vm.keep_gpus, world.told(vm)[-1]) == ([], False, "HoldReleased")


def test_a_running_vm_comes_to_keep_the_gpus_that_it_runs_on(world, l40s):
    world.node("n1", l40s, 2)
    vm = stopped_vm(world, l40s, 2, keep_gpus=False)
    guest, launcher = world.start(vmi("desk", "l40s=2"))

    resize(world, vm, keep_gpus=True)
    world.remove(launcher, guest)
    settle(world, vm)

    assert (held(), GPUDevice.objects.count()) == ([("l40s", 2, "n1")], 1)


def test_turning_keeping_off_and_on_again_under_a_running_vm_holds_the_same_gpus(world, l40s):
    world.node("n1", l40s, 4)
    world.quota(2)
    vm = stopped_vm(world, l40s, 2)
    guest, launcher = world.start(vmi("desk", "l40s=2"))

    resize(world, vm, keep_gpus=False)
    resize(world, vm, keep_gpus=True)
    assert len(open_records()) == 1
    world.remove(launcher, guest)
    settle(world, vm)

    assert held() == [("l40s", 2, "n1")]


def test_a_vm_whose_gpus_are_held_by_hand_says_that_it_keeps_them(world, l40s):
    world.node("n1", l40s, 2)
    vm = stopped_vm(world, l40s, 2, keep_gpus=False)
    VM.objects.update(uids={"VirtualMachine": "written"})
    world.start(vmi("desk", "l40s=2"))

    devices.hold(*world.on_demand(), actor=ACTOR)
    settle(world, vm)

    assert (vm.keep_gpus, held()) == (True, [("l40s", 2, "n1")])


@pytest.mark.parametrize(("on_expiry", "should_run"), [("stop", False), ("wait", True)])
def test_an_expiry_stops_the_vm_only_if_it_says_so(on_expiry, should_run, world, l40s):
    world.node("n1", l40s, 2)
    vm = stopped_vm(world, l40s, 2)
    orders.start(vm, actor=ACTOR)
    expiry = {"expires_at": world.clock.now + timedelta(hours=1), "on_expiry": on_expiry}
    devices.update(GPUDevice.objects.get(), expiry, actor=ACTOR)
    settle(world, vm)

    world.wait(3601)
    settle(world, vm)

    assert (world.fresh(vm).should_run, vm.keep_gpus, held()) == (should_run, False, [])
