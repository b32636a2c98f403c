"""Taking GPUs back from spot work: who goes, and when the owner starts."""

import itertools
from collections import Counter
from datetime import UTC, datetime
from uuid import UUID

import pytest
from hypothesis import given
from hypothesis import strategies as st

from clusters.kube import Forbidden, Unreachable
from clusters.objects import names
from controlplane.sandbox import manifests
from gpus.domain.ledger_rows import Device
from gpus.inventory import maintenance
from gpus.models import GPUDevice, Node, ReclaimTime, UsageRecord
from gpus.planner.placing import victims
from tests.gpus.planner import kubelet
from tests.spot import TERMS
from tests.world import ACTOR, SPOT, PassFailed, member, nodes_of, owned, pod, vmi


def test_the_owners_gate_opens_when_the_borrowers_containers_are_gone_and_not_before(world, market):
    hold = world.hold(market.gpu, 8, lend=True)
    borrower = market.spot("borrower", 8, terminationGracePeriodSeconds=3600)

    owner = market.own("owner", hold)
    assert world.api.stops == {"borrower": 30}
    assert [(w.phase, w.reason) for w in map(world.workload, ("owner", "borrower"))] == [
        ("Waiting", "Reclaiming"),
        ("Stopping", "Reclaimed"),
    ]
    market.is_terminating(borrower)
    world.wait(29)
    world.settle()
    assert nodes_of(owner) == [None]

    # A finalizer keeps the object.
    world.finish(borrower, phase="Failed")
    world.settle()
    assert (nodes_of(owner), world.fresh(hold).lent, world.status(market.gpu).reclaims) == (["n1"], 0, 1)
    assert list(ReclaimTime.objects.values_list("count", "seconds")) == [(1, 29)]


@pytest.mark.parametrize(("own", "given_grace"), [(0, 1), (5, 5), (31, 30)])
def test_a_victim_keeps_a_shorter_grace_of_its_own_but_never_gets_none(world, market, own, given_grace):
    market.spot("cheap", 8, terminationGracePeriodSeconds=own)
    market.own("dear", 1)

    assert world.api.stops == {"cheap": given_grace}


def test_the_event_comes_first_and_neither_its_refusal_nor_the_evictions_stops_the_deletion(
    world, market, monkeypatch
):
    market.spot("cheap", 8)
    request, sent = world.api.request, []

    def refusing(method, path, *args, **options):
        if method != "GET" and "/namespaces/globex/" in path:
            sent.append(path.rpartition("/")[2])
            if method == "POST":
                raise Forbidden("No.", 403)
        return request(method, path, *args, **options)

    monkeypatch.setattr(world.api, "request", refusing)
    market.own("dear", 1)

    assert (sent[0], [each for each in sent if each != "events"]) == ("events", ["eviction", "cheap"])


@pytest.mark.parametrize("fails_at", range(1, 7))
def test_a_crash_at_any_write_changes_nothing(world, market, monkeypatch, fails_at):
    for name in ("old", "young"):
        market.spot(name, 4)
    owner = world.create(pod("owner", {market.gpu: 3}))
    request, writes = world.api.request, itertools.count(1)

    def crashing(method, path, *args, **options):
        is_ours = method != "GET" and "/namespaces/" in path
        if is_ours and not crashed and next(writes) == fails_at:
            crashed.append(True)
            down.append(True)
        if is_ours and down:
            raise Unreachable("The process died.")
        return request(method, path, *args, **options)

    def run():
        try:
            world.settle()
        except PassFailed:
            down.clear()
            world.wait(600)
            world.restart()
            world.settle()

    crashed, down = [], []
    monkeypatch.setattr(world.api, "request", crashing)
    run()
    assert (world.api.stops, nodes_of(owner)) == ({"young": 30}, [None])
    assert ("young", "Reclaimed") in [event[:2] for event in world.api.events]
    world.obey_deletions()
    run()

    assert (crashed, nodes_of(owner), world.status(market.gpu).reclaims) == ([True], ["n1"], 1)
    assert not GPUDevice.objects.filter(overdue=True).exists()


@pytest.mark.parametrize(
    ("sizes", "needed", "chosen"),
    [
        ((2, 2, 2, 2), 1, [3]),
        ((2, 2, 2, 2), 3, [2, 3]),
        ((4, 1, 1, 2), 4, [0]),
        ((4, 2, 1, 1), 5, [0, 3]),
        ((2, 2), 4, []),
    ],
)
def test_the_fewest_and_then_the_youngest_go(world, market, sizes, needed, chosen):
    for number, size in enumerate(sizes):
        market.spot(str(number), size)

    market.own("dear", needed)

    assert sorted(map(int, world.api.stops)) == chosen


