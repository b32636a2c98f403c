"""How many machines a pool buys or gives back. Plain data in, decisions out."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from decimal import Decimal
from enum import IntEnum
from uuid import UUID

from workers.machines.circuit_breaker import FAILURES_TO_STOP


class Stage(IntEnum):
    """In the order in which a shrinking pool lets machines go."""

    FAILED = 0
    # It has been Ready, and its Node can't take work now.
    AILING = 1
    UNJOINED = 2
    JOINING = 3
    READY = 4
    LEAVING = 5


@dataclass(frozen=True)
class Member:
    id: UUID
    stage: Stage
    price: Decimal
    has_devices: bool = False
    idle_since: datetime | None = None
    # Its fault has lasted, so it no longer counts towards the pool's size.
    is_bad: bool = False

    @property
    def on_its_way(self) -> bool:
        return self.stage in (Stage.UNJOINED, Stage.JOINING)


@dataclass(frozen=True)
class Limits:
    batch_size: int
    price: Decimal | None
    max_replicas: int | None = None
    max_hourly_spend: Decimal | None = None
    failures: int = 0
    paused_until: datetime | None = None


@dataclass(frozen=True)
class Allowance:
    """How many machines may be bought now, and the limit that allows no more."""

    count: int
    reason: str


def staying(members: Iterable[Member]) -> list[Member]:
    return [member for member in members if member.stage != Stage.LEAVING]


def counting(members: Iterable[Member]) -> list[Member]:
    return [member for member in staying(members) if not member.is_bad]


def wanted(members: Sequence[Member], replicas: int, min_replicas: int, *, grows: bool) -> int:
    """A growing pool replaces a bad machine only to keep its minimum, or for a device that needs one."""
    bad = len(staying(members)) - len(counting(members))
    return max(min_replicas, replicas - bad) if grows else replicas


def replaced(members: Sequence[Member], target: int, *, is_capped: bool) -> list[Member]:
    """The bad machines to give up. One may yet recover, so it stays until its successor works or needs its place.

    Under a cap they go one at a time: a fault that every Node has, as in a device plugin, must not empty the pool.
    """
    bad = [member for member in staying(members) if member.is_bad]
    unserved = max(target - sum(member.stage == Stage.READY for member in members), 0)
    is_changing = any(member.on_its_way or member.stage == Stage.LEAVING for member in members)
    needs_a_place = is_capped and not is_changing and len(counting(members)) < target
    return [member for member in bad if not member.has_devices][: max(len(bad) - unserved, needs_a_place)]


def allowance(limits: Limits, members: Sequence[Member], now: datetime) -> Allowance:
    """Failed and leaving machines are still billed, so they count against both caps."""
    if limits.failures >= FAILURES_TO_STOP:
        return Allowance(0, "CircuitOpen")
    if limits.paused_until and now < limits.paused_until:
        return Allowance(0, "BackingOff")
    room = {}
    if limits.max_replicas is not None:
        room["MaxReplicas"] = limits.max_replicas - len(members)
    if limits.max_hourly_spend is not None:
        if not limits.price:
            return Allowance(0, "PriceUnknown")
        room["SpendCap"] = int((limits.max_hourly_spend - sum(m.price for m in members)) // limits.price)
    room["BatchFull"] = limits.batch_size - sum(member.on_its_way for member in members)
    reason = min(room, key=lambda limit: max(room[limit], 0))
    return Allowance(max(room[reason], 0), reason)


def within_caps(limits: Limits, members: Sequence[Member], now: datetime, wanted: int) -> int:
    """How many of those that are wanted it could buy, in as many batches as that takes."""
    unbatched = replace(limits, batch_size=wanted + sum(member.on_its_way for member in members))
    return allowance(unbatched, members, now).count


def surplus(members: Sequence[Member], replicas: int) -> list[Member]:
    """Broken and unjoined machines go first, then empty ones, newest first. None with a device goes.

    A broken one that its devices keep never costs a working one its place.
    """
    present = [m for m in counting(members) if not (m.has_devices and m.stage <= Stage.AILING)]
    removable = sorted((m for m in present if not m.has_devices), key=lambda m: (m.stage, -m.id.int))
    return removable[: max(len(present) - replicas, 0)]


def overdue(
    members: Sequence[Member], min_replicas: int, idle_limit: timedelta, now: datetime
) -> list[Member]:
    """Machines idle for too long, the longest first. Only working machines count towards the minimum."""
    ready = [member for member in members if member.stage == Stage.READY]
    idle = [m for m in ready if not m.has_devices and m.idle_since and now - m.idle_since >= idle_limit]
    return sorted(idle, key=lambda m: (m.idle_since, m.id))[: max(len(ready) - min_replicas, 0)]
