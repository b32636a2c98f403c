"""How a shared hold's time is divided, so that its records add up to its count at every instant."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from decimal import Decimal
from itertools import chain, pairwise
from typing import NamedTuple
from uuid import UUID

from gpus.domain.timelines import NEVER, Window


class Stretch(NamedTuple):
    """A time in which an occupant, or the idle rest, has the same GPUs at the same price."""

    start: datetime
    end: datetime
    gpus: int
    workload: str = ""
    price: Decimal | None = None

    def is_like(self, other: "Stretch") -> bool:
        return self[2:] == other[2:]


def until(stretches: Iterable[Stretch], at: datetime) -> list[Stretch]:
    return [each._replace(end=min(each.end, at)) for each in stretches if each.start < at]


def divide(
    count: int,
    supplied: Sequence[Stretch],
    occupants: Mapping[UUID, Sequence[Stretch]],
    prices: Sequence[tuple[datetime, Decimal | None]],
) -> dict[UUID | None, list[Stretch]]:
    """From the first price on, by occupant. None has what is idle. Where two overlap, the earlier one counts."""
    since = prices[0][0]
    stays = sorted((stay[:4], occupant_id) for occupant_id, own in occupants.items() for stay in own)
    everything = chain(supplied, *occupants.values())
    edges = {at for each in everything for at in (each.start, each.end)}
    times = sorted(at for at in edges | {NEVER, *(at for at, _ in prices)} if at >= since)
    divided: dict[UUID | None, list[Stretch]] = defaultdict(list)
    for start, end in pairwise(times):
        if not any(each.start <= start < each.end for each in supplied):
            continue
        price, idle = next(price for at, price in reversed(prices) if at <= start), count
        for (begins_at, ends_at, gpus, workload), occupant_id in stays:
            if begins_at <= start < ends_at and (share := min(gpus, idle)):
                _append(divided[occupant_id], Stretch(start, end, share, workload, price))
                idle -= share
        if idle:
            _append(divided[None], Stretch(start, end, idle, "", price))
    return divided


def without(stretches: Iterable[Stretch], window: Window) -> list[Stretch]:
    parts = (
        part
        for each in stretches
        for part in (
            each._replace(end=min(each.end, window[0])),
            each._replace(start=max(each.start, window[1])),
        )
    )
    return [part for part in parts if part.start < part.end]


def _append(stretches: list[Stretch], new: Stretch) -> None:
    goes_on = stretches and stretches[-1].end == new.start and stretches[-1].is_like(new)
    stretches.append(new._replace(start=stretches.pop().start) if goes_on else new)
