"""Moving later bookings aside for a reservation whose node has failed.

Bookings are scattered over the spare nodes, so several may stand idle while none is free for all of a window.
Either every booking that is moved gets another node, or none is moved.
"""

from collections.abc import Collection
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from msgspec.structs import replace

from gpus.domain.ledger_rows import Device, Reservation
from gpus.domain.phases import ReservationPhase
from gpus.domain.timelines import NEVER, Window
from gpus.planner.placing import timetable
from gpus.planner.placing.timetable import Wish
from gpus.planner.state.earmarks import Earmark, Purpose
from gpus.planner.state.plan import Plan
from gpus.planner.state.rooms import Room

# For one failed node. Each is a search of every node, and a booking that is moved may move later ones.
MOST_MOVES = 32
MOVED = "It has another node in place of one that it had. Its size and its window stay as they are."


class Move(NamedTuple):
    """A booking that has been taken off a node. They are given others in the order of their starts."""

    starts_at: datetime
    booking_id: UUID
    node: str


def for_booking(plan: Plan, booking: Reservation) -> Reservation:
    """For its failing nodes, once no free node is left to replace them."""
    rows = plan.after.reservations
    for node in booking.failing_nodes if _is_worth_trying(plan, booking) else ():
        with plan.trial() as trial:
            if not _rehouse(plan, [_take_off(plan, booking.id, node)]):
                break
            trial.keep()
    return rows.rows[booking.id]


def for_lost_holds(plan: Plan) -> bool:
    """Clears a node for each reservation's hold that the placer has left Lost. Returns whether it cleared any."""
    view, cleared, hopeless = plan.after, list[Earmark](), set[UUID]()
    for hold in sorted(view.devices.where("lost"), key=lambda hold: (hold.created_at, hold.id)):
        owner = view.reservations.get(hold.reservation_id)
        if owner and owner.id not in hopeless and not hold.released_at and _is_worth_trying(plan, owner):
            if earmark := _clear_for(plan, hold, owner, cleared):
                cleared.append(earmark)
            else:
                hopeless.add(owner.id)
    for earmark in cleared:
        plan.set_earmark(earmark, is_there=False)
    return bool(cleared)


def _is_worth_trying(plan: Plan, reservation: Reservation) -> bool:
    """At once, and then once a minute, since a search that fails may be a long one."""
    view, minute = plan.after, plan.now.replace(second=0, microsecond=0)
    is_due = not reservation.at_risk or view.last_pass_at is None or view.last_pass_at < minute
    return bool(is_due and view.settings.enforced and view.reservations.ids("phase", ReservationPhase.BOOKED))


def _clear_for(
    plan: Plan, hold: Device, reservation: Reservation, cleared: Collection[Earmark]
) -> Earmark | None:
    """Returns what keeps the node for it while others are cleared."""
    view, offer = plan.after, plan.after.offer(hold)
    siblings = view.devices.where("reservation", reservation.id)
    taken = {each.node for each in siblings if each.is_placed} | {hold.node}
    taken |= {each.node for each in cleared if each.claimant_id in {sibling.id for sibling in siblings}}
    wish = Wish.of(view, reservation)._replace(booking_id=reservation.id)
    found = _least_disturbing(plan, wish, (plan.now, hold.expires_at or NEVER), taken, hold.node)
    # If a node is free as it is, then something other than a booking keeps the hold off it.
    if view.fault(offer) or not (found and found[1]):
        return None
    (node, in_the_way), (units, cpu, memory) = found, offer.set_aside(hold.count)
    earmark = Earmark(
        Purpose.LOST_DEVICE, hold.id, node, offer.resource, units, None, hold.expires_at, cpu, memory
    )
    with plan.trial() as trial:
        plan.set_earmark(earmark)
        if _rehouse(plan, [_take_off(plan, each, node) for each in in_the_way]):
            trial.keep()
    return earmark if trial.is_kept else None


def _take_off(plan: Plan, booking_id: UUID, node: str) -> Move:
    booking = plan.after.reservations.rows[booking_id]
    plan.put(
        booking,
        booked_nodes=[each for each in booking.booked_nodes if each != node],
        failing_nodes=[each for each in booking.failing_nodes if each != node],
    )
    return Move(booking.window[0], booking_id, node)


def _rehouse(plan: Plan, moves: list[Move]) -> bool:
    """Each may move only those that start later. So among equal nodes it succeeds whenever there are enough."""
    view = plan.after
    for _ in range(MOST_MOVES):
        moves.remove(move := min(moves))
        booking = view.reservations.rows[move.booking_id]
        found = _least_disturbing(
            plan, Wish.of(view, booking), booking.window, booking.booked_nodes, move.node
        )
        if found is None:
            return False
        node, in_the_way = found
        moves += [_take_off(plan, each, node) for each in in_the_way]
        plan.put(booking, booked_nodes=[*booking.booked_nodes, node])
        if node != move.node:
            plan.note(booking, "Moved", MOVED, f"From {move.node} to {node}.")
        if not moves:
            return True
    return False


def _least_disturbing(
    plan: Plan, wish: Wish, window: Window, shunned: Collection[str], old_node: str
) -> tuple[str, list[UUID]] | None:
    """A node, and the bookings that have to leave it: the fewest, and of those the latest. Best on the old fabric."""
    view, start = plan.after, max(window[0], plan.now)
    old_fabric = wish.offer.fabric_of(view.nodes[old_node]) if old_node in view.nodes else ""
    options = []
    for name, room in view.rooms().items():
        if name in shunned or wish.offer.name not in room.free:
            continue
        later = _movable(plan, room, (start, window[1]))
        without = replace(room, earmarks=tuple(each for each in room.earmarks if each not in later))
        if timetable.supplies(view, wish, without if later else room, window, plan.now):
            later = [] if later and timetable.supplies(view, wish, room, window, plan.now) else later
            soonest = min((each.begins_at or NEVER for each in later), default=NEVER)
            rank = wish.offer.fabric_of(room.node) != old_fabric, len(later), NEVER - soonest
            options.append((bool(later), rank, name, sorted(each.claimant_id for each in later)))
    return min(options)[2:] if options else None


def _movable(plan: Plan, room: Room, window: Window) -> list[Earmark]:
    """Those of bookings that start within it. One that is about to start has had spot work cleared from its nodes."""
    return [
        each
        for each in room.earmarks
        if each.purpose == Purpose.BOOKING
        and window[0] < (each.begins_at or NEVER) < window[1]
        and not plan.after.reservations.rows[each.claimant_id].imminent
    ]
