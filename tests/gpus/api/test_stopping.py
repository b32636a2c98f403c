"""A hoster stops one workload, or a hold's expiry does."""

from datetime import timedelta

import pytest

from clusters.models import Cluster
from gpus.models import GPUDevice
from tenants.models import Event
from tests import factories
from tests.api import answer, client_of, refusal
from tests.world import ACTOR, owned, pod, vm, vmi
from workers.vms import orders


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 4)
    return gpu


@pytest.fixture
def guest_gpu(world):
    gpu = world.gpu_class("a100", mode="passthrough")
    world.node("metal", gpu, 4)
    return gpu


def stop(client, world, name, **body):
    return client.post(f"workloads/{world.workload(name).pk}/stop", **body)


def started_vm(world, gpu_class):
    machine = world.create(vm("desk", {gpu_class: 1}))
    return world.start(
        owned(vmi("desk", {gpu_class: 1}), "VirtualMachine", "desk", machine["metadata"]["uid"])
    )


def test_only_that_pod_is_stopped_its_hold_stays_and_its_tenant_is_told(world, gpu, hoster):
    hold = world.hold(gpu)
    world.start(pod("miner", hold)), world.start(pod("other", {gpu: 1}))

    assert stop(client_of(world.tenant), world, "miner").status_code == 403
    shown = answer(stop(hoster, world, "miner", reason="No mining."))
    answer(stop(hoster, world, "miner"))
    world.run_pass()
    assert world.api.events == [("miner", "Recalled", "Your hoster stopped it: No mining.")]
    world.obey_deletions()
    world.run_pass()

    assert shown["warnings"] == ["Nothing controls it, so nothing starts it again."]
    assert (list(world.api.stops), world.fresh(hold).phase) == (["miner"], "Bound")
    told = Event.objects.filter(name="acme/miner").order_by("pk").values_list("reason", "actor")
    assert list(told)[1:] == [("StopRequested", "hoster token ci"), ("Stopped", "hoster token ci")]


def test_it_says_what_a_controller_does_next_also_in_a_replay(world, gpu, hoster):
    world.start(owned(pod("step", {gpu: 1}), "Job"))
    path = f"workloads/{world.workload('step').pk}/stop"

    first, again = (hoster.request("POST", path, headers={"Idempotency-Key": "1"}) for _ in range(2))

    assert answer(first) == answer(again) and "backoffLimit" in again["Warning"]


def test_a_tenants_vm_loses_its_launcher_and_a_stopped_one_has_nothing_to_stop(world, guest_gpu, hoster):
    guest, launcher = started_vm(world, guest_gpu)

    assert "runStrategy" in answer(stop(hoster, world, "desk"))["warnings"][0]
    world.run_pass()
    assert list(world.api.stops) == [launcher["metadata"]["name"]]

    world.remove(guest, launcher)
    world.run_pass()
    assert refusal(stop(hoster, world, "desk"))[:2] == (409, "not_running")


def test_gpuplanes_own_vm_stays_stopped_and_keeps_its_hold(world, guest_gpu, hoster):
    key, image = factories.SSHKeyFactory(tenant=world.tenant), factories.VMImageFactory()
    values = {"name": "desk", "image": image, "ssh_keys": [key.name], "gpu_class": guest_gpu, "count": 1}
    own = orders.create(world.tenant.namespaces.get(), actor=ACTOR, **values)
    started_vm(world, guest_gpu)

    assert "stays stopped" in answer(stop(hoster, world, "desk"))["warnings"][0]

    assert (world.fresh(own).should_run, own.keep_gpus, own.message) == (
        False,
        True,
        "Your hoster stopped it.",
    )
    assert GPUDevice.objects.get().released_at is None


def test_nothing_is_stopped_in_observe_mode(world, gpu, hoster):
    world.start(pod("train", {gpu: 1}))
    Cluster.objects.update(mode="observe")

    assert refusal(stop(hoster, world, "train"))[:2] == (409, "not_enforced")


@pytest.mark.parametrize(("build", "mode"), [(pod, "container"), (vmi, "passthrough")])
def test_a_hold_that_stops_on_expiry_frees_its_gpus(build, mode, world):
    world.node("n1", world.gpu_class(mode=mode), 1)
    terms = {"expires_at": world.clock.now + timedelta(hours=1), "on_expiry": "stop", "cluster": "east"}
    client_of(world.tenant).create("gpu-devices", name="short", gpu_class="l40s", count=1, **terms)
    workload, _ = world.start(build("train", GPUDevice.objects.get()))

    world.wait(3590)
    world.run_pass()
    assert not world.api.stops
    world.wait(11)
    world.run_pass()
    assert world.obey_deletions()
    world.remove(*[workload] * (build is vmi))
    world.run_pass()

    assert not GPUDevice.objects.exists()
    assert Event.objects.filter(kind="workload").latest("pk").reason == "Stopped"
