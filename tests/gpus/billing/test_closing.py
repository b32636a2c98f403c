"""When a month can be closed, and what its statements say."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal

import pytest

from gpus.billing import closing, prices
from gpus.domain.months import Month
from gpus.inventory import classes
from gpus.models import ClosedMonth, Statement, UsageRecord
from tenants import tenancy
from tenants.models import Event
from tests.api import answer, changing_nothing, client_of, detail, refusal
from tests.factories import AffectedDeviceFactory, EarningFactory, TenantFactory, UsageFactory
from tests.world import ACTOR, pod

JANUARY, FEBRUARY, MARCH, APRIL = (datetime(2026, month, 1, tzinfo=UTC) for month in (1, 2, 3, 4))


def lines(statement, *fields):
    return [
        tuple(line[field] for field in fields or ("type", "gpu_hours", "amount"))
        for line in statement["lines"]
    ]


def close(hoster, month="2026-01", **more):
    return answer(hoster.post("statements/close", month=month, **more))


def settle_past(world, moment):
    world.wait_until(moment, 121)
    world.run_pass()


@pytest.fixture
def gpu(world):
    gpu = world.gpu_class(price_per_gpu_hour=Decimal(2))
    gpu.node = world.node("n1", gpu, 8)
    return gpu


@pytest.fixture
def used(world):
    """Writes a record of January's, which is over and settled."""
    settle_past(world, FEBRUARY)
    return lambda **fields: UsageFactory(
        **{"tenant": world.tenant, "started_at": JANUARY, "kind": "held"} | fields
    )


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


def test_an_incidents_credit_is_booked_once_for_each_tenant_and_never_before_its_charge(world, hoster, used):
    globex, when = world.add_tenant("globex"), {"started_at": JANUARY, "ended_at": FEBRUARY}
    records = [
        used(tenant=each, workload="Pod/a/b", hours=hours) for each, hours in ((world.tenant, 1), (globex, 3))
    ]
    first = AffectedDeviceFactory(
        tenant=world.tenant, cluster=world.cluster, device_id=records[0].device_id, **when
    )
    AffectedDeviceFactory(tenant=globex, incident=first.incident, device_id=records[1].device_id, **when)
    path = f"incidents/{first.incident_id}"

    assert client_of(globex).post(f"{path}/credit").status_code == 403
    answer(hoster.post(f"{path}/credit", tenant="globex"))
    booked = answer(hoster.post(f"{path}/credit"))["credits"]

    assert [(each["tenant"], each["amount"]) for each in booked] == [("globex", "-6.00"), ("acme", "-2.00")]
    assert refusal(hoster.post(f"{path}/credit")) == (409, "nothing_to_credit", None)
    assert client_of(globex).read(path)["credits"] == booked[:1]
    assert [each["total"] for each in close(hoster)["results"]] == ["0.00", "0.00"]
    assert (UsageRecord.objects.count(), Statement.objects.count()) == (2, 2)


def test_an_incident_that_has_ended_is_credited_whole_by_a_clock_that_is_behind(world, hoster, used):
    running = used(workload="Pod/a/b", ended_at=None)
    when = {"started_at": FEBRUARY, "ended_at": FEBRUARY + timedelta(hours=1)}
    stay = AffectedDeviceFactory(
        tenant=world.tenant, cluster=world.cluster, device_id=running.device_id, **when
    )
    settle_past(world, when["ended_at"])
    world.wait_until(FEBRUARY, -8)

    (booked,) = answer(hoster.post(f"incidents/{stay.incident_id}/credit"))["credits"]

    assert booked["amount"] == "-2.00"


@pytest.mark.parametrize(("minutes_run", "amounts"), [(59, ["-58.00", "-1.00"]), (None, ["-58.00", "-2.00"])])
def test_work_that_still_runs_is_credited_only_as_far_as_it_is_settled(
    world, hoster, used, minutes_run, amounts
):
    running = used(workload="Pod/a/b", ended_at=None, price_per_gpu_hour=60)
    when = {"started_at": FEBRUARY, "ended_at": FEBRUARY + timedelta(hours=1)}
    stay = AffectedDeviceFactory(
        tenant=world.tenant, cluster=world.cluster, device_id=running.device_id, **when
    )
    path = f"incidents/{stay.incident_id}/credit"
    world.wait_until(when["ended_at"])
    world.run_pass()

    (warning,) = answer(hoster.post(path))["warnings"]
    assert "settled only until" in warning and "again later" in warning
    assert refusal(hoster.post(path)) == (409, "not_settled", None)

    if minutes_run:
        UsageRecord.objects.update(ended_at=FEBRUARY + timedelta(minutes=minutes_run))
    else:
        settle_past(world, when["ended_at"])
    last = answer(hoster.post(path))

    assert [each["amount"] for each in last["credits"]] == amounts
    assert not last.get("warnings")
    assert refusal(hoster.post(path)) == (409, "nothing_to_credit", None)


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
