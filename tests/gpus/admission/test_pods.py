import pytest

from clusters import enrolment
from clusters.objects import names
from controlplane.sandbox import manifests
from gpus.allocation import claims, quotas
from gpus.domain.keys import pool_key
from gpus.models import Attachment
from tenants import tenancy
from tests.world import ACTOR, Refused, owned, pod

TOLERATION = {"key": "gpu", "operator": "Exists"}


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class(tolerations=[TOLERATION], max_count=4)
    world.node("n1", gpu, 4)
    return gpu


def test_a_gpu_pod_gets_the_gate_the_tolerations_and_a_stamp(world, gpu):
    spec = (admitted := world.admit(pod("job", {gpu: 2})))["spec"]

    assert (spec["schedulingGates"], spec["tolerations"]) == ([{"name": names.GATE}], [TOLERATION])
    assert admitted["metadata"]["annotations"][names.ATTACHMENT] == str(Attachment.objects.get().pk)
    assert [device.count for device in world.on_demand()] == [2]


@pytest.mark.parametrize("annotation", ["l40s=2", " l40s = 2 , ", "l40s=2,\n", "l40s=002"])
def test_an_annotated_pod_gets_the_limit_on_its_first_container(world, gpu, annotation):
    bare = pod("job", annotation, containers=[{"name": "main"}, {"name": "second"}])

    first, second = world.admit(bare)["spec"]["containers"]

    assert (first["resources"]["limits"], second) == ({gpu.resource_name: "2"}, {"name": "second"})


@pytest.mark.parametrize(
    ("annotations", "words"),
    [
        ({names.GPUS: "h100=1"}, "no class 'h100'"),
        ({names.GPUS: "l40s=0"}, "count from 1"),
        ({names.GPUS: "l40s=two"}, "count from 1"),
        ({names.GPUS: "l40s=\u0662"}, "count from 1"),
        ({names.GPUS: "l40s=1,l40s=1"}, "more than once"),
        ({names.GPUS: "l40s=5"}, "at most 4 l40s GPUs"),
        ({names.GPUS: "vms=1"}, "for VMs only"),
        ({names.DEVICES: "missing"}, "'missing' doesn't exist"),
        ({names.DEVICES: "a\0b"}, "at most 64 names"),
    ],
)
def test_a_bad_annotation_is_refused_with_its_cause_and_records_nothing(world, gpu, annotations, words):
    world.gpu_class("vms", mode="passthrough")
    with pytest.raises(Refused, match=words):
        world.admit(manifests.pod("job", "acme", annotations=annotations))
    assert not Attachment.objects.exists()


def test_an_annotated_pod_that_asks_for_a_different_number_is_refused(world, gpu):
    with pytest.raises(Refused, match=r"asks for 1 of example.com/l40s, but .* give 2"):
        world.admit(pod("job", {gpu: 1}, annotations={names.GPUS: "l40s=2"}))


def test_a_namespace_with_no_tenant_is_told_what_to_do_unless_the_cluster_has_a_default(world, gpu):
    with pytest.raises(Refused, match=r"belongs to no tenant.*Ask the hoster"):
        world.admit(pod("job", {gpu: 1}, namespace="stray"))

    type(world.cluster).objects.update(default_tenant=world.tenant)
    world.admit(pod("job", {gpu: 1}, namespace="stray"))
    assert world.on_demand()[0].tenant == world.tenant


def test_an_exempt_namespace_passes_untouched(world, gpu):
    exempt = pod("validator", {gpu: 1}, namespace="gpu-operator", nodeName="n1")
    assert world.admit(exempt) == exempt


def test_a_dry_run_is_judged_and_records_nothing(world, gpu):
    world.quota(1)
    assert world.admit(pod("job", {gpu: 1}), dry_run=True)["spec"]["schedulingGates"]
    with pytest.raises(Refused, match="quota"):
        world.admit(pod("job", {gpu: 2}), dry_run=True)
    assert (world.on_demand(), Attachment.objects.count()) == ([], 0)


