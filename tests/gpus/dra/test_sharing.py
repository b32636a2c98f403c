"""Pods that name one claim."""

from datetime import timedelta

import pytest
from django.db.models import Q
from hypothesis import given
from hypothesis import strategies as st

from clusters.objects import names
from controlplane.sandbox import dra
from gpus.allocation import devices, holdings
from gpus.inventory import classes
from gpus.models import Attachment, GPUDevice, UsageRecord
from tenants import tenancy
from tests.dra_world import ClaimingWorld
from tests.gpus.dra import claiming_pod, told
from tests.gpus.planner import usage
from tests.world import ACTOR, SPOT, nodes_of, owned, pod, temporary_world


@pytest.fixture
def claim(world, gpu):
    world.dra_node("n1", dra.cards(2), cpu=4)
    return world.see(dra.claim("shared", "acme", dra.request(dra.NVIDIA, 2)))


def start(world, claim, *pod_names, **options):
    pods = [world.create(dra.pod(name, claim, **options)) for name in pod_names]
    world.settle()
    return pods


def billed():
    """Who was billed for how many seconds, in order."""
    records = UsageRecord.objects.order_by("started_at", "pk")
    return [
        (each.workload, each.ended_at and round((each.ended_at - each.started_at).total_seconds()))
        for each in records
    ]


def test_it_is_one_device_that_passes_on_and_counts_once_in_the_quota(world, gpu, claim):
    world.quota(2)
    a, b, c = start(world, claim, "a", "b", "c")
    (device,) = world.on_demand()
    assert (nodes_of(a, b, c), world.status(gpu).in_use, world.status(gpu).used_by_others) == (
        ["n1"] * 3,
        2,
        0,
    )
    assert world.workload("c").devices == [device.name]

    for each in (a, c, b):
        assert world.on_demand() == [device]
        world.wait(60)
        world.finish(each)
        world.restart()
        world.run_pass()

    assert (billed(), world.on_demand()) == ([("Pod/acme/a", 60), ("Pod/acme/b", 120)], [])
    assert not Attachment.objects.exists()


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_pods_that_all_end_between_two_passes_are_billed_to_the_last_end(world, claim, order):
    pods = dict(zip("ab", start(world, claim, "a", "b"), strict=True))

    for name in order:
        world.wait(60)
        world.finish(pods[name])
    world.wait(60)
    world.run_pass()

    assert (sum(seconds for _, seconds in billed()), world.on_demand()) == (120, [])


def test_one_that_is_past_the_gate_keeps_the_gpus_though_it_is_not_bound_yet(world, gpu, claim):
    (first,) = start(world, claim, "first")
    second = world.create(dra.pod("second", claim))
    world.run_pass()
    cleared = world.api.claim_writes["shared"]["metadata"]["annotations"][names.CLEARED_FOR]
    assert set(cleared.split(",")) == {each["metadata"]["uid"] for each in (first, second)}

    world.finish(first)
    rival = world.order(gpu, tenant=world.add_tenant("globex"))
    world.settle()

    assert (world.fresh(rival).phase, told(world, "second")) == ("Pending", ("Running", ""))
    assert billed()[-1] == ("Pod/acme/second", None)


def test_they_share_the_hold_that_the_first_names(world, gpu, claim):
    hold = world.hold(gpu, 2)
    a, b = start(world, claim, "a", "b", annotations={names.DEVICES: hold.name})

    world.finish(a)
    world.run_pass()
    assert (world.fresh(hold).attachment.name, world.on_demand()) == ("b", [])

    world.release(hold)
    start(world, claim, "late")
    assert told(world, "late") == ("Waiting", "ClaimShared")
    world.finish(b)
    world.settle()
    assert (world.fresh(hold), told(world, "late"), len(world.on_demand())) == (None, ("Running", ""), 1)


def test_a_reclaim_stops_them_all_at_once(world, gpu, claim):
    start(world, claim, "a", "b", annotations=SPOT)

    world.start(pod("owner", "l40s=2"))

    assert (set(world.api.stops), told(world, "b")) == ({"a", "b"}, ("Stopping", "Reclaimed"))
    world.obey_deletions()
    world.settle()
    assert told(world, "owner") == ("Running", "")


