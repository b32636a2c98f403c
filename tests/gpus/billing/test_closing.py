"""When a month can be closed, and what its statements say."""

from decimal import Decimal

import pytest

from gpus.billing import closing, prices
from gpus.domain.months import Month
from gpus.inventory import classes
from gpus.models import ClosedMonth
from tenants import tenancy
from tenants.models import Event
from tests.api import answer, changing_nothing, client_of, detail, refusal
from tests.factories import EarningFactory, TenantFactory
from tests.gpus.billing.months import APRIL, FEBRUARY, JANUARY, MARCH, close, settle_past
from tests.world import ACTOR, pod


def lines(statement, *fields):
    return [
        tuple(line[field] for field in fields or ("type", "gpu_hours", "amount"))
        for line in statement["lines"]
    ]


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class(price_per_gpu_hour=Decimal(2))
    gpu.node = world.node("n1", gpu, 8)
    return gpu


def test_a_statement_has_a_line_for_each_class_kind_and_price_and_then_credits(world, hoster, used):
    tenancy.update_tenant(world.tenant, {"external_id": "C-1"}, actor=ACTOR)
    used(hours=2, count=4), used(hours=1, workload="Pod/acme/a"), used(price_per_gpu_hour=Decimal("1.995"))
    used(kind="spot", price_per_gpu_hour=Decimal("0.004")), used(kind=None, gpu_class="a100")
    EarningFactory(tenant=world.tenant, started_at=JANUARY)
    charge = hoster.create("adjustments", tenant="acme", amount="10", description="Setup")
    hoster.create("adjustments", tenant="acme", amount="-3.5", description="Goodwill")
    preview = hoster.read("statements/preview", month="2026-01")

    (statement,) = close(hoster)["results"]

    assert lines(statement, "type", "description", "gpu_hours", "price_per_gpu_hour", "amount") == [
        ("usage", "a100", "1.000000", "2.00", "2.00"),
        ("usage", "l40s, held", "1.000000", "1.995", "2.00"),
        ("usage", "l40s, held", "9.000000", "2.00", "18.00"),
        ("usage", "l40s, spot", "1.000000", "0.004", "0.00"),
        ("earning", "l40s, lent to spot work", "1.000000", "0.50", "-0.50"),
        ("credit", "Goodwill", None, None, "-3.50"),
        ("adjustment", "Setup", None, None, "10.00"),
    ]
    assert (statement["total"], statement["external_id"], statement["currency"]) == ("28.00", "C-1", "USD")
    assert (preview["results"], preview["blockers"]) == ([statement | {"id": None, "closed_at": None}], [])
    assert hoster.list("statements") == hoster.list("statements/preview", month="2026-01") == [statement]
    assert hoster.read(f"adjustments/{charge['id']}")["statement"] == statement["id"]
    assert refusal(hoster.delete(f"adjustments/{charge['id']}")) == (409, "on_statement", None)
    assert Event.objects.get(reason="StatementIssued").tenant == world.tenant


def test_the_running_month_is_previewed_up_to_now_and_cannot_be_closed_even_by_force(world, hoster, gpu):
    world.hold(gpu, 3)
    world.wait(1800)

    preview = hoster.read("statements/preview")

    assert lines(preview["results"][0]) == [("usage", "1.500000", "3.00")]
    assert [each["code"] for each in preview["blockers"]] == ["not_over"]
    assert refusal(hoster.post("statements/close", month="2026-01", force=True)) == (409, "not_over", "month")
    assert refusal(hoster.get("statements/preview", month="2026-02")) == (400, "invalid", "month")


def test_a_dry_run_stores_nothing_and_a_month_is_closed_once(hoster, used):
    used()
    with changing_nothing():
        dry = answer(
            hoster.request("POST", "statements/close", {"month": "2026-01"}, query={"dry_run": "true"})
        )
    key = {"headers": {"Idempotency-Key": "january"}}
    first, retry = (
        answer(hoster.request("POST", "statements/close", {"month": "2026-01"}, **key)) for _ in "12"
    )

    assert (dry["closed"], dry["results"][0]["total"], first["closed"], retry) == (False, "2.00", True, first)
    assert refusal(hoster.post("statements/close", month="2026-01")) == (409, "already_closed", "month")


@pytest.mark.parametrize("month", ["2026", "2026-13", "January", "0001-01", "9999-12", "2026-01-01", 202601])
def test_what_is_no_month_is_refused_by_name(hoster, month):
    for response in (
        hoster.post("statements/close", month=month),
        hoster.get("statements/preview", month=month),
        hoster.get("statements", month=month),
    ):
        assert refusal(response) == (400, "invalid", "month")