def test_a_second_call_for_the_same_pod_replaces_the_first(world, gpu):
    nameless = pod("", world.hold(gpu))
    nameless["metadata"]["generateName"] = "job-"

    again = world.admit(world.admit(nameless))

    assert again["metadata"]["annotations"][names.ATTACHMENT] == str(Attachment.objects.get().pk)
    assert (len(again["spec"]["schedulingGates"]), len(again["spec"]["tolerations"])) == (1, 1)


def test_a_pod_of_the_same_name_in_another_cluster_is_not_in_the_way(world, gpu):
    west = enrolment.add("west", mode="enforce", actor=ACTOR)
    theirs = {"tenant": world.tenant, "kind": "Pod", "namespace": "acme", "name": "job", "uid": "theirs"}
    Attachment.objects.create(cluster=west, **theirs)

    world.admit(pod("job", {gpu: 1}))

    assert len(world.on_demand()) == 1
    assert not Attachment.objects.get(cluster=west).ended


def test_a_controllers_pod_waits_for_a_full_quota_claiming_nothing_and_starts_when_there_is_room(world, gpu):
    quota = world.quota(0)
    replica, _ = world.start(owned(pod("replica", {gpu: 1}), "ReplicaSet"))
    assert (world.workload("replica").reason, world.on_demand()) == ("QuotaExceeded", [])

    quotas.update_quota(quota, {"limit": 1}, actor=ACTOR)
    world.settle()
    assert replica["spec"]["nodeName"] == "n1"


def test_a_surge_pod_waits_for_its_device_and_is_told_about_max_surge(world, gpu):
    hold = world.hold(gpu)
    world.start(owned(pod("old", hold), "ReplicaSet", uid="old"))
    world.start(owned(pod("new", hold), "ReplicaSet", uid="new"))

    assert "maxSurge: 0" in world.workload("new").message


def test_a_pools_pods_never_take_more_than_its_claim(world, gpu):
    claims.declare(world.tenant.pk, world.cluster.pk, pool_key("acme", "pool"), {gpu.offer: 1})
    for name in ("old", "new"):
        world.start(owned(pod(name, "l40s=1", labels={names.WORKER_POOL: "pool"}), "ReplicaSet"))

    assert (world.workload("old").phase, world.workload("new").reason) == ("Running", "PoolAtLimit")


def test_a_suspended_tenant_starts_nothing_even_on_its_own_hold(world, gpu):
    hold = world.hold(gpu)
    tenancy.update_tenant(world.tenant, {"suspended": True}, actor=ACTOR)
    with pytest.raises(Refused, match="suspended"):
        world.admit(pod("job", hold))


@pytest.mark.parametrize(
    ("selector", "expected"),
    [
        ({}, "l4"),
        ({"model": "h100"}, "h100"),
        ({"kubernetes.io/hostname": "h100"}, "h100"),
        ({"model": "t4"}, None),
    ],
)
def test_a_plain_pod_gets_the_cheapest_class_that_its_selector_allows(world, selector, expected):
    for name, price in (("unpriced", None), ("h100", 3), ("l4", 1), ("elsewhere", 0)):
        gpu = world.gpu_class(
            name, resource_name="nvidia.com/gpu", node_selector={"model": name}, price_per_gpu_hour=price
        )
        if name != "elsewhere":
            world.node(name, gpu, 1, labels={"model": name})
    plain = pod("job", {gpu: 1}, nodeSelector=selector)

    if expected:
        world.admit(plain)
        assert world.on_demand()[0].gpu_class.name == expected
    else:
        with pytest.raises(Refused, match="rules out every class"):
            world.admit(plain)


def test_a_pod_that_asks_for_hamis_gpu_memory_is_never_placed(world, gpu):
    world.node("free", gpu, 8)
    asking = pod("slice", {gpu: 1})
    asking["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpumem"] = "3000"

    _, created = world.start(asking)

    assert created["metadata"]["uid"] not in world.api.pins
    assert "nvidia.com/gpumem" in world.workload("slice").message