@given(st.lists(st.integers(1, 8), min_size=1, max_size=7), st.integers(1, 30))
def test_no_smaller_set_of_victims_would_do(sizes, needed):
    def victim(number, size):
        own, at = UUID(int=number), datetime.fromtimestamp(number, UTC)
        device = Device(
            id=own, tenant_id=own, gpu_class_id=own, name="", count=size, created_at=at, attachment_id=own
        )
        return victims.Victim((device,), Counter(gpus=size))

    needed = min(needed, sum(sizes))
    chosen = victims.fewest(Counter(gpus=needed), itertools.starmap(victim, enumerate(sizes)))

    assert sum(each.frees["gpus"] for each in chosen) >= needed
    assert all(sum(fewer) < needed for fewer in itertools.combinations(sizes, len(chosen) - 1))


def test_a_node_with_room_comes_first_then_the_one_with_the_fewest_victims(world, market):
    for name in ("a", "b"):
        market.spot(name, 4)
    world.node("n2", market.gpu, 8)
    market.spot("whole", 8)
    world.node("n3", market.gpu, 8)

    assert (nodes_of(market.own("first", 8)), world.api.stops) == (["n3"], {})
    market.own("second", 8)
    assert list(world.api.stops) == ["whole"]


def test_small_orders_dont_follow_the_youngest_victims_onto_every_whole_node(world, market):
    world.node("n2", market.gpu, 8)
    for number in range(16):
        market.spot(f"s{number}", 1, nodeSelector={"kubernetes.io/hostname": f"n{number % 2 + 1}"})

    for name in ("first", "second", "whole"):
        owner = market.own(name, 8 if name == "whole" else 1)
        market.victims_go()

    assert nodes_of(owner) == ["n1"]


def test_spot_isnt_spared_at_the_cost_of_a_whole_node(world, market):
    market.own("first", 4)
    market.spot("cheap", 4)
    world.node("n2", market.gpu, 8)

    small, whole = market.own("small", 1), market.own("whole", 8)
    market.victims_go()

    assert nodes_of(small, whole) == ["n1", "n2"]


def test_pods_that_arrive_together_take_the_youngest_too(world, market):
    world.node("n2", market.gpu, 8)
    for node in ("n1", "n2"):
        there = {"nodeSelector": {"kubernetes.io/hostname": node}}
        market.own(f"on-{node}", 6, **there)
        for name in "ab":
            market.spot(f"{node}{name}", 1, **there)

    for name in ("first", "second"):
        world.create(pod(name, {market.gpu: 1}))
    world.settle()

    assert sorted(world.api.stops) == ["n2a", "n2b"]


def test_in_a_reservation_a_workload_takes_a_seat_that_nobody_has_borrowed(world, market):
    world.node("n2", market.gpu, 8)
    world.reserve(market.gpu, 2, lend=True)
    (borrowed,) = nodes_of(market.spot("cheap", 8))

    assert nodes_of(market.own("first", 4)) not in ([None], [borrowed])
    assert not world.api.stops


def test_a_pod_that_its_tenant_has_deleted_is_hurried_in_place_of_a_running_one(world, market):
    old = market.spot("old", 4, terminationGracePeriodSeconds=3600)
    market.spot("young", 4)
    market.is_terminating(old)

    market.own("dear", 4)

    assert world.api.stops == {"old": 30}


def test_a_group_is_reclaimed_whole_and_only_if_no_lone_pod_will_do(world, market):
    world.node("n2", market.gpu, 8)
    world.node("n3", market.gpu, 8)
    market.spot("lone", 8)
    market.spot_group("g", 2, 8)

    market.own("first", 1)
    assert list(world.api.stops) == ["lone"]
    market.own("second", 8)
    assert sorted(world.api.stops) == ["g0", "g1", "lone"]

    # Its controller is quick to replace the first, while the second hasn't been seen to end.
    world.node("n4", market.gpu, 8)
    replacement, _ = world.start(member("g2", {market.gpu: 8}, "g", 2, "globex", SPOT))
    assert world.reasons(replacement) == ["WaitingForGroup"]


def test_an_owners_group_waits_whole_for_its_last_victim(world, market):
    market.spot("cheap", 8)
    world.node("n2", market.gpu, 8)
    members = [world.create(member(name, {market.gpu: 8}, "g", 2)) for name in "ab"]
    world.settle()
    assert world.reasons(*members) == ["Reclaiming"] * 2

    market.victims_go()
    assert sorted(nodes_of(*members)) == ["n1", "n2"]


@pytest.mark.parametrize(
    "hindrance",
    [
        {"cpu": "65"},
        {"nodeSelector": {"example.com/none": "has-this"}},
        {"schedulingGates": [{"name": "example.com/queue"}]},
        {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "missing"}}]},
        {"annotations": {names.GROUP: "g", names.GROUP_SIZE: "2"}},
    ],
    ids=lambda hindrance: next(iter(hindrance)),
)
@pytest.mark.parametrize("has_a_hold", [False, True])
def test_nothing_is_reclaimed_for_a_pod_that_cant_start(world, market, hindrance, has_a_hold):
    ask = world.hold(market.gpu, 8, lend=True) if has_a_hold else 8
    market.spot("cheap", 8)

    assert (nodes_of(market.own("dear", ask, **hindrance)), world.api.stops) == ([None], {})


