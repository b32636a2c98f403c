"""Closing a month: what stands in its way, and freezing its statements."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from uuid import UUID

from django.conf import settings
from django.db import IntegrityError, transaction
from django.db.models import F, Max, Min
from django.utils import timezone

from core import money
from core.errors import Conflict, Invalid, Refusal
from core.wording import counted, listed
from gpus.billing import drafts, settling, summaries
from gpus.billing.drafts import Prices
from gpus.domain.months import Month
from gpus.domain.statement_lines import price_key
from gpus.models import Adjustment, ClosedMonth, Statement, UsageRecord
from tenants import events
from tenants.models import Event, Tenant

UNSETTLED = "not_settled"


@dataclass
class Outcome:
    statements: list[Statement]
    warnings: list[str] = field(default_factory=list)


def preview(month: Month, tenant_ids: Collection[UUID] | None = None) -> list[Statement]:
    """A closed month's are its statements."""
    if month > Month.of(now := timezone.now()):
        raise Invalid("month", f"{month.name} hasn't begun.")
    if not is_closed(month):
        return drafts.of_month(month, now, tenant_ids)
    closed = Statement.objects.filter(month=str(month)).order_by("tenant_name", "pk")
    return list(closed if tenant_ids is None else closed.filter(tenant_id__in=tenant_ids))


def is_closed(month: Month) -> bool:
    return ClosedMonth.objects.filter(month=str(month)).exists()


def has_ever_closed() -> bool:
    return ClosedMonth.objects.exists()


def due(now: datetime) -> Month | None:
    """The month to close next, once it is over. Before the first close, only the last month is proposed."""
    last = Month.of(now).previous
    if not (latest := ClosedMonth.objects.aggregate(month=Max("month"))["month"]):
        return last if _has_usage(last) else None
    if (following := Month.parse(latest).next) >= last:
        return following if following == last else None
    since = UsageRecord.objects.filter(summaries.during(following.start, last.start))
    first_use = since.aggregate(at=Min("started_at"))["at"]
    return max(following, Month.of(first_use)) if first_use else last


def unpriced_classes(month: Month) -> list[str]:
    """As `unpriced_on` its drafts, without making them. Late time of closed months counts too."""
    closed = ClosedMonth.objects.filter(month__lt=str(month))
    priced_in: dict[Month, dict[str, str]] = {
        Month.parse(each.month): each.late_prices for each in closed
    } | {month: {}}
    found = set[str]()
    for each, priced in priced_in.items():
        records = UsageRecord.objects.filter(summaries.during(each.start, each.end), price_per_gpu_hour=None)
        records = records.exclude(ended_at=F("started_at"))
        found |= {
            price_key(*row) for row in records.values_list("gpu_class", "currency").distinct()
        } - priced.keys()
    return sorted(map(_as_typed, found))


def unpriced_on(statements: Iterable[Statement]) -> list[str]:
    """As the hoster names them in `prices`."""
    lines = ((line.rate, each.currency) for each in statements for line in each.unpriced)
    return sorted({_as_typed(price_key(rate.gpu_class, currency)) for rate, currency in lines if rate})


def _as_typed(key: str) -> str:
    """A class alone means today's currency."""
    return key.removesuffix(price_key("", settings.GPUPLANE_CURRENCY))


def blockers(month: Month, unpriced: Collection[str], now: datetime) -> list[Refusal]:
    """`unpriced` are the classes with time that has no price."""
    if now < month.end:
        return [Conflict("not_over", f"{month.name} isn't over yet.", "month")]
    found: list[Refusal] = [Conflict(UNSETTLED, str(each)) for each in settling.unsettled_at(month.end)]
    if unpriced:
        said = f"Time of {listed(unpriced)} has no price, in this month or a correction. Give it one, or 0 to waive it."
        found.append(Conflict("unpriced", said, "prices"))
    return found


def rehearse(month: Month, *, force: bool = False, prices: Prices | None = None) -> Outcome:
    """Refuses as `close` would, and writes nothing."""
    _refuse_if_closed(month)
    return _draft(month, timezone.now(), force, prices or {})


