from collections import Counter

import pytest

from clusters.objects import facts, names, reading
from clusters.objects.facts.groups import POD_GROUPS, Marker
from controlplane.sandbox import manifests
from gpus.allocation import loading, quotas
from gpus.inventory import cluster_changes
from gpus.models import GPUDevice
from tests import markers
from tests.world import ACTOR, Refused, member, nodes_of, pod, vmi
from workers.machines.pools.forecasting import Forecast

pytestmark = pytest.mark.both_sources

ON_ONE_FABRIC = {names.SAME_FABRIC: "true"}


@pytest.fixture
def gpu(world):
    return world.gpu_class(fabric_label="net")


def fleet(world, gpu, fabrics="aaa"):
    return [world.node(f"{f}{number}", gpu, 8, labels={"net": f}) for number, f in enumerate(fabrics)]


def create(world, gpu, group, size, count=None, gpus=8, **options):
    return [
        world.create(member(f"{group}-{n}", {gpu: gpus}, group, size, **options))
        for n in range(count or size)
    ]


def fabrics_of(pods):
    return [node and node[0] for node in nodes_of(*pods)]


def test_it_takes_no_gpu_and_no_quota_until_it_is_whole(world, gpu):
    fleet(world, gpu)
    quota = world.quota(24)
    pods = create(world, gpu, "train", 3, count=2)
    world.settle()

    assert (nodes_of(*pods), quotas.standings([quota])[0].used) == ([None] * 2, 0)
    row = world.workload("train-0")
    assert (row.reason, row.group, "has 2 of its 3 members" in row.message) == (
        "WaitingForGroup",
        "train",
        True,
    )

    pods.append(world.create(member("train-2", {gpu: 8}, "train", 3)))
    world.settle()
    assert (fabrics_of(pods), quotas.standings([quota])[0].used) == (["a"] * 3, 24)


@pytest.mark.parametrize("marker", Marker)
@pytest.mark.parametrize("short_of", ["NoCapacity", "QuotaExceeded"])
def test_of_two_groups_that_arrive_interleaved_one_gets_all_and_the_other_follows(
    world, gpu, marker, short_of
):
    fleet(world, gpu, "aaa" if short_of == "NoCapacity" else "aaaa")
    if short_of == "QuotaExceeded":
        world.quota(24)
    pods = {"x": [], "y": []}
    for group in pods if marker in POD_GROUPS else ():
        world.see(markers.pod_group(POD_GROUPS[marker], group, "acme", 4))
    for number in range(4):
        for group, own in pods.items():
            own.append(world.create(markers.marked(pod(f"{group}{number}", {gpu: 4}), marker, group, 4)))
            world.settle()

    assert (all(nodes_of(*pods["x"])), nodes_of(*pods["y"])) == (True, [None] * 4)
    assert world.reasons(*pods["y"]) == [short_of] * 4

    world.finish(*pods["x"])
    world.settle()
    assert all(nodes_of(*pods["y"]))


def test_a_launcher_without_gpus_counts_and_is_not_gated(world, gpu):
    fleet(world, gpu)
    workers = create(world, gpu, "mpi", 3, count=2)
    world.settle()
    assert nodes_of(*workers) == [None] * 2

    launcher = world.create(member("launcher", {}, "mpi", 3))
    world.settle()

    assert (all(nodes_of(*workers)), launcher["spec"].get("schedulingGates")) == (True, None)


def test_a_member_that_cannot_start_keeps_all_waiting(world, gpu):
    fleet(world, gpu)
    ready = world.create(member("ready", {gpu: 1}, "g", 2))
    gated = world.create(member("gated", {gpu: 1}, "g", 2, schedulingGates=[{"name": "example.com/queue"}]))
    world.settle()
    assert world.reasons(ready, gated) == ["WaitingForGroup", "OtherGates"]

    gated["spec"]["schedulingGates"].pop(0)
    world.see(gated)
    world.settle()
    assert all(nodes_of(ready, gated))


def test_members_beyond_its_size_follow_one_by_one(world, gpu):
    fleet(world, gpu)
    pods = create(world, gpu, "elastic", 2, count=4)
    world.settle()

    assert Counter(fabrics_of(pods)) == {"a": 3, None: 1}


def test_a_failed_members_gpus_wait_for_its_replacement_and_not_for_ever(world, gpu):
    fleet(world, gpu, "aa")
    first, second = create(world, gpu, "train", 2)
    world.settle()
    older = world.order(gpu, 8)
    world.finish(first, phase="Failed")
    world.run_pass()
    world.wait(10)
    again = world.create(member("again", {gpu: 8}, "train", 2))
    world.settle()
    assert (nodes_of(again), world.fresh(older).phase) == (nodes_of(first), "Pending")

    world.finish(second, phase="Failed")
    for seconds in (0, 91):
        world.wait(seconds)
        world.run_pass()
    assert world.fresh(older).phase == "Bound"


