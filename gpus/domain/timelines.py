"""What is taken of one node over time, as a sum of half-open spans."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from itertools import pairwise
from typing import NamedTuple

ALWAYS = datetime.min.replace(tzinfo=UTC)
NEVER = datetime.max.replace(tzinfo=UTC)

Window = tuple[datetime, datetime]


class Load(NamedTuple):
    units: int = 0
    cpu: int = 0
    memory: int = 0

    def plus(self, other: "Load", times: int = 1) -> "Load":
        return Load(
            self.units + times * other.units, self.cpu + times * other.cpu, self.memory + times * other.memory
        )

    def covers(self, need: "Load") -> bool:
        return all(left >= wanted for left, wanted in zip(self, need, strict=True) if wanted > 0)


NOTHING = Load()


class Span(NamedTuple):
    """A negative load is given back."""

    load: Load
    begins_at: datetime = ALWAYS
    ends_at: datetime = NEVER


def steps(spans: Iterable[Span]) -> Iterator[Span]:
    """Their sum, as spans that follow each other from `ALWAYS` to `NEVER`."""
    changes: dict[datetime, Load] = defaultdict(Load, {ALWAYS: NOTHING, NEVER: NOTHING})
    for load, begins_at, ends_at in spans:
        changes[begins_at] = changes[begins_at].plus(load)
        changes[ends_at] = changes[ends_at].plus(load, -1)
    times, total = sorted(changes), NOTHING
    for begins_at, ends_at in pairwise(times):
        total = total.plus(changes[begins_at])
        yield Span(total, begins_at, ends_at)


def peak(spans: Iterable[Span], start: datetime = ALWAYS, end: datetime = NEVER) -> Load:
    """The most of each part at any instant from `start` to `end`."""
    loads = [step.load for step in steps(spans) if step.begins_at < end and step.ends_at > start]
    return Load(*map(max, zip(*loads, strict=True)))


def openings(spans: Iterable[Span], left: Load, need: Load) -> list[Window]:
    """The longest windows in which `left`, less the spans, covers the need."""
    found: list[Window] = []
    for step in steps(spans):
        if left.plus(step.load, -1).covers(need):
            goes_on = found and found[-1][1] == step.begins_at
            found.append((found.pop()[0] if goes_on else step.begins_at, step.ends_at))
    return found
