"""Both ends of a usage record, and its class."""

from datetime import timedelta
from unittest.mock import Mock

import pytest

from clusters.kube import KubeError
from clusters.objects import facts, names
from gpus.models import Node, UsageRecord
from gpus.passes import acting
from tests.gpus.planner.kubelet import EPOCH, bound, ended, report, running, stored_now, waiting
from tests.world import PassFailed, pod, vmi

pytestmark = pytest.mark.both_sources

# Each is written when the pod has had its GPU for 100 s. `early` is 80 s before that, and `late` 5 s.
EXACT = {
    "a sidecar outlives the main container": lambda early, late: {
        "containerStatuses": [ended(early)],
        "initContainerStatuses": [ended(late, name="sidecar")],
    },
    "an ephemeral container outlives it": lambda early, late: {
        "containerStatuses": [ended(early)],
        "ephemeralContainerStatuses": [ended(late, name="debug")],
    },
    "an init container fails": lambda early, late: {
        "initContainerStatuses": [ended(early, name="first"), ended(late, 1, "second")],
        "containerStatuses": [waiting("PodInitializing")],
    },
    "it has restarted": lambda early, late: {
        "containerStatuses": [ended(late) | {"lastState": ended(early)["state"]}]
    },
}
UNKNOWN = {
    "evicted with no statuses": lambda early: {"reason": "Evicted"},
    "evicted with a stale status": lambda early: {"containerStatuses": [ended(early), running("other")]},
    "stopped in a back-off": lambda early: {
        "containerStatuses": [waiting("CrashLoopBackOff", lastState=ended(early)["state"])]
    },
    "stopped while it pulls": lambda early: {
        "initContainerStatuses": [ended(early, name="init")],
        "containerStatuses": [waiting("ImagePullBackOff")],
    },
    "ended at the epoch": lambda early: {"containerStatuses": [ended(EPOCH)]},
    "a container was lost": lambda early: {"containerStatuses": [ended(early), ended(None, 137, "lost")]},
}


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class()
    world.node("n1", gpu, 1)
    return gpu


def after(world, seconds):
    world.wait(seconds)
    return world.clock.stamp


def started(world, gpu):
    """On a whole second."""
    job = world.create(pod("job", {gpu: 1}))
    world.run_pass()
    world.wait(0.999)
    world.settle()
    return job


def bill():
    records = UsageRecord.objects.order_by("started_at")
    return [((r.ended_at - r.started_at).total_seconds(), r.estimated) for r in records]


def observe(world):
    type(world.cluster).objects.update(mode="observe")
    world.run_pass()


@pytest.mark.parametrize("shape", EXACT)
def test_a_pod_is_billed_until_its_last_container_of_any_kind_has_ended(world, gpu, shape):
    job = started(world, gpu)
    status = EXACT[shape](after(world, 20), after(world, 75))
    world.wait(5)
    stored_now(world, job)
    report(world, job, phase="Failed", **status)
    world.run_pass()

    assert bill() == [(95, False)]


@pytest.mark.parametrize("shape", UNKNOWN)
def test_a_pod_whose_containers_do_not_tell_its_end_is_billed_until_it_was_reported(world, gpu, shape):
    job = started(world, gpu)
    status = UNKNOWN[shape](after(world, 20))
    world.wait(80)
    stored_now(world, job)
    # The watcher hears of it late.
    world.wait(500)
    report(world, job, phase="Failed", **status)
    world.run_pass()

    assert bill() == [(100, False)]


@pytest.mark.parametrize("shape", UNKNOWN)
def test_if_no_watch_saw_that_the_record_ends_at_the_last_sighting_and_says_so(world, gpu, shape):
    job = started(world, gpu)
    status = UNKNOWN[shape](after(world, 20))
    world.wait(30)
    world.serve(facts.Pod)
    world.wait(500)
    job["status"] |= status | {"phase": "Failed"}
    world.serve(facts.Pod)
    world.run_pass()

    assert bill() == [(50, True)]


def test_a_backdated_end_takes_no_more_than_ten_seconds_off_the_bill(world, gpu):
    job, start = started(world, gpu), world.clock.stamp
    world.wait(3600)
    stored_now(world, job)
    report(world, job, phase="Succeeded", containerStatuses=[ended(start)])
    world.run_pass()

    assert bill() == [(3590, False)]