@transaction.atomic
def close(month: Month, *, actor: str, force: bool = False, prices: Prices | None = None) -> Outcome:
    """`force` goes ahead although a cluster isn't settled. `prices` are for unpriced time, by class.

    No cluster is locked, so placement goes on. What a pass writes meanwhile is corrected next time.
    """
    closed = _take_turn(month)
    outcome = _draft(month, closed.closed_at, force, prices or {})
    for statement in outcome.statements:
        statement.closed_at = closed.closed_at
    Statement.objects.bulk_create(outcome.statements, batch_size=200)
    _mark_adjustments(outcome.statements)
    _keep_late_prices(outcome.statements)
    ClosedMonth.objects.filter(month__lt=str(month)).update(checked_at=closed.closed_at)
    _announce(outcome.statements, actor)
    said = f"Closed {month.name}, with {counted(len(outcome.statements), 'statement')}."
    events.record(closed, "MonthClosed", said, actor=actor, detail=" ".join(outcome.warnings))
    return outcome


def _take_turn(month: Month) -> ClosedMonth:
    """Waits for a close that is under way."""
    while True:
        _refuse_if_closed(month)
        now, turn = timezone.now(), ClosedMonth.objects.aggregate(last=Max("turn", default=0))["last"] + 1
        try:
            with transaction.atomic():
                return ClosedMonth.objects.create(month=str(month), turn=turn, closed_at=now, checked_at=now)
        except IntegrityError:
            continue


def _refuse_if_closed(month: Month) -> None:
    if is_closed(month):
        raise Conflict("already_closed", f"{month.name} is closed already.", "month")


def _draft(month: Month, now: datetime, force: bool, prices: Prices) -> Outcome:
    # Asked before the usage is read, so that what was settled is in it.
    unsettled = blockers(month, (), now)
    if obstacles := [each for each in unsettled if not (force and each.code == UNSETTLED)]:
        advice = " Wait for that, or close by force." * (obstacles[0].code == UNSETTLED)
        raise Conflict(obstacles[0].code, " ".join(map(str, obstacles)) + advice, obstacles[0].attr)
    prices = {
        key if "/" in key else price_key(key, settings.GPUPLANE_CURRENCY): each
        for key, each in prices.items()
    }
    statements = drafts.of_month(month, now, late_prices=prices)
    for obstacle in blockers(month, unpriced_on(statements), now):
        if obstacle.code != UNSETTLED:
            raise obstacle
    if unused := prices.keys() - {name for own in _late_prices(statements).values() for name in own}:
        raise Invalid(
            "prices", f"There is no unpriced time of {listed(map(_as_typed, unused))} to give a price to."
        )
    warnings = [
        f"{each} What changes before the month's end goes on the next statement." for each in unsettled
    ]
    return Outcome(statements, warnings + _about_skipped(month))


def _about_skipped(month: Month) -> list[str]:
    earlier = ClosedMonth.objects.filter(month__lt=str(month)).aggregate(month=Max("month"))["month"]
    between = Month.parse(earlier).until(month.start)[1:] if earlier else []
    return [f"{each.name} has usage too, and isn't closed." for each in between if _has_usage(each)]


def _has_usage(month: Month) -> bool:
    return UsageRecord.objects.filter(summaries.during(month.start, month.end)).exists()


def _mark_adjustments(statements: list[Statement]) -> None:
    taken = [
        Adjustment(pk=line.adjustment_id, statement=statement)
        for statement in statements
        for line in statement.lines
        if line.adjustment_id
    ]
    if Adjustment.objects.bulk_update(taken, ["statement"], batch_size=200) < len(taken):
        raise Conflict("busy", "An adjustment was deleted meanwhile, so nothing was closed. Try again.")


def _late_prices(statements: list[Statement]) -> dict[str, dict[str, Decimal]]:
    """By month, then by `price_key`."""
    found: dict[str, dict[str, Decimal]] = defaultdict(dict)
    for statement in statements:
        for line in statement.lines:
            if line.rate and line.rate.is_priced_late:
                key = price_key(line.rate.gpu_class, statement.currency)
                found[line.corrects or statement.month][key] = line.rate.price or Decimal(0)
    return found


def _keep_late_prices(statements: list[Statement]) -> None:
    """A correction to that time is made at the same price."""
    for month, prices in _late_prices(statements).items():
        closed = ClosedMonth.objects.get(month=month)
        closed.late_prices |= {name: str(price) for name, price in prices.items()}
        closed.save(update_fields=["late_prices"])


def _announce(statements: list[Statement], actor: str) -> None:
    present = set(Tenant.objects.values_list("pk", flat=True))
    events.store(
        [
            Event(
                tenant_id=each.tenant_id if each.tenant_id in present else None,
                kind=events.kind_of(Statement),
                name=str(each),
                object_id=str(each.pk),
                reason="StatementIssued",
                message=f"The statement for {each.period.name} comes to {money.worded(each.total, each.currency)}.",
                actor=actor,
            )
            for each in statements
        ]
    )