def test_so_does_the_firm_end_of_their_hold(world, gpu, claim):
    hold = world.hold(gpu, 2, expires_at=world.clock.now + timedelta(hours=1), on_expiry="stop")
    start(world, claim, "a", "b", annotations={names.DEVICES: hold.name})

    world.wait(3601)
    world.run_pass()

    assert set(world.api.stops) == {"a", "b"}


@pytest.mark.parametrize(("is_committed", "stopped"), [(False, {"a", "b"}), (True, set())])
def test_a_spent_budget_stops_them_all_unless_they_are_in_a_commitment(
    world, gpu, claim, is_committed, stopped
):
    if is_committed:
        world.reserve(gpu, 1, 2, hours=(0, 1), price_per_gpu_hour=1)
    start(world, claim, "a", "b")

    (found,) = holdings.of([world.tenant.pk], without_commitments=True).values()

    assert ({each.name for each in found.instances}, told(world, "b")) == (stopped, ("Running", ""))


def test_no_pod_is_stopped_at_the_deadline_of_another(world, gpu, claim):
    (short,) = start(world, claim, "short", activeDeadlineSeconds=60)
    start(world, claim, "server")
    world.finish(short)

    booking = world.reserve(
        gpu, 1, 2, tenant=world.add_tenant("globex"), hours=(72, 73), price_per_gpu_hour=1
    )
    world.wait(3600)
    world.run_pass()

    assert (booking.phase, world.api.stops) == ("Rejected", {})


def test_one_that_would_outlast_the_deadline_of_a_claim_made_from_a_template_waits(world, claim):
    first, _ = world.start(claiming_pod(world, "first", activeDeadlineSeconds=600))
    made = world.named(
        "ResourceClaim", first["status"]["resourceClaimStatuses"][0]["resourceClaimName"], "acme"
    )

    start(world, made, "endless")
    start(world, made, "brief", activeDeadlineSeconds=60)

    assert (told(world, "endless"), told(world, "brief")) == (("Waiting", "ClaimShared"), ("Running", ""))


def test_a_claim_that_is_being_deleted_takes_no_more_pods_and_says_so(world, claim):
    start(world, claim, "first")
    claim["metadata"]["deletionTimestamp"] = world.clock.stamp
    world.see(claim)

    start(world, claim, "second")
    world.wait(6)
    world.run_pass()

    assert "which is being deleted" in world.workload("second").message
    assert (told(world, "first"), told(world, "second")) == (("Running", ""), ("Waiting", "ClaimNotReady"))


def test_adopted_pods_that_share_only_some_claims_are_billed_for_each_card_once(world):
    world.see(dra.device_class(dra.NVIDIA, dra.has(dra.NVIDIA)))
    world.dra_node("n1", dra.cards(4))
    both, own = (world.see(dra.claim(name, "acme", dra.request(dra.NVIDIA))) for name in ("both", "own"))
    first = world.bind(world.see(dra.pod("first", both)), "n1")
    world.bind(world.see(dra.pod("second", both, own)), "n1")
    gpu = world.dra_class()
    assert world.status(gpu).in_use == 2

    world.wait(60)
    world.remove(first)
    world.run_pass()
    world.wait(60)

    assert (world.status(gpu).in_use, usage.gpu_seconds(world.clock.now)) == (2, pytest.approx(2 * 120))


def test_a_suspended_tenant_starts_no_more_of_them(world, claim):
    start(world, claim, "first")
    second = world.create(dra.pod("second", claim))

    tenancy.update_tenant(world.tenant, {"suspended": True}, actor=ACTOR)
    world.settle()

    assert (nodes_of(second), told(world, "second")) == ([None], ("Waiting", "TenantSuspended"))


def test_one_waits_for_room_on_the_node_and_under_the_cap_of_all_together(world, gpu, claim):
    (first,) = start(world, claim, "first", cpu="2")
    start(world, claim, "large", cpu="3")
    assert "too little CPU" in world.workload("large").message

    classes.update(gpu, {"max_cpu_per_gpu": "1500m"}, actor=ACTOR)
    start(world, claim, "small", cpu="2")
    assert "at most 3 CPU" in world.workload("small").message

    world.finish(first)
    world.settle()
    assert [told(world, name)[0] for name in ("large", "small")] == ["Running", "Waiting"]


