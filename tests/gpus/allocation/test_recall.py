"""Taking GPUs back, through admission and the real pass."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from gpus.allocation import recall
from gpus.models import GPUDevice, StopOrder, UsageRecord
from tenants import tenancy
from tenants.models import Event
from tests import factories
from tests.gpus.planner.usage import gpu_seconds
from tests.world import ACTOR, SPOT, owned, pod, vmi
from workers.models import VM
from workers.pods import pools
from workers.vms import hold_changes, orders

WHY = "The money ran out."


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class(spot_price_per_gpu_hour=1, price_per_gpu_hour=2, reserved_price_per_gpu_hour=2)
    for number in range(3):
        world.node(f"n{number}", gpu, 8)
    return gpu


@pytest.fixture
def guest_gpu(world):
    gpu = world.gpu_class("a100", mode="passthrough")
    world.node("metal", gpu, 4)
    return gpu


def take_back(world, **options):
    return recall.take_back([world.tenant.pk], why=WHY, actor=ACTOR, **options)


def suspend(world):
    tenancy.suspend(world.tenant, actor=ACTOR)


def own_vm(world, gpu_class, **fields):
    key, image = factories.SSHKeyFactory(tenant=world.tenant), factories.VMImageFactory()
    size = {"gpu_class": gpu_class, "count": 1}
    namespace = world.tenant.namespaces.get()
    return orders.create(
        namespace, name="desk", image=image, ssh_keys=[key.name], actor=ACTOR, **size, **fields
    )


def own_pool(world, gpu_class):
    values = {"name": "serve", "image": "example.com/app", "replicas": 2, "gpu_class": gpu_class}
    return pools.create(world.tenant.namespaces.get(), actor=ACTOR, **values)


def test_everything_comes_back_and_the_neighbours_keep_theirs(world, gpu, guest_gpu):
    globex, child = world.add_tenant("globex"), world.add_tenant("child", parent=world.tenant)
    theirs = [world.hold(gpu, 1, tenant=each) for each in (globex, child)]
    world.start(pod("theirs", {gpu: 1}, "globex"))
    world.start(pod("on-demand", {gpu: 1}))
    world.start(pod("spot", {gpu: 1}, annotations=SPOT))
    world.start(pod("on-hold", world.hold(gpu, 1, "named")))
    guest, launcher = world.start(vmi("guest", {guest_gpu: 1}))
    world.hold(gpu, 1, "idle")
    reserved = [world.reserve(gpu, 1, 2), world.reserve(gpu, 1, 2, hours=(0, 5))]
    reserved.append(world.reserve(gpu, 1, 2, hours=(6, 7)))
    world.start(pod("inside", {gpu: 2}))
    suspend(world)

    assert take_back(world)
    world.restart()
    world.run_pass()

    assert world.api.stops.keys() == {"on-demand", "spot", "on-hold", "inside", launcher["metadata"]["name"]}
    assert (world.workload("inside").phase, world.workload("inside").message) == ("Stopping", WHY)
    assert take_back(world)

    world.obey_deletions()
    world.run_pass()

    assert not take_back(world)
    assert [world.fresh(each).phase for each in reserved] == ["Ended"] * 3
    assert [world.fresh(each).released_at for each in theirs] == [None, None]
    assert sorted(GPUDevice.objects.values_list("tenant__name", flat=True)) == ["child", "globex", "globex"]
    world.finish(guest, phase="Failed")
    world.run_pass()
    assert not StopOrder.objects.exists()


def test_a_huge_grace_is_cut_and_billing_ends_when_the_pod_does(world, gpu):
    _, stubborn = world.start(pod("stubborn", {gpu: 2}, terminationGracePeriodSeconds=10**6))
    world.wait(100)

    take_back(world)
    world.run_pass()
    world.wait(96)
    world.finish(stubborn, phase="Failed")
    world.run_pass()
    world.wait(1000)

    assert world.api.stops == {"stubborn": 96}
    assert gpu_seconds(world.clock.now, tenant_id=world.tenant.pk) == pytest.approx(2 * 196, abs=3)


def test_calling_again_writes_nothing(world, gpu, guest_gpu):
    world.start(pod("train", world.hold(gpu)))
    world.reserve(gpu, 1), own_vm(world, guest_gpu), own_pool(world, gpu)
    take_back(world)

    with CaptureQueriesContext(connection) as queries:
        assert take_back(world)

    assert {query["sql"].split()[0] for query in queries} == {"SELECT"} and len(queries) <= 7


def test_waiting_pods_are_deleted_and_get_no_gpus_meanwhile(world, gpu):
    world.quota(8)
    world.hold(gpu, 6, tenant=world.add_tenant("globex"))
    world.create(pod("gated", {gpu: 8}, schedulingGates=[{"name": "example.com/other"}]))
    world.create(owned(pod("over-quota", {gpu: 1}), "Job"))
    world.run_pass()

    take_back(world)
    world.run_pass(), world.run_pass()

    assert (world.api.stops.keys(), world.api.pins) == ({"gated", "over-quota"}, {})
    assert not take_back(world)


def test_a_vmi_with_no_pod_gives_its_gpus_back_and_its_late_pod_is_deleted(world, guest_gpu):
    guest = world.create(vmi("guest", {guest_gpu: 4}))
    world.run_pass()
    assert world.on_demand()[0].is_placed

    take_back(world)
    world.run_pass()
    assert world.on_demand() == []

    launcher = world.launcher(guest)
    world.run_pass()
    assert (list(world.api.stops), world.api.pins, world.on_demand()) == (
        [launcher["metadata"]["name"]],
        {},
        [],
    )


def test_a_finalizer_on_a_pod_that_never_reached_its_node_keeps_no_gpus(world, gpu):
    pinned = world.create(pod("pinned", {gpu: 1}))
    world.run_pass()
    take_back(world)
    world.run_pass()

    pinned["metadata"]["deletionTimestamp"] = world.clock.stamp
    world.see(pinned)
    world.run_pass()

    assert not take_back(world)


def test_a_successor_of_the_same_name_is_left_alone(world, gpu):
    _, first = world.start(pod("train", {gpu: 1}))
    take_back(world)
    world.remove(first)

    world.start(pod("train", {gpu: 1}))

    assert (world.api.stops, world.workload("train").phase) == ({}, "Running")


def test_a_commitment_is_spared_with_what_runs_in_it_or_waits(world, gpu):
    world.start(pod("outside", {gpu: 1}))
    running, future = (world.reserve(gpu, 1, 2, hours=each, overflow=False) for each in ((0, 5), (6, 7)))
    world.start(pod("inside", {gpu: 2}))
    world.start(pod("next", {gpu: 2}))
    pool = own_pool(world, gpu)
    other = world.gpu_class("other")
    world.node("n9", other, 8)
    undated, hold = world.reserve(other, 1, 2), world.hold(other)

    assert take_back(world, spare_commitments=True)
    world.run_pass()
    world.obey_deletions()
    world.run_pass()

    assert not take_back(world, spare_commitments=True)
    assert list(world.api.stops) == ["outside"]
    assert [world.workload(name).phase for name in ("inside", "next")] == ["Running", "Waiting"]
    assert [world.fresh(each).phase for each in (running, future, undated)] == ["Active", "Booked", "Ended"]
    assert (world.fresh(hold), world.fresh(pool).replicas) == (None, 2)
    assert set(UsageRecord.objects.filter(ended_at=None).values_list("kind", flat=True)) == {"reserved"}


def test_nothing_is_taken_from_a_tenant_that_was_let_off_meanwhile(world, gpu):
    hold = world.hold(gpu)

    take_back(world, only_if=lambda lineage: lineage[0].suspended)

    assert world.fresh(hold).released_at is None


def test_gpuplanes_own_vm_and_pool_order_nothing_again_even_after_a_resume(world, gpu, guest_gpu):
    vm, pool = own_vm(world, guest_gpu), own_pool(world, gpu)
    world.run_pass()
    suspend(world)

    assert not take_back(world)
    tenancy.update_tenant(world.fresh(world.tenant), {"suspended": False}, actor=ACTOR)
    hold_changes.follow(world.fresh(vm))

    assert (vm.should_run, vm.keep_gpus, vm.reason, world.fresh(pool).replicas) == (
        False,
        False,
        "Recalled",
        0,
    )
    assert vm.message.startswith(WHY) and not GPUDevice.objects.exists()
    assert Event.objects.filter(reason="Recalled").count() == 2
    orders.start(vm, actor=ACTOR)
    assert VM.objects.values_list("should_run", "recalled_because").get() == (True, "")
