"""One line of what needs attention, and how many lines of a kind are shown."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import Model, QuerySet

from controlplane.console.viewer import Row
from controlplane.console.widgets import url

LONG_WAIT = timedelta(minutes=5)
MOST = 4


@dataclass(frozen=True)
class Item:
    # Whoever may see this model sees the item.
    model: type[Model]
    tone: str
    label: str
    subject: str
    message: str
    fix: str
    href: str


def first_few(rows: QuerySet[Row], item_of: Callable[[Row], Item], rest: Item) -> Iterator[Item]:
    """`rest` stands for the rows that are left out, if any are."""
    found = list(rows[: MOST + 1])
    yield from map(item_of, found[:MOST])
    if len(found) > MOST:
        yield rest


def show_all(model: type[Model], tone: str, label: str, subject: str = "And more", **filters: Any) -> Item:
    return Item(model, tone, label, subject, "", "Show all", url(model, **filters))
