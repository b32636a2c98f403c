from dataclasses import replace

import pytest

from clusters.objects import facts, names, reading
from controlplane.sandbox import manifests
from core.errors import Refusal
from gpus import planner
from gpus.allocation import devices, loading
from gpus.inventory import maintenance
from gpus.models import Node
from gpus.planner.placing import waiters
from gpus.planner.placing.order import in_order
from gpus.planner.placing.placer import Placer
from gpus.planner.placing.requests import Team
from gpus.planner.placing.siting import Outcome
from tenants import tenancy
from tests.world import ACTOR, pod, vm, vmi


def node_of(started):
    return started[1]["spec"].get("nodeName")


def disk(world, name, *terms):
    volume = manifests.local_volume(name, "unused", "local")
    volume["spec"]["nodeAffinity"]["required"]["nodeSelectorTerms"] = list(terms)
    world.see(volume)
    world.see(manifests.claim(name, "acme", "local", volumeName=name))
    return name


def on(*nodes):
    return {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": list(nodes)}]}


def test_whole_nodes_are_kept_whole(world, gpu):
    for name in ("n1", "n2"):
        world.node(name, gpu, 8)
    small = [world.hold(gpu, name=f"small-{number}") for number in range(4)]

    assert {device.node for device in small} == {"n1"}
    assert world.hold(gpu, 8).node == "n2"


def test_gpus_are_not_stranded_behind_exhausted_cpu(world, gpu):
    world.node("lean", gpu, 2, cpu=16)
    world.node("rich", gpu, 4, cpu=128)
    assert node_of(world.start(pod("hungry", {gpu: 1}, cpu="16"))) == "rich"


def test_an_order_that_does_not_fit_blocks_nobody_and_the_oldest_goes_first(world, gpu):
    world.node("n1", gpu, 2)
    world.hold(gpu, name="first")
    big, older, newer = world.order(gpu, 2, "big"), world.order(gpu, 1, "older"), world.order(gpu, 1, "newer")
    world.run_pass()

    assert [world.fresh(device).reason for device in (big, older, newer)] == ["NoCapacity", "", "NoCapacity"]


def test_an_order_that_no_node_could_ever_fit_says_so_and_counts_what_each_rule_excluded(world, gpu):
    world.node("n1", gpu, 4)
    world.see(manifests.node("cpu-only"))
    order = world.order(gpu, 8)
    world.run_pass()

    assert world.fresh(order).reason == "NeverFits"
    assert "could ever fit 8 l40s GPUs" in order.message
    assert order.exclusions == {"doesn't serve the class": 1, "too small even when empty": 1}


def test_all_devices_of_a_workload_go_to_one_node_or_none_does(world, gpu):
    for name in ("n1", "n2"):
        world.node(name, gpu, 2)
    hold = world.hold(gpu)
    job = world.start(pod("job", hold, annotations={names.GPUS: "l40s=2"}))
    assert (node_of(job), world.fresh(hold).node, world.on_demand()[0].phase) == (None, "n1", "Pending")

    world.node("big", gpu, 3)
    world.settle()
    assert (node_of(job), world.fresh(hold).node, world.on_demand()[0].node) == ("big",) * 3


def test_an_idle_hold_sets_aside_cpu_from_other_gpu_workloads_but_not_from_its_own(world):
    gpu = world.gpu_class(cpu_per_gpu="8")
    world.node("n1", gpu, 2, cpu=16)
    hold = world.hold(gpu)

    assert node_of(world.start(pod("greedy", {gpu: 1}, cpu="9"))) is None
    assert world.workload("greedy").reason == "InsufficientResources"
    assert node_of(world.start(pod("own", hold, cpu="8"))) == "n1"


def test_a_gate_opens_only_when_the_nodes_real_pods_leave_room(world, gpu):
    world.node("n1", gpu, 1, pods=1)
    hold = world.hold(gpu)
    leaving = manifests.pod("leaving", "kube-system")
    leaving["metadata"]["deletionTimestamp"] = world.clock.stamp
    world.bind(leaving, "n1")
    job = world.start(pod("job", hold))
    assert (node_of(job), world.fresh(hold).node) == (None, "n1")

    world.remove(leaving)
    world.settle()
    assert node_of(job) == "n1"


def test_pinned_pods_that_are_not_bound_yet_count_for_host_ports(world, gpu):
    world.node("n1", gpu, 2)
    for name in ("a", "b"):
        server = pod(name, {gpu: 1})
        server["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 8080}]
        world.create(server)

    assert [pinned.name for pinned, _ in world.run_pass().pins] == ["a"]
    assert world.workload("b").reason == "HostPortConflict"


def test_a_pod_with_another_gate_takes_no_gpu_until_that_opens(world, gpu):
    world.node("n1", gpu, 1)
    world.start(pod("queued", {gpu: 1}, schedulingGates=[{"name": "kueue.x-k8s.io/admission"}]))

    assert (world.workload("queued").reason, world.status(gpu).free) == ("OtherGates", 1)


def test_a_suspended_tenants_waiting_work_stays_waiting_and_running_work_goes_on(world, gpu):
    world.node("n1", gpu, 1)
    world.start(pod("running", {gpu: 1}))
    world.start(pod("waiting", {gpu: 1}))
    tenancy.update_tenant(world.tenant, {"suspended": True}, actor=ACTOR)
    world.node("n2", gpu, 1)
    world.settle()

    assert (world.workload("running").phase, world.workload("waiting").reason) == (
        "Running",
        "TenantSuspended",
    )


class TestSeveralTogether:
    def serve_all(self, world):
        plan = world.empty_plan()
        queue = in_order(waiters.waiting(plan.after)[0])
        placer = Placer(plan)
        return plan, queue, placer, placer.serve(replace(queue[0], team=Team(tuple(queue), "They need")))

    def test_all_are_placed_if_all_fit(self, world, gpu):
        for name in ("n1", "n2"):
            world.node(name, gpu, 2)
            world.order(gpu, 2, f"for-{name}")

        plan, *_, outcome = self.serve_all(world)

        assert (outcome, sorted(device.node for device in plan.after.devices)) == (
            Outcome.PLACED,
            ["n1", "n2"],
        )

    def test_none_takes_anything_if_one_does_not_fit(self, world, gpu):
        world.node("n1", gpu, 2)
        for name in ("first", "second"):
            world.order(gpu, 2, name)

        plan, *_, outcome = self.serve_all(world)

        assert (outcome, plan.ticks, plan.notes) == (Outcome.WAITS, [], [])
        assert [(device.node, device.reason) for device in plan.after.devices] == [("", "NeverFits")] * 2

    def test_a_shape_that_failed_only_because_of_the_others_fits_afterwards(self, world, gpu):
        world.node("n1", gpu, 2)
        for name in ("first", "second"):
            world.order(gpu, 2, name)
        _, queue, placer, _ = self.serve_all(world)

        assert placer.serve(queue[1]) == Outcome.PLACED


class TestDisks:
    @pytest.fixture
    def gpu(self, world):
        gpu = world.gpu_class(mode="passthrough")
        for number in (1, 2, 3):
            world.node(f"n{number}", gpu, 1, labels={"rack": str(2**53 + number), f"only-{number}": "yes"})
        return gpu

    @pytest.mark.parametrize(
        ("rule", "node"),
        [
            ({"key": "rack", "operator": "In", "values": [str(2**53 + 2)]}, "n2"),
            ({"key": "only-1", "operator": "NotIn", "values": ["yes"]}, "n2"),
            ({"key": "only-3", "operator": "Exists"}, "n3"),
            ({"key": "only-1", "operator": "DoesNotExist"}, "n2"),
            ({"key": "rack", "operator": "Gt", "values": [str(2**53 + 2)]}, "n3"),
            ({"key": "rack", "operator": "Lt", "values": [str(2**53 + 1)]}, None),
        ],
    )
    def test_a_vm_starts_where_its_disk_allows(self, world, gpu, rule, node):
        claims = [disk(world, "data", {"matchExpressions": [rule]})]
        assert node_of(world.start(vmi("guest", "l40s=1", claims=claims))) == node

    def test_every_disk_counts(self, world, gpu):
        not_n2 = {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": ["n2"]}]}
        claims = [disk(world, "a", on("n2", "n3")), disk(world, "b", not_n2)]
        assert node_of(world.start(vmi("guest", "l40s=1", claims=claims))) == "n3"

    def test_disks_that_share_no_node_say_so(self, world, gpu):
        world.start(vmi("guest", "l40s=1", claims=[disk(world, "a", on("n1")), disk(world, "b", on("n2"))]))
        assert world.workload("guest").reason == "VolumesShareNoNode"

    def test_an_unbound_disk_is_waited_for_because_a_pin_cannot_be_undone(self, world, gpu):
        world.see(manifests.claim("data", "acme", "slow"))
        assert node_of(world.start(vmi("guest", "l40s=1", claims=["data"]))) is None
        assert world.workload("guest").reason == "VolumeNotReady"

    def test_a_hold_keeps_its_place_when_its_disks_node_is_full(self, world, gpu):
        hold, _ = world.hold(gpu), world.hold(gpu, name="other")
        world.start(vmi("guest", hold, claims=[disk(world, "data", on("n2"))]))

        assert world.fresh(hold).node == "n1"
        assert "No available node that can reach its disks" in world.workload("guest").message

    def test_a_hold_for_a_stopped_vm_is_placed_by_its_disk(self, world, gpu):
        world.create(vm("guest", {gpu: 1}, claims=[disk(world, "data", on("n3"))]))
        assert world.hold(gpu, for_vm="acme/guest").node == "n3"

    def test_no_move_of_gpuplanes_own_takes_a_hold_from_its_last_workloads_disks(self, world, gpu):
        hold = world.hold(gpu)
        world.remove(*world.start(vmi("guest", hold, claims=[disk(world, "data", on("n1"))])))
        world.remove(next(iter(world.objects.values())))
        world.run_pass()

        assert world.fresh(hold).phase == "Lost"


class TestMoves:
    def test_a_hoster_moves_an_idle_hold_to_the_node_they_name(self, world, gpu):
        for name in ("n1", "n2", "n3"):
            world.node(name, gpu, 1)
        hold = world.hold(gpu)

        devices.move(hold, node="n3", actor=ACTOR)
        world.run_pass()

        assert (world.fresh(hold).node, hold.move_to) == ("n3", "")
        with pytest.raises(Refusal, match="doesn't have 1 l40s GPU free"):
            devices.move(hold, node="nowhere", actor=ACTOR)

    def test_a_node_is_retired_only_while_empty_and_then_gets_nothing(self, world, gpu):
        world.node("n1", gpu, 1)
        hold = world.hold(gpu)
        assert not maintenance.retire(world.cluster.pk, "n1")

        world.release(hold)
        order = world.order(gpu, name="next")
        world.run_pass(before_commit=lambda: maintenance.retire(world.cluster.pk, "n1"))

        assert world.fresh(order).phase == "Pending"
        assert Node.objects.get().draining_since

    def test_a_forecast_says_which_waiting_devices_a_new_node_would_take(self, world, gpu):
        fits, _ = world.order(gpu, 2, "fits"), world.order(gpu, 4, "too-big")
        imagined = reading.read(facts.Node, manifests.node("soon", {gpu.resource_name: 2}))

        assert planner.forecast(loading.load(world.cluster), [imagined], world.clock.now) == {fits.pk: "soon"}
        assert world.status(gpu).allocatable == 0