def test_one_that_has_other_gpus_too_waits_until_the_claim_is_its_own(world, claim):
    world.dra_node("n2", dra.cards(3))
    (first,) = start(world, claim, "first")
    more = world.see(dra.template("more", "acme", dra.request(dra.NVIDIA)))

    _, greedy = world.start(dra.pod("greedy", claim, more))
    assert "the same claims" in world.workload("greedy").message

    world.finish(first)
    world.settle()
    assert (nodes_of(greedy), [device.count for device in world.on_demand()]) == (["n2"], [3])


def test_a_group_that_shares_one_claim_starts(world, claim):
    group = {names.GROUP: "job", names.GROUP_SIZE: "3"}
    pods = [world.create(owned(dra.pod(name, claim, annotations=group), "Job")) for name in "abc"]

    world.settle()

    assert (nodes_of(*pods), len(world.on_demand())) == (["n1"] * 3, 1)


@pytest.mark.parametrize("leader_ends", [True, False])
def test_after_a_release_by_force_it_is_billed_on_once(world, claim, leader_ends):
    a, *_ = start(world, claim, "a", "b", "c")
    world.wait(60)

    devices.release(world.on_demand()[0], actor=ACTOR, force=True)
    world.finish(*[a] * leader_ends)
    world.run_pass()

    assert (len(world.on_demand()), [seconds for _, seconds in billed()]) == (1, [60, None])


def test_pods_that_ran_before_the_class_are_adopted_as_one(world):
    world.see(dra.device_class(dra.NVIDIA, dra.has(dra.NVIDIA)))
    world.dra_node("n1", dra.cards(4))
    claim = world.see(dra.claim("shared", "acme", dra.request(dra.NVIDIA, 2)))
    a, _ = (world.bind(world.see(dra.pod(name, claim)), "n1") for name in "ab")
    gpu = world.dra_class()
    assert (world.status(gpu).in_use, world.status(gpu).free) == (2, 2)

    world.wait(60)
    world.finish(a)
    world.run_pass()

    assert billed() == [("Pod/acme/a", 60), ("Pod/acme/b", None)]


steps = st.tuples(st.sampled_from(["start", "start", "end", "pass", "bind", "restart"]), st.integers(0, 5))


@given(st.lists(steps, min_size=15, max_size=40))
def test_every_claim_in_use_has_one_device_and_no_card_is_given_twice_whatever_happens(db, history):
    with temporary_world(ClaimingWorld) as world:
        gpu = world.dra_class()
        for node in ("n1", "n2"):
            world.dra_node(node, dra.cards(2))
        claims = [world.see(dra.claim(f"claim-{n}", "acme", dra.request(dra.NVIDIA, 2))) for n in range(3)]
        live = []
        for number, (step, pick) in enumerate(history):
            world.wait(10)
            if step == "start":
                live.append(world.create(dra.pod(f"pod-{number}", claims[pick % 3])))
            elif step == "end" and live:
                world.remove(live.pop(pick % len(live)))
            elif step == "bind":
                world.bind_pinned()
            elif step == "restart":
                world.restart()
            if step == "pass" or pick % 2:
                world.run_pass()
                check(world, gpu, live)


def check(world, gpu, live):
    claim_of = {
        each["metadata"]["name"]: each["spec"]["resourceClaims"][0]["resourceClaimName"] for each in live
    }
    pins = Attachment.objects.exclude(pod_uid="").values_list("name", "node")
    in_use = {(claim_of[name], node) for name, node in pins}
    placed = GPUDevice.objects.exclude(node="").values_list("attachment__name", "node")
    assert sorted((claim_of[name], node) for name, node in placed) == sorted(in_use)
    assert len({node for _, node in in_use}) == len(in_use) == (4 - gpu.statuses.get().free) // 2
    running = {claim_of[each["metadata"]["name"]] for each in live if each["spec"].get("nodeName")}
    assert UsageRecord.objects.filter(ended_at=None).count() == len(running)
    ends = (each.ended_at or world.clock.now for each in UsageRecord.objects.all())
    for at in ends:
        assert (
            UsageRecord.objects.filter(Q(ended_at=None) | Q(ended_at__gte=at), started_at__lt=at).count() <= 2
        )
