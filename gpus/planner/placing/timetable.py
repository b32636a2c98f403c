"""When nodes can be promised: only firm ends count, and everything else is taken to stay for ever."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from gpus.domain import timelines
from gpus.domain.ledger_rows import Record, Reservation
from gpus.domain.offers import Offer
from gpus.domain.phases import ReservationPhase
from gpus.domain.reasons import NOT_ENFORCED, Reason, Wait
from gpus.domain.timelines import ALWAYS, NEVER, Load, Span, Window
from gpus.domain.wording import gpus
from gpus.planner.state import earmarks, usability
from gpus.planner.state.earmarks import Earmark, Purpose
from gpus.planner.state.rooms import Room
from gpus.planner.state.snapshot import Snapshot

# All that a confirmed booking yields to.
_BINDING = (Purpose.BOOKING, Purpose.LOST_DEVICE)
_SECOND = timedelta(seconds=1)


class Wish(NamedTuple):
    offer: Offer
    nodes: int
    gpus_per_node: int
    same_fabric: bool = False
    # Of a booking that is confirmed already: its id, and the fabric that it must stay on.
    booking_id: UUID | None = None
    fabric: str = ""

    @classmethod
    def of(cls, view: Snapshot, row: Reservation) -> "Wish":
        confirmed = row.id if row.phase == ReservationPhase.BOOKED else None
        offer = view.offers.by_id[row.gpu_class_id]
        return cls(offer, row.nodes, row.gpus_per_node, row.same_fabric, confirmed, row.fabric)

    def __str__(self) -> str:
        nodes = "1 node" if self.nodes == 1 else f"{self.nodes} nodes"
        return f"{nodes} with {gpus(self.gpus_per_node, self.offer.name)}{' on one fast network' * self.same_fabric}"


def obstacle(view: Snapshot, wish: Wish) -> Wait | None:
    """Why it can't be booked for any time at all."""
    if not view.settings.enforced:
        return NOT_ENFORCED
    if fault := view.fault(wish.offer):
        return fault
    resource, rooms = wish.offer.resource, view.rooms().values()
    large = [
        r
        for r in rooms
        if wish.offer.name in r.tallies and r.node.allocatable[resource] >= wish.gpus_per_node
    ]
    if all(len(part) < wish.nodes for part in _parts(wish, large)):
        return Wait(Reason.NEVER_FITS, f"The cluster doesn't have {wish}, even when empty. Ask for less.")
    return None


def supplies(view: Snapshot, wish: Wish, room: Room, window: Window, now: datetime) -> bool:
    return _is_eligible(wish, room) and _has_room(view, wish, room, window, now)


def suppliers(view: Snapshot, wish: Wish, window: Window, now: datetime) -> list[Room]:
    """The best first: those that are spoken for at other times, so that empty nodes stay whole for open ends."""
    found = (room for room in view.rooms().values() if supplies(view, wish, room, window, now))
    return sorted(found, key=lambda room: (room.free[wish.offer.name], len(room.yielding), room.node.name))


def choose(view: Snapshot, wish: Wish, window: Window, now: datetime) -> list[Room]:
    """All of its nodes or none. They are on one fabric if they can be, the one with the least to spare."""
    rooms = suppliers(view, wish, window, now)
    fabrics = sorted(_parts(wish._replace(same_fabric=True), rooms), key=len)
    parts = fabrics if wish.same_fabric else [*fabrics, rooms]
    return next((part[: wish.nodes] for part in parts if len(part) >= wish.nodes), [])


