"""Reading usage: GPU-hours and cost, summed exactly and rounded once."""

from collections.abc import Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction
from typing import Any

from django.conf import settings
from django.db.models import Q, QuerySet

from core import money
from core.errors import Invalid
from gpus.domain.months import Month
from gpus.domain.statement_lines import MICROSECONDS_AN_HOUR
from gpus.models import UsageRecord
from gpus.models.usage import Interval
from tenants.models import Tenant

GROUPS = ("tenant", "gpu_class", "cluster", "kind", "day", "month")
PLACES = 6
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
# Prices have six decimal places, so in millionths they are whole numbers.
_MILLION = 10**6


@dataclass
class Total:
    """Whole GPU-microseconds, so that sums are exact and parts add up to the whole."""

    time: int = 0
    unpriced_time: int = 0
    time_by_price: int = 0
    # The parts of `time_by_price`, which as a whole means nothing when there are several.
    by_currency: dict[str, int] = field(default_factory=dict)

    def add(self, count: int, span: timedelta, price: Decimal | None, currency: str = "") -> None:
        time = count * (span // MICROSECOND)
        self.time += time
        if price is None:
            self.unpriced_time += time
        else:
            charge, currency = time * int(price * _MILLION), currency or settings.GPUPLANE_CURRENCY
            self.time_by_price += charge
            self.by_currency[currency] = self.by_currency.get(currency, 0) + charge

    def __add__(self, other: "Total") -> "Total":
        return Total(
            self.time + other.time,
            self.unpriced_time + other.unpriced_time,
            self.time_by_price + other.time_by_price,
            {
                currency: self.by_currency.get(currency, 0) + other.by_currency.get(currency, 0)
                for currency in self.by_currency | other.by_currency
            },
        )

    @property
    def gpu_seconds(self) -> Decimal:
        return _rounded(Fraction(self.time, _MILLION))

    @property
    def gpu_hours(self) -> Decimal:
        return _rounded(Fraction(self.time, MICROSECONDS_AN_HOUR))

    @property
    def unpriced_gpu_hours(self) -> Decimal:
        return _rounded(Fraction(self.unpriced_time, MICROSECONDS_AN_HOUR))

    @property
    def cost(self) -> Decimal | None:
        """None when all of it is unpriced, which is not the same as free, or when it is in several currencies."""
        if len(self.by_currency) > 1 or (self.time and self.time == self.unpriced_time):
            return None
        return _money(self.time_by_price)

    @property
    def costs(self) -> dict[str, Decimal]:
        """By currency."""
        return {currency: _money(charge) for currency, charge in sorted(self.by_currency.items())}

    def cost_in(self, currency: str) -> Decimal | None:
        """None also when any of it is in another currency: a part must not pass for the whole."""
        return self.cost if self.by_currency.keys() <= {currency} else None

    @property
    def currency(self) -> str:
        """The one that all of its cost is in, or else today's."""
        return next(iter(self.by_currency)) if len(self.by_currency) == 1 else settings.GPUPLANE_CURRENCY


@dataclass
class Row:
    group: dict[str, Any]
    in_use: Total = field(default_factory=Total)
    held_idle: Total = field(default_factory=Total)

    @property
    def total(self) -> Total:
        return self.in_use + self.held_idle


def total_of(record: UsageRecord, now: datetime) -> Total:
    return total_at(record.price_per_gpu_hour, record, now)


def total_at(price: Decimal | None, interval: Interval, now: datetime) -> Total:
    total, span = Total(), max(interval.ended_at or now, interval.started_at) - interval.started_at
    total.add(interval.count, span, price, interval.currency)
    return total


def clipped(record: UsageRecord, start: datetime | None, end: datetime | None, now: datetime) -> UsageRecord:
    """A copy with only its time within [start, end). It stays open only if the window does."""
    part = copy(record)
    part.started_at = max(record.started_at, start or record.started_at)
    if end and end < (record.ended_at or now):
        part.ended_at, part.estimated = end, False
    if part.ended_at:
        part.ended_at = max(part.ended_at, part.started_at)
    return part


def window(start: datetime | None, end: datetime | None, now: datetime) -> tuple[datetime, datetime]:
    """Without an end it runs to now, and without a start from the first of the month that it ends in."""
    end = end or now
    if start is None:
        last = min(now, max(end, _EPOCH) - MICROSECOND)
        start = min(end, month_of(last))
    if start > end:
        raise Invalid("start", f"The start is after the end, {end.isoformat()}.")
    return start, end


def of_tenant(name: str) -> Q:
    """Usage follows a tenant's id, so a name that is used again inherits no bills.

    While no tenant has the name, it finds the usage of those that had it, for their last invoice.
    """
    tenant_id = Tenant.objects.filter(name=name).values_list("pk", flat=True).first()
    return Q(tenant_id=tenant_id) if tenant_id else Q(tenant_name=name)


def during(start: datetime | None, end: datetime | None) -> Q:
    """The records that overlap [start, end)."""
    ends_later = Q(ended_at=None) | Q(ended_at__gt=start) if start else Q()
    return ends_later & (Q(started_at__lt=end) if end else Q())


def overlapping(
    records: QuerySet[UsageRecord], start: datetime | None, end: datetime | None
) -> QuerySet[UsageRecord]:
    return records.filter(during(start, end))


def summarise(
    records: QuerySet[UsageRecord], start: datetime, end: datetime, group_by: Sequence[str], now: datetime
) -> list[Row]:
    """Clipped to [start, end), with open records counted up to now. Days and months are UTC."""
    rows: dict[tuple[Any, ...], Row] = {}
    period = "day" if "day" in group_by else "month" if "month" in group_by else None
    columns = [column for group in group_by for column in _COLUMNS.get(group, ())]
    found = overlapping(records, start, end).values_list(
        "started_at", "ended_at", "count", "price_per_gpu_hour", "currency", "workload", *columns
    )
    for started_at, ended_at, count, price, currency, workload, *values in found.iterator(chunk_size=5000):
        for since, until in _pieces(max(started_at, start), min(ended_at or now, end), period):
            dates = [since.strftime(_FORMATS[group]) for group in group_by if group in _FORMATS]
            if (key := (*dates, *values)) not in rows:
                labels = [*(group for group in group_by if group in _FORMATS), *columns]
                rows[key] = Row(
                    {_LABELS.get(label, label): value for label, value in zip(labels, key, strict=True)}
                )
            (rows[key].in_use if workload else rows[key].held_idle).add(count, until - since, price, currency)
    return [rows[key] for key in sorted(rows, key=lambda key: [part or "" for part in key])]


def grand_total(rows: Iterable[Row]) -> Row:
    whole = Row({})
    for row in rows:
        whole.in_use += row.in_use
        whole.held_idle += row.held_idle
    return whole


def month_of(moment: datetime) -> datetime:
    return Month.of(moment).start


def _pieces(since: datetime, until: datetime, period: str | None) -> Iterator[tuple[datetime, datetime]]:
    since = since.astimezone(UTC)
    while since < until:
        if period == "day":
            boundary = since.replace(hour=0, minute=0, second=0, microsecond=0) + timedelta(days=1)
        else:
            boundary = Month.of(since).end if period else until
        yield since, min(boundary, until)
        since = boundary


def _money(time_by_price: int) -> Decimal:
    return _rounded(Fraction(time_by_price, MICROSECONDS_AN_HOUR * _MILLION))


def _rounded(exact: Fraction) -> Decimal:
    return money.to_places(exact, PLACES)


_COLUMNS = {
    "tenant": ("tenant_name", "tenant_id"),
    "gpu_class": ("gpu_class",),
    "cluster": ("cluster",),
    "kind": ("kind",),
    "currency": ("currency",),
}
_LABELS = {"tenant_name": "tenant"}
_FORMATS = {"day": "%Y-%m-%d", "month": "%Y-%m"}
