"""Where spot work runs, and that nobody else notices it."""

from datetime import timedelta
from decimal import Decimal

import pytest

from clusters.objects import facts, names, reading
from controlplane.sandbox import manifests
from core.errors import Conflict
from gpus import planner
from gpus.allocation import devices, loading, queue
from gpus.inventory import classes
from gpus.models import GPUDevice, KeptRoom, Node
from tests.spot import TERMS
from tests.world import ACTOR, SPOT, Refused, member, nodes_of, owned, pod, vm, vmi

pytestmark = pytest.mark.both_sources


def test_spot_runs_on_free_gpus_and_they_stay_on_sale(world, market):
    assert nodes_of(market.spot("cheap", 6)) == ["n1"]

    status = world.status(market.gpu)
    assert (status.free, status.startable, status.largest_hold, status.in_use) == (8, 8, 8, 0)
    assert (status.spot, status.lent, status.spot_startable, status.spot_max_per_node) == (6, 0, 2, 2)
    assert Node.objects.get().spot == {"l40s": {"running": 6, "lent": 0}}
    assert world.workload("cheap").spot


@pytest.mark.parametrize(
    ("notice", "asked", "given"), [(30, 600, 30), (120, 600, 120), (5, 600, 30), (30, 10, 10)]
)
def test_the_grace_of_a_spot_pod_is_capped_and_that_of_no_other(
    world, market, settings, notice, asked, given
):
    settings.GPUPLANE_SPOT_NOTICE_SECONDS = notice

    pods = [
        start(name, 1, terminationGracePeriodSeconds=asked)
        for name, start in (("a", market.spot), ("b", market.own))
    ]

    assert [each["spec"]["terminationGracePeriodSeconds"] for each in pods] == [given, asked]


def test_a_hold_is_borrowed_only_while_it_is_lent(world, market):
    hold = world.hold(market.gpu, 6)
    waiting = market.spot("cheap", 4)
    assert (nodes_of(waiting), world.reasons(waiting)) == ([None], ["NoCapacity"])
    assert "4 spot l40s GPUs" in world.workload("cheap").message

    market.lend(hold)
    assert (nodes_of(waiting), world.fresh(hold).lent, hold.phase) == (["n1"], 2, "Bound")

    market.lend(hold, False)
    assert (list(world.api.stops), world.fresh(hold).lent) == (["cheap"], 2)
    market.victims_go()
    assert (world.fresh(hold).lent, nodes_of(market.spot("again", 4))) == (0, [None])


def test_the_cpu_that_a_hold_sets_aside_is_lent_only_with_it(world):
    gpu = world.gpu_class(cpu_per_gpu="8", **TERMS)
    world.node("n1", gpu, 8, cpu=64)
    hold = world.hold(gpu, 4)
    greedy, _ = world.start(pod("greedy", {gpu: 1}, annotations=SPOT, cpu="40"))
    assert world.reasons(greedy) == ["InsufficientResources"]

    devices.update(hold, {"lend": True}, actor=ACTOR)
    world.settle()
    assert nodes_of(greedy) == ["n1"]

    devices.update(hold, {"lend": False}, actor=ACTOR)
    world.settle()
    assert list(world.api.stops) == ["greedy"]


def test_one_pod_can_borrow_from_several_holds_and_outlives_them(world, market):
    holds = [world.hold(market.gpu, 3, name, lend=True) for name in "ab"]
    market.spot("cheap", 7)
    assert [world.fresh(hold).lent for hold in holds] == [3, 2]

    world.release(holds[0])
    world.settle()

    assert (world.fresh(holds[1]).lent, world.api.stops) == (2, {})


def test_spot_moves_onto_a_lent_hold_without_a_reclaim_when_the_free_gpus_are_sold(world, market):
    hold = world.hold(market.gpu, 4, lend=True)
    market.spot("cheap", 4)
    assert world.fresh(hold).lent == 0

    assert nodes_of(market.own("dear", 4)) == ["n1"]
    assert (world.fresh(hold).lent, world.api.stops) == (4, {})


def test_spot_goes_to_unheld_gpus_before_lent_ones_and_away_from_where_other_work_is_packed(world, market):
    world.hold(market.gpu, 8, lend=True)
    for name in ("n2", "n3"):
        world.node(name, market.gpu, 8)
    market.own("dear", 2)

    assert nodes_of(market.spot("a", 4), market.spot("b", 4), market.spot("c", 4), market.spot("d", 4)) == [
        *("n3", "n3", "n2", "n1")
    ]


