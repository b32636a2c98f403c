"""Room inside a namespace's shared holds."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from uuid import UUID

from msgspec import structs

from core.wording import moment
from gpus.domain import firm_ends, holds
from gpus.domain.ledger_rows import Device, Reservation
from gpus.domain.phases import ReservationPhase
from gpus.domain.reasons import Reason, Wait
from gpus.domain.timelines import NOTHING
from gpus.domain.wording import gpus
from gpus.planner.placing import fit
from gpus.planner.placing.fit import Demand
from gpus.planner.placing.requests import Request
from gpus.planner.state.earmarks import URGENT
from gpus.planner.state.snapshot import Snapshot

_OFF = "With overflow off, it runs only inside its namespace's holds."
# For each on-demand device, by its id, the hold that it goes inside.
Seats = dict[UUID, Device]


def holds_for(view: Snapshot, device: Device, namespace: str, now: datetime) -> list[Device]:
    """Those of its class that are shared with it, whether or not they have a node or room."""
    shared = (hold for hold in view.devices.where("shared_in", namespace) if _may_go_inside(device))
    return [
        hold
        for hold in shared
        if hold.gpu_class_id == device.gpu_class_id
        and holds.is_shared_with(hold, device.tenant_id, namespace, now)
    ]


def is_shared(view: Snapshot, request: Request) -> bool:
    """Whether its namespace has a shared hold or a reservation, of any class."""
    namespace = request.namespace
    has_any = view.devices.ids("shared_in", namespace) or view.reservations.ids("live_in", namespace)
    return bool(has_any) and any(map(_may_go_inside, request.devices))


def left_inside(view: Snapshot, hold: Device, device: Device | None = None) -> int:
    """What is left inside, for that device if it is there already."""
    others = (each for each in view.occupants(hold) if device is None or each.id != device.id)
    overstayed = sum(each.overstays_in(hold) for each in view.devices.where("spot_on", hold.node))
    return hold.count - overstayed - sum(each.count for each in others)


def open_to(view: Snapshot, device: Device, namespace: str, now: datetime) -> list[Device]:
    """The holds that have room for it: its own first, then those where no spot work must leave, then the fullest,
    so that whole ones stay whole.
    """
    left = [
        (
            hold.id != device.within_id,
            bool(view.node_state(hold.node).quarantine),
            room - hold.lent < device.count,
            room,
            hold.name,
            hold,
        )
        for hold in holds_for(view, device, namespace, now)
        if hold.is_placed
        and hold.node in view.nodes
        and not firm_ends.is_stopping(hold, view.settings.clearing, now)
        if (room := left_inside(view, hold, device)) >= device.count
    ]
    return [each[-1] for each in sorted(left, key=lambda each: each[:-1])]


def options(view: Snapshot, request: Request, now: datetime) -> Iterator[tuple[str, Seats]]:
    """The nodes on which each of its on-demand devices has a hold, and its own holds are."""
    wanted = [device for device in request.devices if not device.is_held]
    if not (wanted and request.attachment):
        return
    first, *others = (open_to(view, device, request.attachment.namespace, now) for device in wanted)
    for hold in first:
        found = [hold, *(each for some in others for each in [h for h in some if h.node == hold.node][:1])]
        has_its_holds = all(d.is_placed and d.node == hold.node for d in request.devices if d.is_held)
        if has_its_holds and len(found) == len(wanted):
            yield hold.node, {device.id: each for device, each in zip(wanted, found, strict=True)}


def fits(view: Snapshot, request: Request, demand: Demand, node: str, seats: Seats) -> bool:
    """What the holds set aside for these GPUs is the workload's to use. So is a quarantined node, as a last resort."""
    room, given = view.rooms()[node], NOTHING
    if room.service.is_quarantined:
        room = view.room_without(node, despite_quarantine=True)
    for device in request.devices:
        given = given.plus(view.offer(device).set_aside(device.count))
    room = structs.replace(room, cpu=room.cpu + given.cpu, memory=room.memory + given.memory)
    ends = [firm_ends.of_device(hold, view.settings.clearing) for hold in seats.values()]
    demand = replace(demand, ends_at=max(filter(None, ends)) if all(ends) else None)
    return fit.obstacle(demand, room, staying=True, claimants=[URGENT]) is None


def refusal_to_overflow(view: Snapshot, outside: Iterable[Request], now: datetime) -> Wait | None:
    """Why these, which have no room inside, may not go on demand."""
    for request in outside:
        namespace = request.namespace
        for device in request.devices:
            shared = holds_for(view, device, namespace, now)
            if not all(hold.overflow for hold in shared):
                return Wait(Reason.HOLD_FULL, f"{_OFF} {_why_not_inside(view, device, shared, now)}")
            if booking := next(_closed_bookings(view, device, namespace), None):
                when = f"starts at {moment(booking.starts_at)}" if booking.starts_at else "has no nodes yet"
                return Wait(Reason.HOLD_FULL, f"{_OFF} The reservation {booking.name} {when}.")
    return None


def _may_go_inside(device: Device) -> bool:
    return not (device.is_held or device.spot)


def _closed_bookings(view: Snapshot, device: Device, namespace: str) -> Iterator[Reservation]:
    live = sorted(
        view.reservations.where("live_in", namespace), key=lambda each: each.starts_at or each.created_at
    )
    for each in live if _may_go_inside(device) else ():
        is_its_own = (each.tenant_id, each.gpu_class_id) == (device.tenant_id, device.gpu_class_id)
        if is_its_own and each.phase == ReservationPhase.BOOKED and not each.overflow:
            yield each


def _why_not_inside(view: Snapshot, device: Device, shared: list[Device], now: datetime) -> str:
    wanted = gpus(device.count, view.offer(device).name)
    if all(hold.count < device.count for hold in shared):
        return f"It needs {wanted} on one node, and none of them is that large. Ask for less."
    if not any(hold.is_placed for hold in shared):
        return "They have no nodes now."
    if all(firm_ends.is_stopping(hold, view.settings.clearing, now) for hold in shared):
        return "Their reservation is ending, and takes no more workloads."
    if open_to(view, device, shared[0].for_namespace, now):
        return (
            f"A hold has {wanted} left, but its node doesn't suit it, or lacks CPU, memory or something else."
        )
    return f"None of them has {wanted} left."