def test_a_replacement_is_served_before_older_orders_when_its_node_has_gone(world, gpu):
    nodes = fleet(world, gpu, "aa")
    first, _ = create(world, gpu, "train", 2)
    world.settle()
    older = world.order(gpu, 8)
    world.remove(first, *(node for node in nodes if [node["metadata"]["name"]] == nodes_of(first)))
    again = world.create(member("again", {gpu: 8}, "train", 2))
    world.run_pass()

    world.node("new", gpu, 8)
    world.settle()

    assert (nodes_of(again), world.fresh(older).phase) == (["new"], "Pending")


def test_a_group_keeps_no_more_than_it_pays_for_and_no_larger_member_goes_first(world, gpu):
    fleet(world, gpu, "aa")
    sizes = {"small": 1, "other": 1, "large": 8}
    _, other, large = (world.create(member(name, {gpu: gpus}, "g", 3)) for name, gpus in sizes.items())
    world.settle()
    world.remove(large)
    assert world.status(gpu).max_free_per_node == 8

    again = world.start(member("again", {gpu: 8}, "g", 3))[1]
    older = world.order(gpu, 7)
    world.remove(other)
    greedy = world.start(member("greedy", {gpu: 7}, "g", 3))[1]

    assert (nodes_of(again, greedy), world.fresh(older).phase) == ([*nodes_of(large), None], "Pending")
    world.wait(91)
    world.settle()
    assert (nodes_of(greedy), world.fresh(older).phase) == ([None], "Bound")


def test_a_member_that_is_stuck_terminating_has_a_replacement_that_goes_first(world, gpu):
    fleet(world, gpu, "aa")
    stuck, _ = create(world, gpu, "train", 2)
    world.settle()
    older = world.order(gpu, 8)
    stuck["metadata"]["deletionTimestamp"] = world.clock.stamp
    world.see(stuck)
    _, again = world.start(member("again", {gpu: 8}, "train", 2))

    world.node("new", gpu, 8)
    world.settle()

    assert (nodes_of(again), world.fresh(older).phase) == (["new"], "Pending")


def test_a_group_that_is_deleted_pod_by_pod_keeps_nothing(world, gpu):
    fleet(world, gpu, "aa")
    pods = create(world, gpu, "train", 2)
    world.settle()
    for each in pods:
        world.remove(each)
        world.run_pass()

    assert world.status(gpu).free == 16


def test_an_earlier_run_under_the_same_name_does_not_count(world, gpu):
    fleet(world, gpu)
    done = create(world, gpu, "nightly", 2)
    world.settle()
    world.finish(*done)
    world.wait(60)
    lone = member("next-0", {gpu: 8}, "nightly", 2)
    lone["metadata"]["ownerReferences"][0]["uid"] = "another-job"

    assert world.reasons(world.start(lone)[1]) == ["WaitingForGroup"]


def test_a_leader_whose_workers_come_only_once_it_runs_does_not_wait_for_ever(world, gpu):
    fleet(world, gpu)
    leader, *workers = (
        markers.marked(pod(f"lws-{n}", {gpu: 8}), Marker.LEADER_WORKER_SET, "key", 3) for n in range(3)
    )
    leader["metadata"]["labels"]["leaderworkerset.sigs.k8s.io/worker-index"] = "0"
    leader = world.start(leader)[1]
    assert nodes_of(leader) == [None]

    world.wait(11)
    first = (world.settle(), world.start(workers[0])[1])[1]
    assert fabrics_of([leader, first]) == ["a", None]
    assert all(nodes_of(world.start(workers[1])[1], first))


def test_a_missing_pod_group_is_waited_for_unless_the_cluster_has_no_such_kind(world, gpu):
    fleet(world, gpu)
    world.serve(POD_GROUPS[Marker.KAI], served=False)
    volcano, kai = (
        world.start(markers.marked(pod(m.lower(), {gpu: 1}), m, m.lower(), 1))[1]
        for m in (Marker.VOLCANO, Marker.KAI)
    )
    assert (world.reasons(volcano), fabrics_of([kai])) == (["WaitingForGroup"], ["a"])

    world.see(markers.pod_group(POD_GROUPS[Marker.VOLCANO], "volcano", "acme", 1))
    world.settle()
    assert all(nodes_of(volcano))


def test_all_members_and_their_replacements_get_one_class_of_a_shared_resource(world):
    cluster_changes.update(world.cluster, {"class_fallback": "when_full"}, actor=ACTOR)
    cheap, dear = (
        world.gpu_class(name, resource_name="x.io/gpu", node_selector={"net": name}, price_per_gpu_hour=price)
        for price, name in enumerate("cd")
    )
    fleet(world, dear, "cdd")
    first, second = create(world, cheap, "train", 2)
    world.settle()
    world.finish(first, phase="Failed")

    _, again = world.start(member("again", {cheap: 8}, "train", 2))

    assert fabrics_of([first, second, again]) == ["d"] * 3