def test_nor_for_a_group_or_a_reservation_of_which_only_a_part_fits_or_that_is_over_quota(world, market):
    market.spot("cheap", 8)
    world.reserve(market.gpu, 2)
    world.reserve(market.gpu, 2, hours=(0, 1))
    for name in "ab":
        world.start(member(name, {market.gpu: 8}, "large", 2))
    world.quota(4, tenant=world.add_tenant("hooli"))
    for name in "cd":
        world.start(member(name, {market.gpu: 4}, "dear", 2, "hooli"))

    assert (world.workload("c").reason, world.api.stops) == ("QuotaExceeded", {})


def test_a_vm_reclaims_only_once_its_pod_shows_that_it_fits(world):
    gpu = world.gpu_class(mode="passthrough", **TERMS)
    world.node("n1", gpu, 8)
    _, launcher = world.start(vmi("borrower", {gpu: 8}, annotations=SPOT))
    owner = world.create(vmi("owner", {gpu: 8}))
    world.settle()
    assert not world.api.stops

    own_launcher = world.launcher(owner)
    world.settle()
    assert (list(world.api.stops), nodes_of(own_launcher)) == ([launcher["metadata"]["name"]], [None])
    assert ("borrower", "Reclaimed") in [event[:2] for event in world.api.events]

    # Its VMI lingers, as behind a finalizer.
    world.obey_deletions()
    world.settle()
    assert nodes_of(own_launcher) == ["n1"]
    assert not UsageRecord.objects.filter(kind="spot", ended_at=None).exists()


def test_a_vm_whose_ended_pod_lingers_is_not_placed_again_for_it(world):
    gpu = world.gpu_class(mode="passthrough", **TERMS)
    world.node("n1", gpu, 8)
    borrower, launcher = world.start(vmi("borrower", {gpu: 8}, annotations=SPOT))
    (device,) = world.on_demand()
    world.start(vmi("owner", {gpu: 8}))

    world.finish(launcher, phase="Failed")
    world.settle()
    world.see(borrower)
    world.restart()
    world.settle()

    assert world.told(device)[-1] == "Reclaimed"


def test_a_victim_that_was_never_bound_holds_nobody_up_with_a_finalizer(world, market):
    cheap = world.create(pod("cheap", {market.gpu: 8}, "globex", SPOT))
    world.run_pass()
    world.api.pins.clear()
    owner = market.own("dear", 8)
    assert (list(world.api.stops), nodes_of(owner, cheap)) == (["cheap"], [None, None])

    market.is_terminating(cheap)

    assert nodes_of(owner) == ["n1"]


def test_spot_that_the_same_pass_would_place_and_reclaim_just_waits(world, market):
    cheap = world.create(pod("cheap", {market.gpu: 8}, "globex", SPOT))

    assert world.reserve(market.gpu, 1, hours=(0, 1)).phase == "Active"
    assert (world.reasons(cheap), world.api.pins, world.api.stops) == (["NoCapacity"], {}, {})


def test_an_order_is_billed_from_when_the_spot_work_has_left(world, market):
    market.spot("cheap", 6)
    small, large = world.hold(market.gpu, 2, "small"), world.hold(market.gpu, 4, "large")
    assert (small.reason, large.reason, large.metered) == ("", "Reclaiming", None)
    world.wait(20)

    market.victims_go()

    assert (world.fresh(large).reason, world.told(large)[-2:]) == ("", ["Reclaiming", "Cleared"])
    assert UsageRecord.objects.get(device="large").started_at == world.clock.now
    assert list(ReclaimTime.objects.values_list("count", "seconds")) == [(1, 20)]


@pytest.mark.parametrize("is_lost_first", [False, True])
def test_a_hold_that_moves_onto_spot_work_keeps_its_past_usage(world, market, is_lost_first):
    hold = world.hold(market.gpu, 8)
    world.node("n2", market.gpu, 8)
    market.spot("cheap", 8)
    began = UsageRecord.objects.get(device=hold.name).started_at
    world.wait(86400)

    left = world.clock.now
    if is_lost_first:
        world.remove(market.node)
    else:
        maintenance.drain(Node.objects.get(name="n1"), actor=ACTOR)
    world.settle()
    world.wait(20)
    market.victims_go()

    records = UsageRecord.objects.filter(device=hold.name).order_by("started_at")
    assert list(records.values_list("started_at", "ended_at")) == [(began, left), (world.clock.now, None)]