def earliest(
    view: Snapshot,
    wish: Wish,
    length: timedelta,
    not_before: datetime,
    now: datetime,
    allowed: Sequence[Window] = ((ALWAYS, NEVER),),
) -> datetime | None:
    """The first whole second from which it could be booked, within one of the `allowed` windows."""

    def starts(windows: Iterable[Window], weight: int) -> Iterator[Span]:
        for begins_at, ends_at in windows:
            first = _rounded_up(max(begins_at, not_before))
            if ends_at - first >= length:
                yield Span(Load(weight), first, (ends_at - length).replace(microsecond=0) + _SECOND)

    found = []
    for part in _parts(wish, (room for room in view.rooms().values() if _is_eligible(wish, room))):
        # Being allowed outweighs all the nodes, so that no number of them makes up for it.
        spans = [
            *starts(allowed, len(part)),
            *(s for r in part for s in starts(_openings(view, wish, r, r.earmarks, now), 1)),
        ]
        found += [s.begins_at for s in timelines.steps(spans) if s.load.units >= len(part) + wish.nodes][:1]
    return min(found, default=None)


def first_broken(view: Snapshot, changed: Iterable[Record], now: datetime) -> datetime | None:
    """From when these rows, which last longer than they did, would be in the way of a booking."""
    then = view.copy()
    for row in changed:
        then.store(type(row), row.id, row)
    broken = _shortfalls(then, now) - _shortfalls(view, now)
    ids = {booking_id for booking_id, _ in broken} - {row.id for row in changed}
    # A booking that is extended may also be in its own way, where its node has something else from then on.
    starts = [view.reservations.rows[booking_id].window[0] for booking_id in ids]
    return min(
        starts or [view.reservations.rows[booking_id].window[1] for booking_id, _ in broken], default=None
    )


def _shortfalls(view: Snapshot, now: datetime) -> set[tuple[UUID, str]]:
    rooms = view.rooms()
    return {
        (booking.id, name)
        for booking in view.reservations.where("phase", ReservationPhase.BOOKED)
        for name in booking.booked_nodes
        if name in rooms and not _has_room(view, Wish.of(view, booking), rooms[name], booking.window, now)
    }


def _is_eligible(wish: Wish, room: Room) -> bool:
    is_on_its_fabric = not wish.fabric or wish.offer.fabric_of(room.node) == wish.fabric
    return wish.offer.name in room.free and is_on_its_fabric


def _has_room(view: Snapshot, wish: Wish, room: Room, window: Window, now: datetime) -> bool:
    start, end = max(window[0], now), window[1]
    meanwhile = [
        each for each in room.earmarks if (each.begins_at or ALWAYS) < end and start < (each.ends_at or NEVER)
    ]
    return any(first <= start and end <= last for first, last in _openings(view, wish, room, meanwhile, now))


def _openings(view: Snapshot, wish: Wish, room: Room, kept: Sequence[Earmark], now: datetime) -> list[Window]:
    departures = [each for each in room.departures if each.at > now]
    resource, need = wish.offer.resource, wish.offer.set_aside(wish.gpus_per_node)
    left = room.left(resource)
    if booking := view.reservations.get(wish.booking_id):
        kept = tuple(e for e in kept if e.purpose in _BINDING and e.claimant_id != booking.id)
        # What has overstayed is being stopped. That is no ground for a new promise, nor yet for giving up an old one.
        departures += [d._replace(at=now + max(_SECOND, now - d.at)) for d in room.departures if d.at <= now]
        left = left.plus(usability.leeway(view, room, booking.tenant_id, need))
    if not (kept or departures):
        return [(ALWAYS, NEVER)] if left.covers(need) else []
    return timelines.openings(earmarks.spans(kept, departures, resource), left, need)


def _parts(wish: Wish, rooms: Iterable[Room]) -> Collection[list[Room]]:
    """The sets of nodes that it could have all of its own from."""
    by_fabric: dict[str, list[Room]] = defaultdict(list)
    for room in rooms:
        if not wish.same_fabric or wish.offer.fabric_of(room.node):
            by_fabric[wish.offer.fabric_of(room.node) * wish.same_fabric].append(room)
    return by_fabric.values()


def _rounded_up(at: datetime) -> datetime:
    return at.replace(microsecond=0) + _SECOND if at.microsecond else at
