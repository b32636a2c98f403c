from datetime import timedelta
from decimal import Decimal

import pytest

from core.errors import Refusal
from gpus.allocation import devices, quotas
from gpus.inventory import classes, maintenance
from gpus.models import GPUDevice, Node, UsageRecord
from tests.gpus.planner import usage
from tests.world import ACTOR, Refused, nodes_of, owned, pod, vm, vmi

pytestmark = pytest.mark.both_sources


@pytest.fixture
def gpu(world):
    return world.gpu_class(price_per_gpu_hour=Decimal(2))


@pytest.fixture
def nodes(world, gpu):
    return [world.node(f"n{number}", gpu, 8) for number in (1, 2)]


def shared(world, gpu, count=8, name="team", **fields):
    return world.hold(gpu, count, name, for_namespace="acme", **fields)


def start(world, name, ask, **options):
    return world.start(owned(pod(name, ask, **options), "Job", uid=name))[1]


def test_workloads_share_a_hold_and_only_the_hold_counts(world, gpu, nodes):
    quota, hold = world.quota(8), shared(world, gpu)
    pods = [start(world, "by-name", {gpu: 2}), start(world, "by-class", "l40s=5")]

    assert nodes_of(*pods) == [hold.node] * 2
    assert (world.fresh(hold).phase, hold.occupied, quotas.standings([quota])[0].used) == ("Attached", 7, 8)
    assert usage.open_records() == [
        ("team", "", 1),
        ("team", "Pod/acme/by-class", 5),
        ("team", "Pod/acme/by-name", 2),
    ]
    status = world.status(gpu)
    assert (status.in_use, status.held_idle, status.free, status.used_by_others) == (7, 1, 8, 0)
    assert world.workload("by-name").devices == ["team"]


def test_it_is_billed_once_through_starts_ends_and_a_change_of_price(world, gpu, nodes):
    hold, since = shared(world, gpu), world.clock.now
    for number in range(3):
        running = start(world, f"job-{number}", {gpu: 3})
        world.wait(600)
        if number == 1:
            classes.update(gpu, {"price_per_gpu_hour": Decimal(3)}, actor=ACTOR)
        world.finish(running)
        world.run_pass()

    assert set(usage.totals_over_time(hold.pk)) == {8}
    assert usage.gpu_seconds(world.clock.now) == pytest.approx(8 * (world.clock.now - since).total_seconds())
    assert UsageRecord.objects.get(ended_at=None).price_per_gpu_hour == 3
    assert world.fresh(hold).phase == "Bound"


def test_another_namespace_or_class_gets_nothing_of_it(world, gpu, nodes):
    world.add_tenant("globex")
    hold = shared(world, gpu)

    assert nodes_of(start(world, "rival", {gpu: 1}, namespace="globex")) != [hold.node]
    with pytest.raises(Refused, match="shared by the namespace acme"):
        world.create(pod("naming", hold))


def test_what_has_no_room_inside_goes_on_demand_within_the_quota(world, gpu, nodes):
    world.quota(12)
    shared(world, gpu)
    pods = [start(world, name, {gpu: count}) for name, count in (("in", 8), ("out", 4), ("over", 1))]

    assert (nodes_of(*pods), world.reasons(pods[2])) == (["n1", "n2", None], ["QuotaExceeded"])
    world.finish(pods[0])
    world.settle()
    assert nodes_of(pods[2]) == ["n1"]


def test_without_overflow_it_waits_until_there_is_room_or_overflow_is_allowed(world, gpu, nodes):
    hold = shared(world, gpu, overflow=False)
    first, second, third = (start(world, name, {gpu: 8}) for name in ("first", "second", "third"))
    assert world.reasons(second, third) == ["HoldFull"] * 2

    world.finish(first)
    world.settle()
    assert nodes_of(second, third) == ["n1", None]

    devices.update(hold, {"overflow": True}, actor=ACTOR)
    world.settle()
    assert nodes_of(third) == ["n2"]


def test_a_waiting_workload_goes_inside_a_hold_that_is_placed_later(world, gpu):
    world.node("n1", gpu, 8)
    blocker = world.hold(gpu, 8)
    world.order(gpu, 8, "team", for_namespace="acme")
    waiting = start(world, "job", {gpu: 1})

    world.release(blocker)
    world.settle()

    assert (nodes_of(waiting), world.on_demand()[0].within.name) == (["n1"], "team")


def test_an_idle_hold_can_be_shared_without_giving_up_its_node(world, gpu):
    world.node("n1", gpu, 8)
    hold = world.hold(gpu, 8, "team")
    waiting = start(world, "job", {gpu: 3})

    devices.update(hold, {"for_namespace": "acme", "overflow": False}, actor=ACTOR)
    world.settle()

    assert usage.open_records() == [("team", "", 5), ("team", "Pod/acme/job", 3)]
    with pytest.raises(Refusal, match="only while nothing uses it"):
        devices.update(hold, {"for_namespace": ""}, actor=ACTOR)
    world.finish(waiting)
    world.run_pass()
    devices.update(hold, {"for_namespace": ""}, actor=ACTOR)
    assert nodes_of(start(world, "naming", hold)) == ["n1"]
    assert set(usage.totals_over_time(hold.pk)) == {8}


def test_the_held_class_beats_a_cheaper_one_of_the_same_resource(world):
    cheap, dear = (
        world.gpu_class(
            name, resource_name="x.io/gpu", node_selector={"model": name}, price_per_gpu_hour=price
        )
        for name, price in (("cheap", 1), ("dear", 5))
    )
    for gpu in (cheap, dear):
        world.node(gpu.name, gpu, 8, labels={"model": gpu.name})
    shared(world, dear, overflow=False)

    assert nodes_of(start(world, "any", {cheap: 8})) == ["dear"]
    assert nodes_of(start(world, "picky", {cheap: 1}, nodeSelector={"model": "cheap"})) == ["cheap"]


