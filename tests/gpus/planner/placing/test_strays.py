"""GPU pods that were made before the gate."""

import pytest

from controlplane.sandbox import manifests
from gpus.admission import enforcement
from tests.world import pod


@pytest.fixture
def barred(monkeypatch):
    """The pods that the policy last kept from the scheduler."""
    pods, build = [], enforcement.manifests

    def noting(cluster, offers, namespaces, strays, dra):
        pods[:] = strays
        return build(cluster, offers, namespaces, strays, dra)

    monkeypatch.setattr(enforcement, "manifests", noting)
    return pods


def test_one_waits_for_a_held_gpu_and_is_bound_by_gpuplane_once_that_is_free(world, gpu, barred):
    world.node("n1", gpu, 1)
    hold = world.hold(gpu, tenant=world.add_tenant("globex"))
    stray = world.see(pod("stray", {gpu: 1}))

    world.run_pass()
    assert (barred, world.api.bindings) == (["acme/stray"], {})
    assert world.workload("stray").reason == "NoCapacity"

    world.release(hold)
    world.run_pass()
    assert world.api.bindings == {"stray": "n1"}
    world.bind(stray, "n1")
    world.run_pass()
    assert (barred, world.on_demand()[0].phase) == ([], "Attached")


def test_one_counts_in_the_quota_and_waits_for_its_own_gates(world, gpu):
    world.node("n1", gpu, 8)
    world.quota(1)
    world.see(pod("a-queued", {gpu: 1}, schedulingGates=[{"name": "example.com/queue"}]))
    world.see(pod("b-second", {gpu: 1}))

    world.run_pass()

    assert [world.workload(name).reason for name in ("a-queued", "b-second")] == [
        "OtherGates",
        "QuotaExceeded",
    ]
    assert world.api.bindings == {}


@pytest.mark.parametrize(
    "spec",
    [
        {"schedulerName": "volcano"},
        {"resourceClaims": [{"name": "nic", "resourceClaimName": "nic"}]},
        {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
    ],
)
def test_one_that_only_a_scheduler_could_bind_is_told_to_be_made_again(world, gpu, barred, spec):
    world.node("n1", gpu, 1)
    world.see(manifests.claim("data", "acme", "late"))
    world.see(pod("stray", {gpu: 1}, **spec))

    world.run_pass()

    assert "create it again" in world.workload("stray").message
    assert (barred, world.api.bindings) == (["acme/stray"], {})


def test_a_pinned_pod_and_one_in_an_exempt_namespace_are_left_to_the_scheduler(world, gpu, barred):
    world.node("n1", gpu, 2)
    world.see(pod("exempt", {gpu: 1}, namespace="kube-system"))
    pinned = world.create(pod("pinned", {gpu: 1}))
    world.run_pass()

    world.see(world.api.with_its_pin(pinned))
    world.run_pass()

    assert (barred, world.api.bindings) == ([], {})


def test_without_the_right_to_bind_nothing_is_barred(world, gpu, barred):
    world.api.may_bind = False
    world.node("n1", gpu, 1)
    world.see(pod("stray", {gpu: 1}))

    world.run_pass()

    assert (barred, world.api.bindings, world.on_demand()) == ([], {}, [])
