import pytest

from gpus.models import Workload
from tenants.models import Event
from tests.world import SPOT, owned, pod, vm, vmi


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class(spot_price_per_gpu_hour=1)
    world.node("n1", gpu, 1)
    return gpu


def told():
    return list(Event.objects.filter(kind="workload").order_by("pk").values_list("name", "reason"))


def test_a_pod_starts_and_ends_once_whatever_the_passes_forget(world, gpu):
    _, train = world.start(pod("train", {gpu: 1}))
    world.restart()
    world.run_pass()
    world.finish(train)
    world.run_pass(), world.run_pass()

    assert told() == [("acme/train", "Started"), ("acme/train", "Ended")]
    assert {(e.tenant, "n1" in e.message) for e in Event.objects.filter(kind="workload")} == {
        (world.tenant, False)
    }


def test_of_pods_that_wait_alike_one_says_so_and_none_that_gives_up_has_ended(world, gpu):
    world.hold(gpu)
    waiting = [world.start(pod(f"p{number}", {gpu: 1}))[0] for number in range(4)]
    world.remove(*waiting)
    world.run_pass()

    assert told() == [("acme/p0", "Waiting")]


def test_spot_work_is_told_when_its_notice_begins(world, gpu):
    world.start(pod("spot", {gpu: 1}, annotations=SPOT))
    world.order(gpu, tenant=world.add_tenant("globex"))
    world.run_pass(), world.run_pass()
    world.obey_deletions()
    world.run_pass()

    assert [reason for _, reason in told()] == ["Started", "ReclaimNotice", "Ended"]


def test_each_start_of_a_vm_is_told(world):
    gpu = world.gpu_class(mode="passthrough")
    world.node("n1", gpu, 1)
    machine = world.create(vm("desk", {gpu: 1}))
    for _ in range(2):
        guest = owned(vmi("desk", {gpu: 1}), "VirtualMachine", "desk", machine["metadata"]["uid"])
        world.remove(*world.start(guest))
        world.run_pass()

    assert [reason for _, reason in told()] == ["Started", "Ended"] * 2


def test_what_ran_before_the_upgrade_has_not_just_started(world, gpu):
    world.start(pod("train", {gpu: 1}))
    Workload.objects.update(instance_uid="", told=[])
    Event.objects.all().delete()

    world.restart()
    world.run_pass()

    assert told() == [] and world.workload("train").instance_uid