def test_the_cpu_that_it_sets_aside_is_its_workloads(world):
    gpu = world.gpu_class(cpu_per_gpu="8")
    world.node("n1", gpu, 8, cpu=64)
    shared(world, gpu, overflow=False)
    pods = [
        start(world, name, {gpu: 4}, cpu=cpu) for name, cpu in (("greedy", "33"), ("a", "32"), ("b", "32"))
    ]

    assert nodes_of(*pods) == [None, "n1", "n1"]


def test_an_idle_hold_goes_to_where_its_workload_can_run(world, gpu, nodes):
    hold = shared(world, gpu)
    picky = start(world, "picky", {gpu: 1}, nodeSelector={"kubernetes.io/hostname": "n2"})

    assert (nodes_of(picky), world.fresh(hold).node, hold.occupied) == (["n2"], "n2", 1)


def test_a_released_hold_takes_no_more_and_is_billed_until_its_last_workload_ends(world, gpu, nodes):
    hold, since = shared(world, gpu), world.clock.now
    inside = start(world, "inside", {gpu: 1})
    world.release(hold)
    assert nodes_of(start(world, "later", {gpu: 1})) == ["n2"]

    world.wait(100)
    world.finish(inside)
    world.run_pass()

    assert world.fresh(hold) is None
    billed = usage.gpu_seconds(world.clock.now, device="team")
    assert billed == pytest.approx(8 * (world.clock.now - since).total_seconds(), abs=8)


def test_a_forced_release_takes_its_occupants_with_it_and_they_go_on_demand(world, gpu, nodes):
    hold = shared(world, gpu)
    start(world, "inside", {gpu: 2})

    devices.release(hold, actor=ACTOR, force=True)
    world.run_pass()

    assert [record[1:] for record in usage.open_records()] == [("Pod/acme/inside", 2)]


def test_it_leaves_a_dead_node_and_what_was_left_there_is_stopped_and_not_billed(world, gpu, nodes):
    hold = shared(world, gpu)
    start(world, "stuck", {gpu: 8})
    world.wait(10)
    world.set_ready(nodes[0], False)
    for seconds in (0, 301):
        world.wait(seconds)
        world.run_pass()

    assert (world.fresh(hold).node, hold.phase, list(world.api.stops)) == ("n2", "Bound", ["stuck"])
    assert usage.open_records() == [("team", "", 8)]
    assert set(usage.totals_over_time(hold.pk)) == {0, 8}


def test_a_drain_evicts_its_occupants_and_then_moves_it(world, gpu, nodes):
    hold = shared(world, gpu)
    inside = start(world, "inside", {gpu: 1})
    nodes[0]["spec"]["unschedulable"] = True
    world.see(nodes[0])
    maintenance.drain(Node.objects.get(name="n1"), actor=ACTOR)

    assert ([each.name for each in world.run_pass().evict], world.fresh(hold).node) == (["inside"], "n1")
    world.remove(inside)
    world.run_pass()
    assert world.fresh(hold).node == "n2"


def test_a_pod_that_got_round_the_gate_onto_its_node_is_not_billed_twice(world, gpu, nodes):
    hold = shared(world, gpu)
    world.bind(pod("stray", {gpu: 2}), hold.node)
    world.run_pass()

    assert usage.open_records() == [("team", "", 6), ("team", "Pod/acme/stray", 2)]


def test_with_stop_its_workloads_are_deleted_at_the_expiry_with_a_bounded_grace(world, gpu, nodes):
    shared(world, gpu, on_expiry="stop", expires_at=world.clock.now + timedelta(hours=1))
    slow = start(world, "slow", {gpu: 1}, terminationGracePeriodSeconds=9999)
    start(world, "quick", {gpu: 1}, terminationGracePeriodSeconds=0)
    assert world.api.stops == {}

    world.wait(3600)
    world.run_pass()

    assert (world.api.stops, world.reasons(slow)) == ({"slow": 95, "quick": 1}, ["HoldEnding"])


class TestVms:
    @pytest.fixture
    def gpu(self, world):
        return world.gpu_class(mode="passthrough")

    def test_a_vm_is_declared_and_runs_within_a_quota_that_the_hold_fills(self, world, gpu, nodes):
        quota, hold = world.quota(8), shared(world, gpu)
        world.create(vm("desk", {gpu: 8}))
        _, launcher = world.start(vmi("desk", {gpu: 8}))

        assert (nodes_of(launcher), quotas.standings([quota])[0].used) == ([hold.node], 8)
        with pytest.raises(Refused, match="quota"):
            world.create(vm("second", {gpu: 1}))
        with pytest.raises(Refusal, match="held already"):
            devices.hold(world.on_demand()[0], actor=ACTOR)

    def test_one_whose_launcher_does_not_fit_inside_goes_on_demand(self, world, gpu, nodes):
        hold = shared(world, gpu)
        world.start(vmi("first", {gpu: 1}))
        instance = world.create(vmi("second", {gpu: 1}))
        world.run_pass()
        assert world.fresh(hold).occupied == 2
        world.bind(pod("hog", {}, cpu="63850m"), "n1")

        launcher = world.launcher(instance)
        world.settle()
        world.settle()

        assert (nodes_of(launcher), world.fresh(hold).occupied) == (["n2"], 1)
        assert not GPUDevice.objects.filter(provisional=True).exists()