def test_spot_takes_no_seat_in_its_own_namespaces_hold(world, market):
    hold = world.hold(market.gpu, 8, tenant=market.globex, for_namespace="globex", overflow=False)

    assert world.reasons(market.spot("cheap", 1)) == ["NoCapacity"]
    assert world.fresh(hold).occupied == 0


def test_spot_fills_the_room_that_is_made_for_an_old_request_and_is_no_obstacle_to_it(world, market):
    blocker, whole = market.own("blocker", 1), world.order(market.gpu, 8)
    world.wait(601)
    world.settle()
    assert world.fresh(whole).reason == "MakingRoom"
    assert nodes_of(market.own("late", 1), market.spot("cheap", 7)) == [None, "n1"]

    world.remove(blocker)
    world.settle()

    assert (world.fresh(whole).phase, list(world.api.stops)) == ("Bound", ["cheap"])


def test_spot_has_no_place_in_the_queue_and_is_served_after_younger_work(world, market):
    blocker, waiting = market.own("blocker", 8), market.spot("cheap", 8)
    world.wait(3600)
    world.settle()
    (device,) = GPUDevice.objects.filter(spot=True)
    assert (queue.Places().of(device), KeptRoom.objects.exists()) == (None, False)
    with pytest.raises(Conflict, match="is spot work"):
        queue.promote(device, actor=ACTOR)

    younger = market.own("younger", 8)
    world.remove(blocker)
    world.settle()

    assert (nodes_of(waiting, younger), world.api.stops) == ([None, "n1"], {})


def test_no_forecast_wants_a_machine_for_spot_or_because_of_it(world, market):
    market.spot("running", 8)
    market.spot("waiting", 8)
    world.order(market.gpu, 8)
    imagined = reading.read(facts.Node, manifests.node("new", {market.gpu.resource_name: 8}))
    snapshot = loading.load(world.cluster)

    assert [device.name for device in snapshot.wanting_a_node()] == ["hold"]
    assert set(planner.forecast(snapshot, [imagined], world.clock.now)) <= {
        GPUDevice.objects.get(name="hold").pk
    }


@pytest.mark.parametrize("lends", [False, True])
def test_a_booking_is_confirmed_over_spot_which_leaves_before_its_start_unless_it_lends(world, market, lends):
    market.spot("cheap", 8)
    booking = world.reserve(market.gpu, 1, hours=(1, 2), lend=lends)
    assert booking.phase == "Booked"
    world.wait_until(booking.starts_at, -45)
    world.settle()
    assert not world.api.stops

    world.wait_until(booking.starts_at, -39)
    world.settle()
    assert list(world.api.stops) == ["cheap"] * (not lends)
    world.obey_deletions()
    assert nodes_of(market.spot("too-late", 1)) == [None]

    world.wait_until(booking.starts_at)
    world.settle()
    (hold,) = world.fresh(booking).devices.all()
    assert (booking.phase, hold.metered_since, hold.reason, hold.lent) == (
        "Active",
        booking.starts_at,
        "",
        8 * lends,
    )


def test_spot_in_a_lent_reservation_leaves_for_the_next_booking(world, market):
    first = world.reserve(market.gpu, 1, hours=(0, 1), lend=True)
    world.reserve(market.gpu, 1, starts_at=first.ends_at, ends_at=first.ends_at + timedelta(hours=1))
    assert nodes_of(market.spot("cheap", 8)) == ["n1"]

    world.wait_until(first.ends_at, -39)
    world.settle()

    assert list(world.api.stops) == ["cheap"]


def test_spot_counts_in_its_tenants_quota(world, market):
    world.quota(4, tenant=market.globex)
    market.spot("first", 4)

    with pytest.raises(Refused, match="quota of globex"):
        market.spot("second", 1)


def test_a_spot_group_starts_whole_and_one_that_mixes_is_told_why_not(world, market):
    assert nodes_of(*market.spot_group("large", 3, 4)) == [None] * 3
    assert nodes_of(*market.spot_group("small", 2, 2)) == ["n1"] * 2

    world.create(member("a", {market.gpu: 1}, "mixed", 2, annotations=SPOT))
    world.start(member("b", {market.gpu: 1}, "mixed", 2))
    assert "must all be spot, or none" in world.workload("a").message


@pytest.mark.parametrize("build", [pod, vm, vmi])
def test_spot_on_a_class_without_a_spot_price_is_refused(world, build):
    gpu = world.gpu_class(mode="container" if build is pod else "passthrough")

    with pytest.raises(Refused, match="l40s has no spot price"):
        world.create(build("cheap", "l40s=1", annotations=SPOT))
    assert not gpu.devices.exists()


