"""What counts against a budget."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any, NamedTuple
from uuid import UUID

from django.conf import settings
from django.db.models import Q

from core import money
from gpus.billing import summaries, tallies
from gpus.billing.summaries import MICROSECOND
from gpus.domain.budgets import Period, Standing
from gpus.domain.months import Month
from gpus.domain.phases import UsageKind
from gpus.domain.statement_lines import MICROSECONDS_AN_HOUR, Rate
from gpus.domain.timelines import NEVER, Window
from gpus.models import Adjustment, Budget, FormerTenant, Reservation
from tenants import family

# Usage that is younger is always read afresh, since it may yet be cut short.
STILL_CHANGING = timedelta(minutes=3)
LIVE_COMMITMENT = Q(ends_at__isnull=False, ended_at=None, released_at=None)


class Stint(NamedTuple):
    """Some GPUs at one rate, for a while."""

    gpus: int
    rate: Rate
    start: datetime
    end: datetime

    @classmethod
    def of_booking(cls, booking: Reservation) -> "Stint":
        assert booking.starts_at and booking.ends_at
        rate = Rate("", UsageKind.RESERVED, booking.price_per_gpu_hour)
        return cls(booking.gpus, rate, booking.starts_at, booking.ends_at)

    def cost_within(self, start: datetime, end: datetime) -> Fraction:
        length = max(timedelta(0), min(end, self.end) - max(start, self.start))
        return self.rate.charge(self.gpus * (length // MICROSECOND))


def window(budget: Budget, at: datetime) -> Window:
    if budget.period == Period.PREPAID:
        return budget.created_at, NEVER
    return Month.of(at).start, Month.of(at).end


def recount(budget: Budget, now: datetime) -> dict[str, object]:
    """The values of its fields that spare `standings` all but the last minutes of its period."""
    start, _ = window(budget, now)
    until, (members,) = max(start, now - STILL_CHANGING), covered_by([budget]).values()
    tally = tallies.of_window(_in_todays_currency(members), start, until)
    cost = sum((rate.charge(time) for times in tally.values() for rate, time in times.items()), Fraction())
    return {"counted": money.to_places(cost, summaries.PLACES), "counted_until": until}


def standings(budgets: Collection[Budget], now: datetime) -> dict[UUID, Standing]:
    """By each one's id, as of now, in the same few queries for any number."""
    if not budgets:
        return {}
    subtrees, bases = covered_by(budgets), {budget.pk: _base(budget, now) for budget in budgets}
    everyone = set[UUID]().union(*subtrees.values())
    used = _used_since(everyone, min(since for _, since in bases.values()))
    booked, adjusted = _booked(everyone), _adjusted(everyone)
    found = {}
    for budget in budgets:
        members, (counted, since), (start, end) = subtrees[budget.pk], bases[budget.pk], window(budget, now)
        stints = [stint for member in members for stint in used[member]]
        spent = Fraction(counted) + _cost(stints, since, now)
        if budget.period == Period.PREPAID:
            spent += sum(Fraction(amount) for each in members for at, amount in adjusted[each] if at >= start)
        running = (each for each in stints if each.end == NEVER and each.rate.kind != UsageKind.RESERVED)
        per_hour = sum((each.rate.charge(each.gpus * MICROSECONDS_AN_HOUR) for each in running), Fraction())
        committed = _cost((stint for member in members for stint in booked[member]), now, end)
        found[budget.pk] = Standing(
            budget.amount, spent, committed, per_hour, settings.GPUPLANE_CURRENCY, now, end
        )
    return found


def attach_standings(budgets: Collection[Any], now: datetime) -> None:
    """Gives each a `standing`, for a list."""
    found = standings(budgets, now)
    for budget in budgets:
        budget.standing = found[budget.pk]


def room_for(budget: Budget, wanted: Stint, now: datetime) -> Iterable[tuple[datetime, Fraction, Fraction]]:
    """For each of the budget's periods that a commitment reaches into: its start, what is left, and the cost."""
    begins = max(now, wanted.start)
    is_prepaid = budget.period == Period.PREPAID
    periods = {window(budget, month.start) for month in Month.of(begins).until(wanted.end)}
    (members,) = covered_by([budget]).values()
    booked = [stint for own in _booked(members).values() for stint in own]
    for start, end in sorted(periods):
        if is_prepaid or start <= now:
            left = standings([budget], now)[budget.pk].remaining
        else:
            left = Fraction(budget.amount) - _cost(booked, start, end)
        yield start, left, wanted.cost_within(max(start, begins), end)


def _base(budget: Budget, now: datetime) -> tuple[Decimal, datetime]:
    """What is counted already, and until when. A count from an earlier month is of no use."""
    start, _ = window(budget, now)
    until = budget.counted_until
    return (budget.counted, until) if until and start < until else (Decimal(0), start)


def covered_by(budgets: Iterable[Budget]) -> dict[UUID, set[UUID]]:
    """The tenants of each. Deleted children count, or deleting one would give its parent the money back."""
    children = family.children_by_parent()
    for former in FormerTenant.objects.exclude(parent_id=None):
        assert former.parent_id
        children[former.parent_id].append(former.pk)
    return {
        budget.pk: family.subtree([budget.tenant_id], {} if budget.set_by_tenant else children)
        for budget in budgets
    }


def _in_todays_currency(tenant_ids: Collection[UUID]) -> Q:
    return Q(tenant_id__in=tenant_ids, currency=settings.GPUPLANE_CURRENCY)


def _used_since(tenant_ids: Collection[UUID], since: datetime) -> dict[UUID, list[Stint]]:
    found: dict[UUID, list[Stint]] = defaultdict(list)
    for rows, is_earning in tallies.sources(_in_todays_currency(tenant_ids) & summaries.during(since, None)):
        columns = rows.values_list("tenant_id", "count", "line_kind", "price", "started_at", "ended_at")
        for tenant_id, count, kind, price, start, end in columns:
            found[tenant_id].append(Stint(count, Rate("", kind, price, is_earning), start, end or NEVER))
    return found


def _booked(tenant_ids: Collection[UUID]) -> dict[UUID, list[Stint]]:
    found: dict[UUID, list[Stint]] = defaultdict(list)
    for booking in Reservation.objects.filter(LIVE_COMMITMENT, tenant__in=tenant_ids):
        found[booking.tenant_id].append(Stint.of_booking(booking))
    return found


def _adjusted(tenant_ids: Collection[UUID]) -> dict[UUID, list[tuple[datetime, Decimal]]]:
    found: dict[UUID, list[tuple[datetime, Decimal]]] = defaultdict(list)
    for each in Adjustment.objects.filter(_in_todays_currency(tenant_ids)):
        found[each.tenant_id].append((each.created_at, each.amount))
    return found


def _cost(stints: Iterable[Stint], start: datetime, end: datetime) -> Fraction:
    return sum((stint.cost_within(start, end) for stint in stints), Fraction())
