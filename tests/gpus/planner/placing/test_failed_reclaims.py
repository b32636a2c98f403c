"""Reclaims that come to nothing: the victim won't go, or the node goes out of service."""

import pytest

from gpus.models import UsageRecord
from tests.world import nodes_of, pod


def outstays(world, market, victim):
    market.is_terminating(victim)
    world.wait(61)
    world.settle()


def test_a_victim_that_wont_go_is_no_longer_counted_on(world, market):
    hold = world.hold(market.gpu, 8, lend=True)
    stuck = market.spot("stuck", 8)
    owner = market.own("owner", hold)
    world.node("n2", market.gpu, 8)

    outstays(world, market, stuck)

    assert (nodes_of(owner), world.fresh(hold).node) == (["n2"], "n2")
    status = world.status(market.gpu)
    assert (status.free, status.used_by_others, status.spot) == (0, 8, 0)


def test_an_owner_whose_node_is_cordoned_meanwhile_goes_elsewhere(world, market):
    market.spot("cheap", 8)
    owner = market.own("owner", 8)
    world.node("n2", market.gpu, 8)
    market.node["spec"]["unschedulable"] = True
    world.see(market.node)
    world.settle()

    assert nodes_of(owner) == ["n2"]


def test_an_owner_that_goes_elsewhere_reclaims_there_too(world, market):
    world.node("n2", market.gpu, 8)
    market.spot("older", 8)
    stuck = market.spot("stuck", 8)
    owner = market.own("owner", 8)

    outstays(world, market, stuck)

    assert (list(world.api.stops), world.reasons(owner)) == (["stuck", "older"], ["Reclaiming"])
    assert owner["metadata"]["uid"] not in world.api.pins


def test_a_reservation_that_a_victim_wont_leave_is_at_risk_and_not_billed(world, market):
    market.spot("stuck", 8)
    booking = world.reserve(market.gpu, 1, hours=(0, 1))
    assert not booking.at_risk

    world.wait(61)
    world.settle()
    assert (world.fresh(booking).at_risk, UsageRecord.objects.filter(kind="reserved").exists()) == (
        True,
        False,
    )

    market.victims_go()
    assert (world.fresh(booking).at_risk, UsageRecord.objects.get(kind="reserved").started_at) == (
        False,
        world.clock.now,
    )


@pytest.mark.parametrize("shared", [{}, {"for_namespace": "acme"}], ids=["named", "shared"])
@pytest.mark.parametrize("is_for_a_pod", [True, False])
def test_it_costs_the_lender_and_never_a_neighbour_that_didnt_lend(world, market, shared, is_for_a_pod):
    lent = world.hold(market.gpu, 4, lend=True, **shared)
    kept = world.hold(market.gpu, 4, "kept", tenant=world.add_tenant("hooli"))
    stuck = market.spot("stuck", 4)
    owners = [market.own("owner", 4 if shared else lent)] if is_for_a_pod else []
    market.lend(lent, is_for_a_pod)

    outstays(world, market, stuck)
    world.wait(3600)
    world.settle()
    assert (world.fresh(lent).phase, lent.reason, lent.metered) == ("Lost", "ReclaimOverdue", None)
    assert (world.fresh(kept).phase, any(nodes_of(*owners))) == ("Bound", False)
    assert nodes_of(world.start(pod("neighbour", kept, "hooli"))[0]) == ["n1"]

    market.victims_go()
    assert (world.fresh(lent).reason, lent.metered is None, all(nodes_of(*owners))) == ("", False, True)


def test_a_new_hold_goes_to_another_node_as_soon_as_there_is_one(world, market):
    stuck = market.spot("stuck", 8)
    hold = world.hold(market.gpu, 8)
    outstays(world, market, stuck)

    world.node("n2", market.gpu, 8)
    world.settle()

    assert (world.fresh(hold).phase, hold.node, hold.reason) == ("Bound", "n2", "")
    assert UsageRecord.objects.get(device=hold.name).started_at == world.clock.now


def test_a_shared_hold_in_use_stays_with_less_room(world, market):
    hold = world.hold(market.gpu, 4, lend=True, for_namespace="acme")
    kept = world.hold(market.gpu, 4, "kept", tenant=world.add_tenant("hooli"))
    first, stuck = market.own("first", 2), market.spot("stuck", 2)
    second = market.own("second", 2)

    outstays(world, market, stuck)
    world.wait(3600)
    world.settle()
    assert (nodes_of(first, second), list(world.api.stops)) == (["n1", None], ["stuck"])
    assert (world.fresh(hold).phase, hold.lent, world.fresh(kept).phase) == ("Attached", 2, "Bound")

    market.victims_go()
    assert nodes_of(second) == ["n1"]