def test_nobody_sits_out_a_second_notice_for_a_later_request(world, market):
    for name in ("old", "young"):
        market.spot(name, 3)
    first = market.own("first", 4)
    world.wait(25)
    second, hold = market.own("second", 2), world.hold(market.gpu, 2)
    assert list(world.api.stops) == ["young", "old"]

    world.remove(*(obj for obj in list(world.objects.values()) if obj["metadata"]["name"] == "young"))
    world.settle()

    assert (nodes_of(first, second), world.fresh(hold).reason) == (["n1", None], "Reclaiming")


def test_the_owner_of_a_hold_that_isnt_lent_waits_for_no_neighbours_reclaim(world, market):
    hold = world.hold(market.gpu, 4)
    market.spot("cheap", 4)
    dear = market.own("dear", 4)

    assert nodes_of(dear, market.own("owner", hold)) == [None, "n1"]


EVERYONE = {"labelSelector": {}, "namespaceSelector": {}, "topologyKey": "zone"}
APART = {"affinity": {"podAntiAffinity": {names.REQUIRED: [EVERYONE]}}}


@pytest.mark.parametrize(
    ("borrowers", "owners"), [(APART, {}), ({}, APART)], ids=["the borrower's", "the owner's"]
)
def test_anti_affinity_with_spot_work_on_another_node_reclaims_it(world, market, borrowers, owners):
    world.remove(market.node)
    world.node("held", market.gpu, 8, labels={"zone": "a"})
    hold = world.hold(market.gpu, 8)
    world.node("other", market.gpu, 8, labels={"zone": "a"})
    market.spot("cheap", 1, **borrowers)

    owner = market.own("owner", hold, **owners)
    assert (world.reasons(owner), list(world.api.stops)) == (["Reclaiming"], ["cheap"])
    market.victims_go()
    assert nodes_of(owner) == ["held"]


@pytest.mark.parametrize(("borrowed", "node"), [(8, None), (4, "n1")])
def test_the_only_company_that_a_pod_may_have_is_not_reclaimed_for_it(world, market, borrowed, node):
    world.start(pod("company", {market.gpu: borrowed}, annotations=SPOT, labels={"app": "cache"}))
    term = {"labelSelector": {"matchLabels": {"app": "cache"}}, "topologyKey": "kubernetes.io/hostname"}

    dear = market.own("dear", 4, affinity={"podAffinity": {names.REQUIRED: [term]}})

    assert (nodes_of(dear), world.api.stops) == ([node], {})


def with_port(obj):
    obj["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
    return obj


def with_cpu(obj):
    obj["spec"]["containers"][0]["resources"]["requests"]["cpu"] = "40"
    return obj


def with_a_disk(obj):
    disk = {"name": "disk", "awsElasticBlockStore": {"volumeID": obj["metadata"]["name"]}}
    obj["spec"]["volumes"] = [disk]
    return obj


@pytest.mark.parametrize("taking", [with_port, with_cpu, with_a_disk])
def test_whatever_else_spot_work_takes_is_reclaimed_too(world, market, taking):
    driver = {"name": "ebs.csi.aws.com", "nodeID": "n1", "allocatable": {"count": 1}}
    world.see(manifests.manifest("storage.k8s.io/v1", "CSINode", "n1", spec={"drivers": [driver]}))
    world.start(taking(pod("cheap", {market.gpu: 1}, "globex", SPOT)))
    second, _ = world.start(taking(pod("second", {market.gpu: 1}, "globex", SPOT)))
    market.spot("harmless", 1)

    owner, _ = world.start(taking(pod("owner", {market.gpu: 1})))
    assert (world.reasons(owner), list(world.api.stops)) == (["Reclaiming"], ["cheap"])
    market.victims_go()
    assert nodes_of(owner, second) == ["n1", None]


def test_a_drain_reclaims_and_a_restarting_device_plugin_does_not(world, market):
    world.hold(market.gpu, 4)
    market.spot("cheap", 4)
    world.advertise(market.node, market.gpu, 0)
    world.settle()
    assert not world.api.stops

    maintenance.drain(Node.objects.get(), actor=ACTOR)
    world.settle()
    assert list(world.api.stops) == ["cheap"]


def test_a_reclaimed_pods_replacement_is_admitted_and_waits_at_the_gate(world, market):
    def replica(name):
        return owned(pod(name, {market.gpu: 8}, "globex", SPOT), "ReplicaSet")

    world.quota(8, tenant=market.globex)
    world.start(replica("first"))
    owner = market.own("owner", 8)
    second, _ = world.start(replica("second"))
    market.victims_go()
    assert (nodes_of(owner), world.reasons(second)) == (["n1"], ["NoCapacity"])

    kubelet.report(world, owner, phase="Succeeded")
    world.settle()
    assert nodes_of(second) == ["n1"]
