"""Taking GPUs back from spot work: for whom, and when the owner starts."""

import itertools

import pytest

from clusters.kube import Forbidden, Unreachable
from clusters.objects import names
from controlplane.sandbox import manifests
from gpus.inventory import maintenance
from gpus.models import GPUDevice, Node, ReclaimTime, UsageRecord
from tests.gpus.planner import kubelet
from tests.spot import TERMS
from tests.world import ACTOR, SPOT, PassFailed, member, nodes_of, owned, pod, vmi

pytestmark = pytest.mark.both_sources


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
