"""Calendar months, in UTC."""

import re
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from core.errors import Invalid


class Month(NamedTuple):
    year: int
    number: int

    @classmethod
    def of(cls, moment: datetime) -> "Month":
        moment = moment.astimezone(UTC)
        return cls(moment.year, moment.month)

    @classmethod
    def parse(cls, text: str) -> "Month":
        if not (found := re.fullmatch(r"(2[0-9]{3})-(0?[1-9]|1[0-2])", text.strip())):
            raise Invalid("month", "Give a year and a month, such as 2026-11.")
        return cls(int(found[1]), int(found[2]))

    def __str__(self) -> str:
        return f"{self.start:%Y-%m}"

    @property
    def name(self) -> str:
        return f"{self.start:%B %Y}"

    @property
    def start(self) -> datetime:
        return datetime(self.year, self.number, 1, tzinfo=UTC)

    @property
    def end(self) -> datetime:
        return self.next.start

    @property
    def next(self) -> "Month":
        return Month.of(self.start + timedelta(days=32))

    @property
    def previous(self) -> "Month":
        return Month.of(self.start - timedelta(days=1))

    def until(self, end: datetime) -> list["Month"]:
        """This one, and each later one that begins before then."""
        months = [self]
        while months[-1].end < end:
            months.append(months[-1].next)
        return months
