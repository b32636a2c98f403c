"""After the currency setting changes, no amounts of different currencies are added."""

from datetime import timedelta

import pytest

from controlplane import rollups, tasks
from controlplane.console.widgets import url, url_of
from controlplane.models import Rollup
from gpus.billing import prices
from gpus.inventory import classes
from gpus.models import UsageRecord
from tests.api import changing_nothing
from tests.controlplane.console import signed_in, text_of


@pytest.fixture
def switched(world, settings):
    """One hold, for an hour at 2 USD and then an hour at 300 JPY. Returns the time of the switch."""
    gpu = world.gpu_class(price_per_gpu_hour=2)
    world.node("n1", gpu, 1)
    world.hold(gpu)
    world.wait(3600)
    rollups.refresh()
    settings.GPUPLANE_CURRENCY, at = "JPY", world.clock.now
    classes.update(gpu, {"price_per_gpu_hour": 300}, actor="test")
    world.wait(3600)
    return at


def test_an_open_record_ends_and_the_next_is_in_the_new_currency(world, settings):
    gpu = world.gpu_class(price_per_gpu_hour=2)
    world.node("n1", gpu, 1)
    world.hold(gpu)
    world.wait(60)
    settings.GPUPLANE_CURRENCY = "EUR"

    tasks.follow_currency()

    old, new = UsageRecord.objects.order_by("started_at")
    assert (old.currency, old.ended_at) == ("USD", world.clock.now)
    assert (new.currency, new.started_at, new.ended_at) == ("EUR", world.clock.now, None)
    world.wait(60)
    with changing_nothing():
        prices.follow_currency()


def test_a_summary_gives_each_currency_and_no_sum_of_them(switched, hoster):
    summary = hoster.read("usage/summary", group_by="tenant")

    assert (summary["currency"], summary["total"]["gpu_hours"]) == ("JPY", "2.000000")
    for sums in (summary["total"], summary["total"]["held_idle"], *summary["results"]):
        assert (sums["cost"], sums["costs"]) == (None, {"JPY": "300.000000", "USD": "2.000000"})


def test_a_summary_of_one_currency_is_in_that_one(switched, hoster):
    queries = ({"end": switched.isoformat()}, {"currency": "USD"}, {"start": switched.isoformat()})
    summaries = [hoster.read("usage/summary", **query) for query in queries]

    assert [(each["total"]["cost"], each["currency"]) for each in summaries] == [
        ("2.000000", "USD"),
        ("2.000000", "USD"),
        ("300.000000", "JPY"),
    ]


@pytest.mark.parametrize(("asked", "cost"), [("usd", "2.000000"), ("EUR", "0.000000")])
def test_a_summary_is_in_the_currency_that_it_was_asked_for(switched, hoster, asked, cost):
    summary = hoster.read("usage/summary", currency=asked)

    assert (summary["total"]["cost"], summary["currency"]) == (cost, asked.upper())


def test_a_group_in_an_earlier_currency_is_not_read_as_todays(switched, hoster):
    UsageRecord.objects.filter(currency="USD").update(gpu_class="older")

    rows = hoster.read("usage/summary", group_by="gpu_class")["results"]

    assert [(row["cost"], list(row["costs"])) for row in rows] == [("300.000000", ["JPY"]), (None, ["USD"])]


def test_the_console_shows_each_currency(switched, world):
    operator = signed_in("operator")
    assert "<strong>1.97 USD</strong>" in text_of(operator, "/admin/")
    rollups.refresh(world.clock.now + rollups.SETTLING)

    assert "300 JPY + 2.00 USD" in text_of(operator, url(UsageRecord, "summary"))
    for page in (text_of(operator, "/admin/"), text_of(operator, url_of(world.tenant))):
        assert "<strong>2.00 USD</strong>" in page and "<strong>300 JPY</strong>" in page


def test_days_that_were_summed_without_a_currency_are_summed_again(switched, world):
    now = world.clock.now + rollups.SETTLING
    stored = f'{{"days": {{"{now:%F}": {{"revenue": "302"}}}}, "until": "{(now - timedelta(minutes=2)).isoformat()}"}}'
    Rollup.objects.filter(name="DailyUsage").update(data=stored, refreshed_at=now)

    rollups.refresh(now)

    (day,) = rollups.read(rollups.DailyUsage).days.values()
    assert (day.revenue, day.other_revenue) == (300, {"USD": 2})
