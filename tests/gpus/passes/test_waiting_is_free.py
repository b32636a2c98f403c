"""What waits costs nothing while nothing changes for it, and goes ahead as soon as something does."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from clusters.objects import names
from controlplane.sandbox import manifests
from gpus.allocation import attaching, devices, quotas
from gpus.inventory import classes
from gpus.passes import judging, refusals
from gpus.planner.placing import attendant, blockers, requests
from gpus.planner.reporting import workloads
from tenants import tenancy
from tests.factories import ClusterFactory
from tests.gpus.passes.counting import calls_of
from tests.world import ACTOR, owned, pod, vmi

APART = {
    "podAntiAffinity": {
        names.REQUIRED: [
            {"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"a": "b"}}}
        ]
    }
}
QUEUES = {
    "QuotaExceeded": {},
    "NoCapacity": {},
    "OtherGates": {"schedulingGates": [{"name": "example.com/queue"}]},
    "VolumeNotReady": {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]},
    "PodAffinityConflict": {"labels": {"a": "b"}, "affinity": APART},
}


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 4)
    return gpu


@pytest.fixture
def work(monkeypatch):
    """How often each of the things that cost something per pod was done."""
    return calls_of(
        monkeypatch,
        *((attaching, "attach"), (refusals, "what_it_asks")),
        *((blockers, "blocker"), (requests, "demand_of"), (workloads, "row_of")),
    )


def queue(world, gpu, numbers, count=1, **options):
    for number in numbers:
        manifest = pod(f"queued-{number}", {gpu: count}, cpu=f"{100 + number}m", **options)
        world.create(owned(manifest, "Job", f"job-{number}", f"uid-{number}"))
    for _ in range(3):
        world.run_pass()


@pytest.mark.parametrize("reason", QUEUES)
def test_a_neighbours_start_takes_the_same_work_however_many_wait(world, gpu, work, reason):
    world.add_tenant("globex")
    world.start(pod("running", {gpu: 1}, labels={"a": "b"}))
    if reason == "QuotaExceeded":
        world.quota(1)

    def cost_of_a_start(name, queued):
        queue(world, gpu, queued, 4 if reason == "NoCapacity" else 1, **QUEUES[reason])
        assert world.workload(f"queued-{queued[-1]}").reason == reason
        work.clear()
        with CaptureQueriesContext(connection) as queries:
            started, _ = world.start(pod(name, {gpu: 1}, namespace="globex"))
        cost = len(queries), dict(work)
        assert started["spec"]["nodeName"] == "n1"
        world.remove(started)
        return cost

    assert cost_of_a_start("behind-one", range(1)) == cost_of_a_start("behind-many", range(1, 12))


@pytest.mark.parametrize("cap", ["", "4"])
def test_one_refusal_answers_for_every_pod_that_asks_alike_whoever_owns_it(world, gpu, work, cap):
    classes.update(gpu, {"max_cpu_per_gpu": cap}, actor=ACTOR)
    quota = world.quota(0)
    queue(world, gpu, range(10))
    work.clear()

    quotas.update_quota(quota, {"limit": 2}, actor=ACTOR)
    world.run_pass()

    assert work["attach"] == 3
    assert [device.attachment.name for device in world.on_demand()] == ["queued-0", "queued-1"]


@pytest.mark.parametrize(("limit", "queued"), [("CHECKS_PER_TENANT", 4), ("MOST_TOGETHER", 3)])
def test_a_pass_checks_only_so_many_of_a_tenants_pods_and_the_next_goes_on(
    world, gpu, monkeypatch, limit, queued
):
    monkeypatch.setattr(judging, limit, 2)
    quota = world.quota(0)
    queue(world, gpu, range(queued))
    quotas.update_quota(quota, {"limit": 3}, actor=ACTOR)

    assert [len(world.run_pass().after.attachments.rows) for _ in range(2)] == [2, 3]


def test_controllers_pods_are_admitted_without_a_lock_and_attached_in_one_transaction(world, gpu, work):
    world.quota(4)
    with CaptureQueriesContext(connection) as queries:
        for number in range(4):
            world.create(owned(pod(f"made-{number}", {gpu: 1}), "Job", f"job-{number}", f"uid-{number}"))
    assert not [
        query for query in queries if "gpus_attachment" in query["sql"] or "gpus_quota" in query["sql"]
    ]

    assert len(world.run_pass().pins) == 4
    assert work["attach"] == 0


@pytest.fixture
def short_heads(monkeypatch):
    monkeypatch.setattr(refusals, "HEAD", 2)
    monkeypatch.setattr(judging, "MOST_TOGETHER", 4)
    monkeypatch.setattr(attendant, "BEYOND_THE_ROOM", 1)


def queue_behind_one(world, gpu, reason, count):
    """One pod of 4 GPUs runs, and as many wait, each younger than the last."""
    quota = world.quota(4 if reason == "QuotaExceeded" else 1000)
    for number in range(1 + count):
        world.wait(1)
        world.create(owned(pod(f"queued-{number}", {gpu: 4}), "Job", f"job-{number}", f"uid-{number}"))
    for _ in range(count // 2):
        world.settle()
    return quota


def running(world):
    return [each for each in world.objects.values() if each["kind"] == "Pod" and each["spec"].get("nodeName")]


@pytest.mark.parametrize("reason", ["QuotaExceeded", "NoCapacity"])
@pytest.mark.usefixtures("short_heads")
def test_when_one_of_its_pods_ends_only_the_head_of_a_long_queue_is_looked_at(world, gpu, work, reason):
    queue_behind_one(world, gpu, reason, 24)
    work.clear()

    world.remove(*running(world))
    world.settle()

    assert [each["metadata"]["name"] for each in running(world)] == ["queued-1"]
    assert max(work["blocker"], work["what_it_asks"], work["row_of"]) < 24
    assert {world.workload(f"queued-{number}").reason for number in range(2, 25)} == {reason}


@pytest.mark.parametrize("reason", ["QuotaExceeded", "NoCapacity"])
@pytest.mark.usefixtures("short_heads")
def test_all_of_a_long_queue_is_served_in_order(world, gpu, reason):
    queue_behind_one(world, gpu, reason, 12)

    for number in range(13):
        (current,) = running(world)
        assert current["metadata"]["name"] == f"queued-{number}"
        world.remove(current)
        world.settle()


@pytest.mark.usefixtures("short_heads")
def test_those_behind_the_head_say_so_and_all_go_ahead_when_the_quota_is_lifted(world, gpu):
    quota = queue_behind_one(world, gpu, "QuotaExceeded", 8)
    assert "4 used" in world.workload("queued-2").message
    assert world.workload("queued-3").message == refusals.BEHIND

    quotas.update_quota(quota, {"limit": 1000}, actor=ACTOR)
    for _ in range(4):
        world.run_pass()

    assert {world.workload(f"queued-{number}").reason for number in range(1, 9)} == {"NoCapacity"}


@pytest.mark.usefixtures("short_heads")
def test_the_reason_of_a_whole_long_queue_follows_the_nodes(world, gpu):
    world.start(pod("hungry", {gpu: 1}, cpu="60"))
    other, _ = world.start(pod("other", {gpu: 3}))
    for number in range(12):
        world.create(pod(f"queued-{number}", {gpu: 1}, cpu="30"))
    world.run_pass()

    world.remove(other)
    world.run_pass()

    assert {world.workload(f"queued-{number}").reason for number in range(12)} == {"InsufficientResources"}


def test_room_that_a_sibling_makes_in_the_parents_quota_in_another_cluster_is_noticed(world, gpu):
    parent = tenancy.create_tenant(name="parent", actor=ACTOR)
    world.add_tenant("child", parent=parent)
    sibling = world.add_tenant("sibling", parent=parent)
    world.quota(1, tenant=parent)
    elsewhere = devices.order(sibling, ClusterFactory(), gpu, "hold", 1, actor=ACTOR)
    queue(world, gpu, [0], namespace="child")
    assert world.workload("queued-0").reason == "QuotaExceeded"

    world.release(elsewhere)

    assert [pinned.name for pinned, _ in world.run_pass().pins] == ["queued-0"]


def test_the_reason_follows_what_happens_to_the_nodes(world, gpu):
    first, _ = world.start(pod("first", {gpu: 1}, cpu="60"))
    second, _ = world.start(pod("second", {gpu: 3}))
    queue(world, gpu, [9900])

    def reason():
        world.settle()
        return world.workload("queued-9900").reason

    assert reason() == "NoCapacity"
    world.remove(second)
    assert reason() == "InsufficientResources"
    third, _ = world.start(pod("third", {gpu: 3}))
    assert reason() == "NoCapacity"
    world.remove(first, third)
    assert reason() == ""


def test_a_pod_that_waits_for_another_goes_when_that_goes_and_one_for_a_claim_when_that_comes(world, gpu):
    running = world.bind(manifests.pod("plain", "acme", labels={"a": "b"}), "n1")
    queue(world, gpu, [0], **QUEUES["PodAffinityConflict"])
    queue(world, gpu, [1], **QUEUES["VolumeNotReady"])

    world.remove(running)
    world.settle()
    assert [world.workload(f"queued-{number}").reason for number in (0, 1)] == ["", "VolumeNotReady"]
    world.see(manifests.claim("missing", "acme", "none"))
    world.run_pass()
    assert "doesn't exist" not in world.workload("queued-1").message


@pytest.mark.parametrize("cause", ["QuotaExceeded", "DeviceInUse"])
def test_a_vms_start_waits_at_the_gate_in_place_of_being_refused(world, cause):
    gpu = world.gpu_class("a100", "passthrough")
    world.node("n2", gpu, 2)
    world.quota(1)
    ask = world.hold(gpu) if cause == "DeviceInUse" else {gpu: 1}
    first = world.start(vmi("first", ask))

    _, launcher = world.start(owned(vmi("second", ask), names.VM))
    assert (world.workload("second").phase, world.workload("second").reason) == ("Waiting", cause)

    world.remove(*first)
    world.settle()
    assert launcher["spec"]["nodeName"] == "n2"


def test_the_reason_follows_a_placement_of_the_same_pass(world, gpu):
    world.start(pod("busy", {gpu: 1}, cpu="40"))
    world.start(pod("hungry", {gpu: 1}, cpu="40"))
    assert world.workload("hungry").reason == "InsufficientResources"

    world.create(pod("modest", {gpu: 3}))
    world.run_pass()

    assert world.workload("hungry").reason == "NoCapacity"