@pytest.mark.parametrize(
    ("text", "is_spot"), [(" True\n", True), ("false", False), ("", False), ("yes", None)]
)
def test_the_annotation_is_true_or_false(world, market, text, is_spot):
    asked = pod("p", "l40s=1", annotations={names.SPOT: text})
    if is_spot is None:
        with pytest.raises(Refused, match="""must be "true" or "false", not 'yes'"""):
            world.create(asked)
    else:
        world.start(asked)
        assert world.on_demand()[0].spot is is_spot


def test_spot_on_a_hold_of_its_own_is_refused(world, market):
    with pytest.raises(Refused, match="Spot work uses no hold"):
        world.create(pod("both", world.hold(market.gpu), annotations=SPOT))


def test_of_classes_that_share_a_resource_spot_gets_the_cheapest_as_spot(world):
    prices = {"none": (1, None), "dear": (2, Decimal("1.5")), "cheap": (9, Decimal("0.5"))}
    for name, (usual, spot) in prices.items():
        terms = {"price_per_gpu_hour": usual, "spot_price_per_gpu_hour": spot, "node_selector": {"is": name}}
        gpu = world.gpu_class(name, resource_name="example.com/gpu", **terms)
        world.node(name, gpu, 8, labels={"is": name})

    assert nodes_of(world.start(pod("p", {gpu: 1}, annotations=SPOT))[0]) == ["cheap"]


def test_an_edit_changes_nothing_about_running_work(world, market):
    cheap, dear = market.spot("cheap", 4), market.own("dear", 4)
    del cheap["metadata"]["annotations"][names.SPOT]
    dear["metadata"]["annotations"] |= SPOT
    world.see(cheap)
    world.see(dear)
    world.restart()

    market.own("next", 4)

    assert (list(world.api.stops), world.workload("cheap").spot, world.workload("dear").spot) == (
        ["cheap"],
        True,
        False,
    )


def test_a_running_spot_vm_cant_be_turned_into_a_hold(world):
    gpu = world.gpu_class(mode="passthrough", **TERMS)
    world.node("n1", gpu, 8)
    world.start(vmi("guest", {gpu: 1}, annotations=SPOT))

    with pytest.raises(Conflict, match="can't be held"):
        devices.hold(world.on_demand()[0], actor=ACTOR)


def test_a_pod_that_is_adopted_again_is_spot_still(world, market):
    market.spot("cheap", 4)
    devices.release(world.on_demand()[0], actor=ACTOR, force=True)
    world.settle()

    assert [device.spot for device in world.on_demand()] == [True]


def test_withdrawing_the_spot_price_reclaims_what_runs_and_tells_what_waits(world, market):
    market.spot("running", 8)
    waiting, _ = world.start(owned(pod("waiting", "l40s=8", "globex", SPOT), "Job"))

    classes.update(market.gpu, {"spot_price_per_gpu_hour": None}, actor=ACTOR)
    world.settle()
    market.victims_go()

    assert (nodes_of(waiting), world.reasons(waiting)) == ([None], ["NoSpotPrice"])
    assert world.status(market.gpu).spot_startable == 0


def test_what_a_controller_brings_back_waits_for_a_price_that_was_withdrawn(world, market):
    classes.update(market.gpu, {"spot_price_per_gpu_hour": None}, actor=ACTOR)
    world.gpu_class("never")

    again, _ = world.start(owned(pod("again", "l40s=8", "globex", SPOT), "ReplicaSet"))
    assert world.reasons(again) == ["NoSpotPrice"]
    for refused in (
        pod("bare", "l40s=8", "globex", SPOT),
        owned(pod("new", "never=1", "globex", SPOT), "Job"),
    ):
        with pytest.raises(Refused, match="has no spot price"):
            world.create(refused)

    classes.update(world.fresh(market.gpu), {"spot_price_per_gpu_hour": Decimal(2)}, actor=ACTOR)
    world.settle()
    assert nodes_of(again) == ["n1"]


def test_a_spot_vm_that_starts_at_once_gets_no_warning(world):
    gpu = world.gpu_class(mode="passthrough", **TERMS)
    world.node("n1", gpu, 8)
    instance = world.create(vmi("cheap", {gpu: 1}, annotations=SPOT))
    world.settle()
    launcher = world.launcher(instance)
    world.settle()

    assert (nodes_of(launcher), world.api.events) == (["n1"], [])
