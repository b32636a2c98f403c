"""Nodes whose kubelets reject pods."""

import itertools

import pytest

from gpus.models import Avoidance, UsageRecord
from tenants.models import Event
from tests.gpus.planner.kubelet import begin_to_reject, bound, reject, report
from tests.world import owned, pod, vmi

pytestmark = pytest.mark.both_sources

numbers = itertools.count()


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 4)
    return gpu


@pytest.fixture
def fleet(world, gpu):
    """Other things being equal, a pod goes to n1, which is the fuller."""
    world.node("n2", gpu, 8)
    for name in ("globex", "initech"):
        world.add_tenant(name)
    return gpu


def create(world, ask, tenant="acme", owner="owner"):
    new = pod(f"pod-{next(numbers)}", ask, tenant)
    return world.create(owned(new, "Job", uid=owner) if owner else new)


def send(world, new, reason="UnexpectedAdmissionError"):
    """Returns the node that it went to. n1 rejects it, unless there is no reason."""
    world.run_pass()
    node = world.see(bound(world, new))["spec"]["nodeName"]
    world.run_pass()
    reject(world, new, reason) if node == "n1" and reason else report(world, new, phase="Running")
    world.run_pass()
    return node


def would_go_to(world, new):
    world.run_pass()
    node = world.api.pins.pop(new["metadata"]["uid"], None)
    world.remove(new)
    world.run_pass()
    return node


def seconds_until_pinned(world, new):
    for waited in range(0, 700, 15):
        world.run_pass()
        if new["metadata"]["uid"] in world.api.pins:
            return waited
        world.wait(15)
    return None


@pytest.mark.parametrize("owner", ["job", None])
@pytest.mark.parametrize("reason", ["UnexpectedAdmissionError", "OutOfexample.com/l40s", "Evicted"])
def test_the_next_pod_goes_to_the_sound_node_and_the_rejected_one_has_no_record(world, fleet, reason, owner):
    assert send(world, create(world, {fleet: 1}, owner=owner), reason) == "n1"
    assert not UsageRecord.objects.exists()
    world.restart()
    world.wait(300)

    assert send(world, create(world, {fleet: 1}, owner=owner)) == "n2"


def test_the_avoidance_lapses_and_is_forgotten(world, fleet):
    send(world, create(world, {fleet: 1}))
    world.wait(600)
    assert would_go_to(world, create(world, {fleet: 1})) == "n1"

    world.wait(1201)
    world.run_pass()
    assert not Avoidance.objects.exists()


@pytest.mark.parametrize("reason", ["UnexpectedAdmissionError", "TopologyAffinityError"])
def test_a_vm_starts_again_on_the_sound_node_with_its_hold(world, reason):
    gpu = world.gpu_class(mode="passthrough")
    world.node("n1", gpu, 1)
    hold = world.hold(gpu)
    world.node("n2", gpu, 1)
    guest = world.create(vmi("guest", hold))
    launcher = world.launcher(guest)
    assert send(world, launcher, reason) == "n1"
    world.remove(guest, launcher)

    assert send(world, world.launcher(world.create(vmi("guest", hold)))) == "n2"
    assert (world.fresh(hold).phase, hold.node) == ("Attached", "n2")


def test_a_hold_leaves_the_node_that_rejected_its_pod_even_if_no_other_pod_comes(world, fleet):
    hold = world.hold(fleet)
    assert send(world, create(world, hold)) == "n1"
    assert (world.fresh(hold).phase, hold.node) == ("Bound", "n2")


def test_an_only_node_is_tried_again_soon_then_ever_less_often_and_at_once_when_it_works(world, gpu):
    waits = []
    for reason in [*["UnexpectedAdmissionError"] * 3, None, None]:
        waits.append(seconds_until_pinned(world, new := create(world, {gpu: 1})))
        send(world, new, reason)

    assert waits == [0, 15, 30, 60, 0]


def test_pods_that_are_rejected_together_are_one_blip(world, gpu):
    together = [create(world, {gpu: 1}) for _ in range(4)]
    world.run_pass()
    for each in together:
        reject(world, bound(world, each))

    assert seconds_until_pinned(world, create(world, {gpu: 1})) == 15


def test_one_tenants_rejections_take_the_node_from_nobody_else(world, fleet):
    hold = world.hold(fleet, tenant=world.add_tenant("hooli"))
    for _ in range(3):
        assert send(world, create(world, {fleet: 1})) == "n1"
        world.wait(600)
    send(world, create(world, {fleet: 1}))

    assert would_go_to(world, create(world, {fleet: 1}, "globex")) == world.fresh(hold).node == "n1"


@pytest.mark.parametrize("reason", ["SysctlForbidden", "AppArmor", "TopologyAffinityError", "OneOfTomorrow"])
def test_what_a_pod_brings_on_itself_keeps_only_its_replacements_away(world, fleet, reason):
    for tenant in ("acme", "globex"):
        assert send(world, create(world, {fleet: 1}, tenant, "odd"), reason) == "n1"

    asks = [("acme", "odd"), ("acme", "other"), ("initech", "odd")]
    assert [would_go_to(world, create(world, {fleet: 1}, *ask)) for ask in asks] == ["n2", "n1", "n1"]


def test_a_node_that_rejects_two_tenants_is_avoided_by_all_and_left_by_idle_holds(world, fleet):
    hold = world.hold(fleet, tenant=world.add_tenant("hooli"))
    assert [send(world, create(world, {fleet: 1}, tenant)) for tenant in ("acme", "globex")] == ["n1", "n1"]

    assert would_go_to(world, create(world, {fleet: 1}, "initech")) == world.fresh(hold).node == "n2"


def test_the_hoster_is_told_the_node_and_the_tenant_only_the_reason(world, gpu):
    send(world, create(world, {gpu: 1}))

    event = Event.objects.get(reason="PodRejected")
    assert "UnexpectedAdmissionError" in event.message and "n1" not in event.message
    assert event.detail.startswith("On n1: Pod was rejected: Allocate failed.")


def test_a_rejection_that_is_told_in_two_steps_is_still_one_and_has_no_record(world, gpu):
    job = create(world, {gpu: 1})
    world.run_pass()
    world.see(bound(world, job))
    world.run_pass()
    world.wait(1)
    begin_to_reject(world, job)
    world.run_pass()
    reject(world, job)
    world.run_pass()

    assert (UsageRecord.objects.count(), Event.objects.filter(reason="PodRejected").count()) == (0, 1)


def test_a_rejection_that_comes_late_takes_the_record_back(world, gpu):
    job = create(world, {gpu: 1})
    world.run_pass()
    world.see(bound(world, job))
    for _ in range(2):
        world.wait(30)
        world.run_pass()
    reject(world, job)
    world.run_pass()

    record = UsageRecord.objects.get()
    assert record.ended_at == record.started_at


def test_a_pod_that_has_run_is_billed_whatever_its_status_says_afterwards(world, gpu):
    send(world, job := create(world, {gpu: 1}), reason=None)
    world.wait(3600)
    job["status"] = {}
    report(world, job, phase="Pending")
    reject(world, job)
    world.run_pass()

    record = UsageRecord.objects.get()
    assert ((record.ended_at - record.started_at).total_seconds(), Avoidance.objects.count()) == (3600, 0)
