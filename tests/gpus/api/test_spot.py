"""Spot and lending, as tenants and hosters see them through the API."""

from decimal import Decimal

import pytest

from controlplane.api.router import ROUTES
from gpus.models import GPUDevice
from tests.api import client_of, detail, refusal
from tests.factories import UsageFactory
from tests.spot import TERMS
from tests.world import SPOT, vm

POOL = {"name": "workers", "namespace": "acme", "image": "example/worker:1", "replicas": 1}


@pytest.fixture
def lender(world):
    return client_of(world.tenant)


@pytest.fixture
def borrower(market):
    return client_of(market.globex)


@pytest.fixture
def hold(world, market, lender):
    """All of the node, of which 6 GPUs have been borrowed for an hour."""
    hold = lender.create("gpu-devices", name="lent-hold", gpu_class="l40s", count=8, lend=True)
    assert "warnings" not in hold
    market.spot("guest-job", 6)
    world.wait(3600)
    return lender.read(f"gpu-devices/{hold['id']}")


def test_the_catalogue_gives_the_spot_price_and_how_much_there_is(world, market, hold, borrower, hoster):
    world.quota(7, tenant=market.globex)

    offered = borrower.read("gpu-classes/l40s")

    (here,) = offered["availability"]
    assert (offered["spot_price_per_gpu_hour"], offered["lender_share"]) == ("1.00", "0.40")
    assert [here[field] for field in ("free", "spot_free", "spot_max_free_per_node", "can_start_spot")] == [
        0,
        2,
        2,
        1,
    ]
    assert here.keys().isdisjoint({"spot", "lent"})
    assert {"spot": 6, "lent": 6}.items() <= hoster.read("gpu-classes/l40s")["availability"][0].items()


def test_a_lender_sees_what_is_borrowed_and_what_that_has_earned(hold, lender, borrower):
    (earning,) = lender.list("earnings")
    (month,) = lender.list("earnings/summary")

    assert (hold["lend"], hold["lent"], hold["phase"]) == (True, 6, "Bound")
    assert (earning["device"], earning["gpu_hours"], earning["credit"]) == (
        "lent-hold",
        "6.000000",
        "2.400000",
    )
    assert (month["gpu_class"], month["credit"], month["currency"]) == ("l40s", "2.400000", "USD")
    assert borrower.list("earnings") == borrower.list("earnings/summary") == []


def test_usage_is_filtered_and_grouped_by_kind_and_old_records_have_none(world, hold, hoster):
    UsageFactory(tenant=world.tenant, started_at=world.clock.now.replace(hour=0))

    costs = {
        row["kind"]: round(Decimal(row["cost"])) for row in hoster.list("usage/summary", group_by="kind")
    }

    assert costs == {None: 2, "held": 24, "spot": 6}
    assert [row["tenant"] for row in hoster.list("usage", kind="spot")] == ["globex"]
    assert "kind" not in hoster.list("usage/summary", group_by="tenant")[0]
    assert hoster.get("usage/export", kind="spot").getvalue().decode().splitlines()[1].endswith(",USD,spot")


def test_neither_learns_of_the_other_on_any_route(world, market, hold, lender, borrower):
    guest = GPUDevice.objects.get(spot=True)
    secrets = {
        lender: ("globex", "guest-job", str(guest.pk), str(market.globex.pk)),
        borrower: ("acme", "lent-hold", "own-job", hold["id"], str(world.tenant.pk)),
    }

    def check():
        for client, words in secrets.items():
            paths = (*ROUTES, "me", "usage/summary", "usage/export", "earnings/summary")
            seen = "".join(client.get(path).getvalue().decode() for path in paths)
            assert [word for word in words if word in seen] == []

    check()
    market.own("own-job", GPUDevice.objects.get(name="lent-hold"))
    check()
    market.victims_go()
    check()


def test_lending_a_reservation_lends_each_of_its_holds(world, market, lender):
    shape = {"gpu_class": "l40s", "namespace": "acme", "nodes": 1, "gpus_per_node": 8}
    path = "reservations/" + lender.create("reservations", name="r", **shape, lend=True)["id"]
    market.spot("guest-job", 8)
    (hold,) = lender.list("gpu-devices", lend="true")
    assert (hold["lent"], refusal(lender.patch(f"gpu-devices/{hold['id']}", lend=False))[1]) == (
        8,
        "reserved",
    )

    assert lender.change(path, lend=False)["lend"] is False
    world.settle()

    assert list(world.api.stops) == ["guest-job"]


@pytest.mark.parametrize(
    ("terms", "words"),
    [({"spot_price_per_gpu_hour": None}, "has no spot price"), ({"lender_share": 0}, "earns nothing")],
)
def test_a_lender_is_warned_when_lending_earns_nothing(market, hoster, lender, terms, words):
    hoster.change("gpu-classes/l40s", **terms)
    hold = lender.create("gpu-devices", name="h", gpu_class="l40s", count=1)

    (warning,) = lender.change(f"gpu-devices/{hold['id']}", lend=True)["warnings"]

    assert words in warning


def test_a_hoster_is_told_that_clearing_the_spot_price_reclaims(hold, hoster):
    assert "is reclaimed" in hoster.change("gpu-classes/l40s", spot_price_per_gpu_hour=None)["warnings"][0]


def test_a_hoster_is_told_once_that_spot_costs_more_than_the_list_price(market, hoster):
    (warning,) = hoster.change("gpu-classes/l40s", spot_price_per_gpu_hour="99")["warnings"]

    assert "more than its list price of 3" in warning
    assert "warnings" not in hoster.change("gpu-classes/l40s", max_count=4)


def test_a_hold_cant_be_ordered_as_spot(market, lender):
    response = lender.post("gpu-devices", name="h", gpu_class="l40s", count=1, spot=True)

    assert (refusal(response), GPUDevice.objects.exists()) == ((400, "invalid", "spot"), False)


@pytest.mark.parametrize("is_spot", [True, False])
def test_a_hold_for_a_spot_vm_comes_with_a_warning(world, lender, is_spot):
    gpu = world.gpu_class(mode="passthrough", **TERMS)
    world.create(vm("box", {gpu: 1}, annotations=SPOT if is_spot else {}))
    world.settle()

    hold = lender.create(
        "gpu-devices", name="h", gpu_class="l40s", count=1, for_vm={"namespace": "acme", "name": "box"}
    )

    assert ["is spot work" in each for each in hold.get("warnings", [])] == [True] * is_spot


@pytest.mark.parametrize("share", ["-0.1", "1.01", "50%", "NaN", None])
def test_a_share_is_from_0_to_1(market, hoster, share):
    assert refusal(hoster.patch("gpu-classes/l40s", lender_share=share))[::2] == (400, "lender_share")


def test_a_spot_pool_needs_a_class_with_a_spot_price(world, market, lender):
    world.gpu_class("plain")
    path = "worker-pools/" + lender.create("worker-pools", **POOL, gpu_class="l40s", spot=True)["id"]

    response = lender.patch(path, gpu_class="plain")

    assert (refusal(response), "plain has no spot price" in detail(response)) == (
        (400, "no_spot_price", "spot"),
        True,
    )
    assert refusal(lender.post("worker-pools", **POOL | {"name": "cpu"}, spot=True))[2] == "gpu_class"
    assert lender.change(path, gpu_class=None)["spot"] is False
