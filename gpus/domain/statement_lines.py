"""The lines of a statement, and their arithmetic."""

from collections.abc import Iterable, Mapping
from decimal import Decimal
from enum import StrEnum
from fractions import Fraction
from typing import NamedTuple
from uuid import UUID

from msgspec import Struct

from core import money
from gpus.domain.months import Month
from gpus.domain.phases import UsageKind

MICROSECONDS_AN_HOUR = 3_600_000_000
HOUR_PLACES = 6
_KINDS: dict[str | None, str] = {
    UsageKind.ON_DEMAND: "on demand",
    UsageKind.HELD: "held",
    UsageKind.RESERVED: "reserved",
    UsageKind.SPOT: "spot",
}


class LineType(StrEnum):
    """In the order of a statement."""

    USAGE = "usage"
    EARNING = "earning"
    CORRECTION = "correction"
    CREDIT = "credit"
    ADJUSTMENT = "adjustment"


class Rate(NamedTuple):
    """What the time on one line has in common."""

    gpu_class: str
    kind: str | None
    # For a GPU-hour. None is unpriced.
    price: Decimal | None
    is_earning: bool = False
    # It was recorded without a price, and got one when its month was closed.
    is_priced_late: bool = False

    def charge(self, time: int) -> Fraction:
        """Exactly, for so many GPU-microseconds."""
        return Fraction(self.price or 0) * Fraction(-time if self.is_earning else time, MICROSECONDS_AN_HOUR)

    def priced(self, late_prices: Mapping[str, Decimal], currency: str) -> "Rate":
        if self.price is not None or (key := price_key(self.gpu_class, currency)) not in late_prices:
            return self
        return self._replace(price=late_prices[key], is_priced_late=True)

    def __str__(self) -> str:
        how = "lent to spot work" if self.is_earning else _KINDS.get(self.kind)
        late = ("priced at closing" if self.price else "waived") * self.is_priced_late
        return ", ".join(filter(None, (self.gpu_class, how, "unpriced" if self.price is None else late)))


class Line(Struct, frozen=True, omit_defaults=True):
    """Statements store these as JSON, so a field can be added, with a default, and never changed."""

    type: LineType
    description: str
    # In the currency's minor unit. None is unpriced.
    amount: Decimal | None
    rate: Rate | None = None
    # GPU-microseconds, exactly. A correction's may be negative.
    time: int = 0
    # The closed month that a correction is for.
    corrects: str | None = None
    adjustment_id: UUID | None = None

    @property
    def gpu_hours(self) -> Decimal | None:
        return self.rate and money.to_places(Fraction(self.time, MICROSECONDS_AN_HOUR), HOUR_PLACES)


def price_key(gpu_class: str, currency: str) -> str:
    """What a price that is given at closing is for."""
    return f"{gpu_class}/{currency}"


def of_time(times: Mapping[Rate, int], currency: str) -> list[Line]:
    return [
        Line(
            LineType.EARNING if rate.is_earning else LineType.USAGE,
            str(rate),
            None if rate.price is None else money.rounded(rate.charge(time), currency),
            rate,
            time,
        )
        for rate, time in times.items()
        if time
    ]


def corrections(month: Month, times: Mapping[Rate, int], billed: Iterable[Line], currency: str) -> list[Line]:
    """With these, all that was billed for the month is what it would come to if it were closed only now."""
    time_left = dict(times)
    left = {rate: money.rounded(rate.charge(time), currency) for rate, time in times.items()}
    for line in billed:
        if line.rate:
            time_left[line.rate] = time_left.get(line.rate, 0) - line.time
            left[line.rate] = left.get(line.rate, Decimal(0)) - (line.amount or 0)
    return [
        Line(
            LineType.CORRECTION,
            f"Correction for {month.name}: {rate}",
            None if rate.price is None else left[rate],
            rate,
            time,
            str(month),
        )
        for rate, time in time_left.items()
        if time
    ]


def of_adjustment(adjustment_id: UUID, amount: Decimal, description: str, currency: str) -> Line:
    line_type = LineType.CREDIT if amount < 0 else LineType.ADJUSTMENT
    return Line(line_type, description, money.rounded(amount, currency), adjustment_id=adjustment_id)


def in_order(lines: Iterable[Line]) -> list[Line]:
    """Adjustments stay in the order that they come in."""

    def place(line: Line) -> tuple[object, ...]:
        by_rate = (line.rate.gpu_class, line.description, line.rate.price or 0) if line.rate else ()
        return list(LineType).index(line.type), line.corrects or "", by_rate

    return sorted(lines, key=place)