def test_a_cluster_out_of_reach_blocks_closing_and_after_force_is_corrected_next_month(world, hoster, gpu):
    world.wait_until(FEBRUARY, -3 * 3600)
    job, _ = world.start(pod("job", {gpu: 4}))
    world.wait_until(FEBRUARY, -3600)
    world.finish(job)
    world.wait_until(FEBRUARY, 3600)

    blocked = hoster.post("statements/close", month="2026-01")
    forced = close(hoster, force=True)
    settle_past(world, MARCH)
    (february,) = close(hoster, "2026-02")["results"]
    settle_past(world, APRIL)

    assert refusal(blocked) == (409, "not_settled", None)
    assert "The cluster east is settled only until 2026-01-31 20:58" in detail(blocked)
    assert "The cluster east" in forced["warnings"][0]
    assert lines(forced["results"][0], "amount") == [("24.00",)]
    assert lines(february, "type", "corrects", "gpu_hours", "amount") == [
        ("correction", "2026-01", "-4.000000", "-8.00")
    ]
    assert hoster.list("statements", month="2026-01") == forced["results"]
    assert close(hoster, "2026-03")["results"] == []


def test_a_node_that_is_down_holds_its_cluster_back_until_its_devices_are_lost(world, hoster, gpu):
    world.hold(gpu)
    world.wait_until(FEBRUARY, -10)
    world.run_pass()
    world.set_ready(gpu.node, False)
    world.run_pass()
    settle_past(world, FEBRUARY)

    assert hoster.read("clusters/east")["settled_until"] == "2026-01-31T23:59:50Z"
    assert "its node n1 has been down" in detail(hoster.post("statements/close", month="2026-01"))

    world.wait(300)
    world.run_pass()
    assert "warnings" not in close(hoster)


def test_corrections_come_to_what_one_rounding_would_have(world, hoster, used):
    used(price_per_gpu_hour=Decimal("0.004"))
    close(hoster)
    amounts = []
    for month, end in (("2026-02", MARCH), ("2026-03", APRIL)):
        used(price_per_gpu_hour=Decimal("0.004"))
        settle_past(world, end)
        amounts += lines(close(hoster, month)["results"][0])

    assert amounts == [("correction", "1.000000", "0.01"), ("correction", "1.000000", "0.00")]


@pytest.mark.parametrize(
    ("price", "said", "amount"), [("1.5", "priced at closing", "3.00"), ("0", "waived", "0.00")]
)
def test_unpriced_time_blocks_closing_until_it_is_priced_or_waived(world, hoster, used, price, said, amount):
    used(price_per_gpu_hour=None, hours=2)
    preview = hoster.read("statements/preview", month="2026-01")

    assert lines(preview["results"][0]) == [("usage", "2.000000", None)]
    assert [each["code"] for each in preview["blockers"]] == ["unpriced"]
    assert refusal(hoster.post("statements/close", month="2026-01", force=True)) == (
        409,
        "unpriced",
        "prices",
    )
    typo = hoster.post("statements/close", month="2026-01", prices={"l40s": price, "l4": "1"})
    assert (refusal(typo), ClosedMonth.objects.count()) == ((400, "invalid", "prices"), 0)

    (january,) = close(hoster, prices={"l40s": price})["results"]
    used(price_per_gpu_hour=None, hours=2)
    settle_past(world, MARCH)
    (february,) = close(hoster, "2026-02")["results"]

    assert lines(january, "description", "amount") == [(f"l40s, held, {said}", amount)]
    assert lines(february) == [("correction", "2.000000", amount)]


def test_each_currency_has_a_statement_of_its_own(world, hoster, gpu, settings):
    world.wait_until(FEBRUARY, -7200)
    world.hold(gpu)
    world.wait_until(FEBRUARY, -3600)
    settings.GPUPLANE_CURRENCY = "JPY"
    prices.follow_currency()
    classes.update(gpu, {"price_per_gpu_hour": Decimal("300.6")}, actor=ACTOR)
    settle_past(world, FEBRUARY)

    assert [(each["total"], each["currency"]) for each in close(hoster)["results"]] == [
        ("301", "JPY"),
        ("2.00", "USD"),
    ]
    assert refusal(hoster.post("adjustments", tenant="acme", amount="0.5", description="x"))[2] == "amount"


