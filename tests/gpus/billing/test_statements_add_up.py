"""Whatever happens across month ends, the statements add up to what was used, and never change."""

from collections import Counter
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given, note
from hypothesis import settings as effort
from hypothesis import strategies as st

from gpus.billing import adjustments, closing
from gpus.domain.months import Month
from gpus.inventory import classes
from gpus.models import Earning, Statement, UsageRecord
from tests.gpus.planner.histories import ARGUMENTS, History
from tests.world import ACTOR, temporary_world

PLACES = {"JPY": 0, "USD": 2, "KWD": 3}
HOUR = 3600 * 10**6
STEPS = (
    *("order_and_lend", "start_spot_pod", "start_pod", "start_pod_on_hold", "share", "reserve", "cancel"),
    *("stop", "release", "reprice_spot", "obey_deletions", "disturb"),
)
prices = st.decimals("0.000001", "900", places=6)
steps = st.sampled_from(STEPS).flatmap(lambda name: st.tuples(st.just(name), *ARGUMENTS[name]))
# What happens in a month, each step with the price from then on, and what goes wrong at its end.
months = st.tuples(
    st.lists(st.tuples(steps, prices, st.integers(1, 200_000)), min_size=3, max_size=5),
    st.sampled_from(["nothing", "cluster out of reach", "node down"]),
)


def owed_by_the_records():
    """By tenant and month, in exact money, sharing no code with the statements."""
    owed = Counter()
    usage = [(each, each.price_per_gpu_hour) for each in UsageRecord.objects.all()]
    for each, price in [*usage, *((each, -each.credit_per_gpu_hour) for each in Earning.objects.all())]:
        for number in range(1, 5):
            start, end = (datetime(2026, number + more, 1, tzinfo=UTC) for more in (0, 1))
            length = min(each.ended_at or end, end) - max(each.started_at, start)
            time = max(0, length // timedelta(microseconds=1))
            owed[each.tenant_name, f"2026-0{number}"] += Fraction(price) * each.count * time / HOUR
    return owed


def end_month(history, month, trouble):
    """Closes it, by force if it must. What was missed comes out only afterwards."""
    world = history.world
    world.wait_until(month.end, -100)
    world.settle()
    world.wait(10)
    if trouble == "cluster out of reach":
        for pod in history.objects("Pod"):
            world.finish(pod)
    nodes = history.objects("Node") if trouble == "node down" else []
    for node in nodes:
        world.set_ready(node, False)
        world.run_pass()
    world.wait_until(month.end, 150)
    if trouble != "cluster out of reach":
        world.run_pass()
    closing.close(month, actor=ACTOR, force=True)
    world.wait(400)
    world.settle()
    for node in nodes:
        world.set_ready(node, True)
    world.settle()


@pytest.mark.long
@pytest.mark.parametrize("currency", PLACES)
@effort(max_examples=effort().max_examples // 4)
@given(st.lists(months, min_size=2, max_size=2))
def test_over_random_histories_the_statements_add_up_to_a_tally(db, settings, currency, year):
    settings.GPUPLANE_CURRENCY = currency
    with temporary_world() as world:
        history, frozen = History(world, [("plain", 8, 64), ("plain", 8, 64)]), []
        for gpu_class in history.classes.values():
            classes.update(gpu_class, {"price_per_gpu_hour": Decimal("301.234567")}, actor=ACTOR)
        history.order_and_lend("acme", 4, is_shared=False)
        history.start_pod("globex", "plain", 2, "none")
        month = Month(2026, 1)
        # January always needs a correction, and April is closed only once all has come out.
        for happenings, trouble in [([], "cluster out of reach"), *year]:
            for step, price, seconds in happenings:
                note(step)
                history.take(*step)
                history.reprice(price)
                world.settle()
                world.wait(seconds + 0.123457)
                world.settle()
            adjustments.create(world.tenant, Decimal(-7), "Goodwill", actor=ACTOR)
            end_month(history, month, trouble)
            frozen += Statement.objects.filter(month=str(month)).order_by("pk").values()
            month = month.next
        end_month(history, month, "nothing")

        billed, rates, unit = Counter(), {}, Fraction(1, 10 ** PLACES[currency])
        for statement in Statement.objects.all():
            assert statement.total == sum(line.amount for line in statement.lines)
            for line in statement.lines:
                assert line.amount.as_tuple().exponent == -PLACES[currency]
                key = statement.tenant_name, (line.corrects or statement.month) if line.rate else "credits"
                billed[key] += Fraction(line.amount)
                rates.setdefault(key, set()).add(line.rate)
        assert billed.pop(("acme", "credits")) == -21
        owed = owed_by_the_records()
        for key in billed.keys() | owed.keys():
            assert abs(billed[key] - owed[key]) <= len(rates.get(key, ())) * unit / 2, key
        assert any(line.corrects for each in Statement.objects.all() for line in each.lines)
        assert list(Statement.objects.exclude(month=str(month)).order_by("pk").values()) == frozen