def test_vms_start_together_too(world):
    gpu = world.gpu_class(mode="passthrough")
    fleet(world, gpu, "aa")
    marks = {names.GROUP: "pair", names.GROUP_SIZE: "2"}
    _, first = world.start(vmi("first", {gpu: 8}, annotations=marks))
    assert nodes_of(first) == [None]

    assert all(nodes_of(world.start(vmi("second", {gpu: 8}, annotations=marks))[1], first))


def test_it_fills_its_holds_and_pays_on_demand_only_for_the_rest(world, gpu):
    fleet(world, gpu, "aaaa")
    quota = world.quota(24)
    world.reserve(gpu, 2)
    pods = create(world, gpu, "train", 3)
    world.settle()

    assert (all(nodes_of(*pods)), quotas.standings([quota])[0].used) == (True, 24)
    assert sorted(bool(device.within) for device in world.on_demand()) == [False, True, True]


@pytest.mark.plugin_only
def test_machines_are_worth_buying_only_for_as_many_whole_groups_as_the_quota_allows(world, gpu):
    world.quota(24)
    for group in ("x", "y"):
        create(world, gpu, group, 2)
    create(world, gpu, "incomplete", 2, count=1)
    world.settle()
    nodes = [
        reading.read(facts.Node, node | {"metadata": node["metadata"] | {"uid": "new"}})
        for node in (manifests.node(f"new-{n}", {gpu.resource_name: 8}) for n in range(5))
    ]

    def needed(most):
        return Forecast(loading.load(world.cluster), [], world.clock.now).needed(gpu.offer, nodes[:most])

    assert (needed(5), needed(1)) == (2, 0)


class TestFabrics:
    def test_it_prefers_the_smallest_fabric_that_takes_it_whole(self, world, gpu):
        fleet(world, gpu, "abbccc")
        pods = create(world, gpu, "train", 2)
        world.settle()

        assert fabrics_of(pods) == ["b", "b"]

    @pytest.mark.parametrize(("annotations", "expected"), [({}, {"a", "b"}), (ON_ONE_FABRIC, {None})])
    def test_it_spans_fabrics_only_if_it_may(self, world, gpu, annotations, expected):
        fleet(world, gpu, "aab")
        world.start(pod("other", {gpu: 1}, nodeSelector={"net": "a"}))
        pods = create(world, gpu, "train", 2, annotations=annotations)
        world.settle()

        assert set(fabrics_of(pods)) == expected

    def test_a_replacement_stays_on_the_fabric(self, world, gpu):
        nodes = fleet(world, gpu, "aab")
        first, _ = create(world, gpu, "train", 2, annotations=ON_ONE_FABRIC)
        world.settle()
        world.remove(first, *(node for node in nodes if [node["metadata"]["name"]] == nodes_of(first)))
        _, again = world.start(member("again", {gpu: 8}, "train", 2, annotations=ON_ONE_FABRIC))
        assert nodes_of(again) == [None]

        world.node("a9", gpu, 8, labels={"net": "a"})
        world.settle()
        assert nodes_of(again) == ["a9"]


class TestBadInput:
    @pytest.mark.parametrize(
        ("annotations", "words"),
        [
            ({names.GROUP: "g", names.GROUP_SIZE: size}, "whole number from 1 to 1024")
            for size in ("four", "", "0", "-1", "1.5", "1025", "٤")
        ]
        + [
            ({names.GROUP_SIZE: "2"}, "needs gpuplane.io/group"),
            ({names.GROUP: "g", names.GROUP_SIZE: "2", names.SAME_FABRIC: "maybe"}, '"true" or "false"'),
        ],
    )
    def test_a_malformed_marker_is_refused_by_name(self, world, gpu, annotations, words):
        with pytest.raises(Refused, match=words):
            world.create(pod("odd", {gpu: 1}, annotations=annotations))
        assert not GPUDevice.objects.exists()

    def test_members_that_disagree_on_the_size_take_nothing(self, world, gpu):
        fleet(world, gpu)
        pods = [world.create(member(f"m{size}", {gpu: 1}, "g", size)) for size in (2, 3)]
        world.settle()

        assert (world.reasons(*pods), world.status(gpu).free) == (["InvalidRequest"] * 2, 24)
        assert "disagree on its size: 2, 3" in world.workload("m2").message

    @pytest.mark.parametrize(("size", "annotations"), [(4, {}), (3, ON_ONE_FABRIC)])
    def test_a_group_larger_than_the_fleet_or_any_fabric_never_fits(self, world, gpu, size, annotations):
        fleet(world, gpu, "aab")
        pods = create(world, gpu, "huge", size, annotations=annotations)
        world.settle()

        assert set(world.reasons(*pods)) == {"NeverFits"}