def test_a_deleted_tenant_gets_its_last_statement_and_a_namesake_sees_none_of_it(hoster, used):
    gone = TenantFactory(name="initech", external_id="C-9")
    used(tenant=gone)
    hoster.create("adjustments", tenant="initech", amount="1", description="Fee")
    gone_id = str(gone.pk)
    tenancy.delete_tenant(gone, actor=ACTOR)
    namesake = client_of(TenantFactory(name="initech"))

    assert namesake.list("statements/preview", month="2026-01") == []
    (statement,) = close(hoster)["results"]

    assert (statement["tenant_id"], statement["external_id"], statement["total"]) == (
        gone_id,
        "C-9",
        "3.00",
    )
    assert hoster.list("statements", external_id="C-9") == [statement]
    assert namesake.list("statements") == namesake.list("adjustments") == []


def test_a_tenant_previews_only_its_own_and_is_not_told_of_clusters(world, used):
    used(), used(tenant=world.add_tenant("globex"))

    preview = client_of(world.tenant).read("statements/preview", month="2026-01")

    assert ([each["tenant"] for each in preview["results"]], "blockers" in preview) == (["acme"], False)


def test_an_adjustment_waits_for_its_month_and_a_skipped_month_is_pointed_out(world, hoster, used):
    hoster.create("adjustments", tenant="acme", amount="4", description="Fee", month="2026-3")
    assert close(hoster)["results"] == []
    used(started_at=FEBRUARY)
    settle_past(world, APRIL)

    march = close(hoster, "2026-03")

    assert (march["results"][0]["total"], march["warnings"]) == (
        "4.00",
        ["February 2026 has usage too, and isn't closed."],
    )
    assert close(hoster, "2026-02")["results"][0]["total"] == "2.00"


@pytest.mark.parametrize(
    ("field", "value"),
    [("amount", "0"), ("amount", "0.001"), ("amount", "1e30"), ("description", "a\nb"), ("month", "2026-01")],
)
def test_a_bad_adjustment_is_refused_by_name(hoster, used, field, value):
    close(hoster)
    response = hoster.post(
        "adjustments", **{"tenant": "acme", "amount": "1", "description": "Fee", field: value}
    )

    assert refusal(response)[::2] == (400, field)


def test_a_month_that_is_closed_out_of_turn_leaves_waiting_adjustments_for_the_next(world, hoster, used):
    close(hoster)
    hoster.create("adjustments", tenant="acme", amount="9", description="Fee")

    assert close(hoster, "2000-01")["results"] == []
    assert hoster.list("statements/preview")[0]["total"] == "9.00"


def test_the_month_to_close_is_the_first_with_usage_since_the_last_close(world, hoster, used):
    close(hoster, "2000-01")
    used()
    settle_past(world, APRIL)

    assert str(closing.due(world.clock.now)) == "2026-01"


def test_late_unpriced_time_is_foreseen_and_priced_in_each_currency_apart(world, hoster, used):
    close(hoster)
    used(price_per_gpu_hour=None), used(price_per_gpu_hour=None, currency="JPY")
    settle_past(world, MARCH)

    assert closing.unpriced_classes(Month(2026, 2)) == ["l40s", "l40s/JPY"]
    assert "l40s/JPY has no price" in detail(
        hoster.post("statements/close", month="2026-02", prices={"l40s": 2})
    )
    closed = close(hoster, "2026-02", prices={"l40s": 2, "l40s/JPY": 300})
    assert [(each["total"], each["currency"]) for each in closed["results"]] == [
        ("300", "JPY"),
        ("2.00", "USD"),
    ]
    assert closing.unpriced_classes(Month(2026, 3)) == []


def test_a_deleted_tenants_statement_is_put_right_by_its_id_and_in_its_currency(world, hoster, used):
    gone = TenantFactory(name="initech")
    used(tenant=gone, currency="JPY")
    tenancy.delete_tenant(gone, actor=ACTOR)
    (wrong,) = close(hoster)["results"]
    refund = {"tenant_id": wrong["tenant_id"], "amount": "-2", "description": "Refund"}

    assert refusal(hoster.post("adjustments", **refund, currency="EUR")) == (400, "invalid", "currency")
    assert refusal(hoster.post("adjustments", **refund, tenant="acme")) == (400, "invalid", "tenant_id")
    hoster.create("adjustments", **refund, currency="JPY")
    (draft,) = hoster.list("statements/preview", tenant="initech")
    assert (draft["tenant_id"], draft["total"], draft["currency"]) == (wrong["tenant_id"], "-2", "JPY")
