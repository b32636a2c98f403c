"""Units of a node that are kept for someone, from some time."""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple
from uuid import UUID

from gpus.domain import firm_ends, timelines
from gpus.domain.ledger_rows import Device, KeptRoom, Record, Reservation
from gpus.domain.offers import Offers
from gpus.domain.phases import Phase, ReservationPhase
from gpus.domain.timelines import ALWAYS, NEVER, NOTHING, Load, Span

# Among a request's claimants: it comes before the queue, and so before those that room is being made for.
URGENT = UUID(int=0)


class Purpose(Enum):
    # A Lost device has first claim on its old node, so that one dead card doesn't get the other seven sold.
    LOST_DEVICE = auto()
    # While a plan is made: for a device that will take these units once its quota allows that.
    CLASS_SWITCH = auto()
    BOOKING = auto()
    # A booking's place on a node that can't supply it now. It yields to the bookings that the node can supply.
    FAILING_BOOKING = auto()
    MAKING_ROOM = auto()
    # A controller takes a while to replace a running group's failed member.
    REPLACEMENT = auto()


class Earmark(NamedTuple):
    purpose: Purpose
    # What the units are kept for: a device, a reservation, or a tenant for any of its work.
    claimant_id: UUID
    node: str
    resource: str
    units: int
    # None means that it has begun, or has no end.
    begins_at: datetime | None = None
    ends_at: datetime | None = None
    cpu: int = 0
    memory: int = 0
    # Spot work may use earmarked units, until this says otherwise.
    bars_spot: bool = False


class Departure(NamedTuple):
    """What a firm end gives back to a node."""

    resource: str
    load: Load
    at: datetime


def of(row: Record | None, offers: Offers, clearing: timedelta) -> Iterator[Earmark]:
    """Those that a row of the ledger stands for."""
    # A snapshot that doesn't know the class is about to be read again.
    if not isinstance(row, Device | Reservation | KeptRoom) or not (
        offer := offers.by_id.get(row.gpu_class_id)
    ):
        return
    if isinstance(row, Device) and row.phase == Phase.LOST and not (row.within_id or row.spot):
        end = firm_ends.of_device(row, clearing)
        yield Earmark(Purpose.LOST_DEVICE, row.id, row.node, offer.resource, row.count, None, end)
    elif isinstance(row, Reservation) and row.phase == ReservationPhase.BOOKED:
        units, cpu, memory = offer.set_aside(row.gpus_per_node)
        for node in row.booked_nodes:
            purpose = Purpose.FAILING_BOOKING if node in row.failing_nodes else Purpose.BOOKING
            bars_spot = row.imminent and not (row.lend or row.failing_nodes)
            yield Earmark(purpose, row.id, node, offer.resource, units, *row.window, cpu, memory, bars_spot)
    elif isinstance(row, KeptRoom):
        purpose = Purpose.REPLACEMENT if row.group else Purpose.MAKING_ROOM
        for node, (units, cpu, memory) in row.nodes.items():
            yield Earmark(
                purpose, row.device_id, node, offer.resource, units, row.ready_at, None, cpu, memory
            )


def withheld(
    earmarks: Collection[Earmark],
    resource: str,
    claimants: Collection[UUID] = (),
    ends_at: datetime | None = None,
    departures: Iterable[Departure] = (),
) -> Load:
    """What a node's earmarks keep from these claimants, of what is left now. `ends_at` is their firm end."""
    if not earmarks:
        return NOTHING
    ignored = {Purpose.MAKING_ROOM} if URGENT in claimants else set()
    own = (
        earmark for earmark in earmarks if earmark.claimant_id in claimants and earmark.resource == resource
    )
    if any(earmark.purpose == Purpose.LOST_DEVICE for earmark in own):
        # A node can come back with too little for all that it lost. Its devices would then keep each other out
        # for ever, so between them the order of service decides.
        ignored |= {Purpose.LOST_DEVICE, Purpose.FAILING_BOOKING}
    others = [each for each in earmarks if each.claimant_id not in claimants and each.purpose not in ignored]
    return timelines.peak(spans(others, departures, resource), end=ends_at or NEVER) if others else NOTHING


def spans(earmarks: Iterable[Earmark], departures: Iterable[Departure], resource: str) -> list[Span]:
    """Of another resource's GPUs, only the CPU and memory matter."""
    kept = (
        Span(
            Load(e.units * (e.resource == resource), e.cpu, e.memory),
            e.begins_at or ALWAYS,
            e.ends_at or NEVER,
        )
        for e in earmarks
    )
    given_back = (
        Span(NOTHING.plus(d.load if d.resource == resource else d.load._replace(units=0), -1), d.at)
        for d in departures
    )
    return [*kept, *given_back]
