"""The arithmetic of budgets."""

import re
from collections.abc import Iterable
from datetime import datetime, timedelta
from decimal import Decimal
from enum import StrEnum
from fractions import Fraction
from typing import NamedTuple

from core import money
from core.errors import Invalid
from gpus.domain.timelines import NEVER

MOST_THRESHOLDS = 10
# A forecast beyond this says nothing.
FURTHEST_HOURS = 10 * 365 * 24


class Period(StrEnum):
    MONTH = "month"
    PREPAID = "prepaid"


class AtEnd(StrEnum):
    NOTIFY = "notify"
    BLOCK = "block"
    STOP = "stop"


def percentages(given: object) -> list[int]:
    """Thresholds as they are stored. YAML gives them as text, perhaps with a percent sign."""
    texts = [str(each).removesuffix("%").strip() for each in given] if isinstance(given, list) else [""]
    if len(texts) > MOST_THRESHOLDS or not all(re.fullmatch("[1-9][0-9]?|100", text) for text in texts):
        raise Invalid(
            "thresholds",
            f"Give a list of at most {MOST_THRESHOLDS} whole percentages from 1 to 100, such as [50, 80].",
        )
    return sorted(set(map(int, texts)))


class Standing(NamedTuple):
    """A budget at one moment, exactly."""

    amount: Decimal
    spent: Fraction
    # What booked commitments will yet cost within the period. Nothing else may spend it.
    committed: Fraction
    # What runs now costs so much an hour, commitments aside.
    per_hour: Fraction
    currency: str
    at: datetime
    period_end: datetime = NEVER

    @property
    def remaining(self) -> Fraction:
        """Negative once it is overshot."""
        return Fraction(self.amount) - self.spent - self.committed

    @property
    def left(self) -> Fraction:
        return max(self.remaining, Fraction())

    @property
    def is_spent(self) -> bool:
        """As it is shown. Exactly, a budget that just covers a commitment would hover around nothing."""
        return money.rounded(self.remaining, self.currency) <= 0

    @property
    def runs_out_at(self) -> datetime | None:
        return None if self.is_spent else self.reaches(100)

    def reaches(self, percent: int) -> datetime | None:
        """When, if what runs now goes on. None if it has already, or won't within the period."""
        left = self._left_until(percent)
        if left <= 0 or self.per_hour <= 0 or left / self.per_hour > FURTHEST_HOURS:
            return None
        at = self.at + timedelta(hours=float(left / self.per_hour))
        return at if at < self.period_end else None

    def highest_reached(self, thresholds: Iterable[int]) -> int:
        return max((percent for percent in thresholds if self._left_until(percent) <= 0), default=0)

    def _left_until(self, percent: int) -> Fraction:
        return Fraction(self.amount) * percent / 100 - self.spent - self.committed