def test_a_later_write_of_a_status_adds_nothing_to_a_pod_that_ended_in_an_outage(world, gpu):
    job = started(world, gpu)
    job["status"] |= {"phase": "Succeeded", "containerStatuses": [ended(after(world, 60))]}
    world.wait(3600)
    stored_now(world, job)
    world.serve(facts.Pod)
    world.run_pass()

    assert bill() == [(60, False)]


@pytest.mark.parametrize("how", ["pinned", "let through", "never gated"])
def test_a_gpu_that_changes_tenants_within_a_second_is_never_billed_to_both(world, gpu, how):
    world.add_tenant("globex")
    first, second = started(world, gpu), pod("next", {gpu: 1}, "globex")
    if how != "never gated":
        second = world.create(second)
    if how != "pinned":
        observe(world)
    world.wait(10.6)
    world.remove(first)
    world.wait(0.1)
    if how != "pinned":
        world.bind(second, "n1")
    world.settle()

    earlier, later = (UsageRecord.objects.get(tenant_name=name) for name in ("acme", "globex"))
    assert timedelta(0) <= later.started_at - earlier.ended_at <= timedelta(seconds=0.1)


def test_a_pod_that_no_kubelet_answers_for_is_billed_from_its_binding_all_the_same(world, gpu):
    job = world.create(pod("job", {gpu: 1}))
    world.run_pass()
    world.wait(0.999)
    bound_at = world.clock.now
    world.see(bound(world, job))
    for _ in range(2):
        world.run_pass()
        world.wait(5)

    assert UsageRecord.objects.get().started_at == bound_at


@pytest.mark.parametrize("is_admitted", [True, False])
def test_a_pod_with_no_pin_that_runs_between_two_passes_is_billed_once(world, gpu, monkeypatch, is_admitted):
    job = pod("job", {gpu: 1})
    job = world.create(job) if is_admitted else job
    observe(world)
    world.wait(10)
    bound(world, job, "n1")
    status = [ended(after(world, 60))]
    world.wait(30)
    report(world, job, phase="Succeeded", containerStatuses=status)

    with monkeypatch.context() as broken, pytest.raises(PassFailed):
        broken.setattr(acting, "act", Mock(side_effect=KubeError("No answer.")))
        world.run_pass()
    for _ in range(3):
        world.run_pass()
        world.restart()

    assert (bill(), world.on_demand()) == ([(60, False)], [])


def test_a_vm_whose_launchers_change_between_two_passes_has_one_record_from_the_first_to_the_last(world):
    gpu = world.gpu_class(mode="passthrough")
    world.node("n1", gpu, 1)
    guest = world.create(vmi("guest", {gpu: 1}))
    temporary = world.launcher(guest)
    world.run_pass()
    world.wait(0.998)
    bound(world, temporary)
    report(world, temporary, phase="Succeeded", containerStatuses=[ended(after(world, 20))])
    launcher = world.launcher(guest)
    world.settle()
    world.wait(79.999)
    world.remove(guest, launcher)
    world.run_pass()

    assert bill() == [(100, False)]


class TestAPodThatLandsOnANodeOfAnotherClass:
    @pytest.fixture
    def l4(self, world):
        l4, h100 = (
            world.gpu_class(name, resource_name="nvidia.com/gpu", node_selector={"model": name})
            for name in ("l4", "h100")
        )
        world.node("small", l4, 1, labels={"model": "l4"})
        world.node("large", h100, 1, labels={"model": "h100"})
        return l4

    def in_use(self):
        return list(UsageRecord.objects.exclude(workload="").values_list("gpu_class", flat=True))

    @pytest.mark.parametrize("has_ended", [False, True])
    def test_is_billed_in_that_class_and_leaves_the_node_whole(self, world, l4, has_ended):
        world.hold(l4)
        job = world.create(pod("job", "l4=1"))
        observe(world)
        world.wait(5)
        world.bind(job, "large")
        world.wait(5)
        if has_ended:
            world.finish(job)
        world.run_pass()

        assert self.in_use() == ["h100"]
        assert Node.objects.get(name="large").short_since is None

    @pytest.mark.parametrize("is_admitted", [True, False])
    def test_leaves_its_hold_behind(self, world, l4, is_admitted):
        hold = world.hold(l4)
        job = pod("job", {l4: 1}, annotations={names.DEVICES: hold.name})
        job = world.create(job) if is_admitted else job
        observe(world)
        world.bind(job, "large")
        world.run_pass()

        assert (world.fresh(hold).phase, hold.node) == ("Bound", "small")
        assert [(d.gpu_class.name, d.node) for d in world.on_demand()] == [("h100", "large")]
