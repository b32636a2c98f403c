"""Counts, lists and times as they stand in a sentence."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from decimal import Decimal


def counted(count: int | Decimal, noun: str) -> str:
    return f"{count} {noun}" if count == 1 else f"{count} {noun}s"


def some(names: Sequence[str], most: int = 5) -> str:
    """The first few of a list that may be long."""
    return ", ".join(names[:most]) + (f" and {len(names) - most} more" if len(names) > most else "")


def listed(things: Iterable[object]) -> str:
    return ", ".join(sorted(map(str, things)))


def moment(at: datetime) -> str:
    return f"{at.astimezone(UTC):%F %T} UTC"
