"""Confirming a booking, keeping it on nodes that can supply it, and starting it."""

from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from core.wording import moment
from gpus.domain import firm_ends, reservations
from gpus.domain.ledger_rows import Reservation
from gpus.domain.phases import ReservationPhase
from gpus.domain.reasons import Reason, Wait
from gpus.planner.placing import rebooking, timetable
from gpus.planner.placing.timetable import Wish
from gpus.planner.state.ledger_tables import hour_of
from gpus.planner.state.plan import Plan

# Passes come every few seconds. One that finds its nodes ready within this long counts as on time.
ON_TIME = timedelta(seconds=5)
AT_RISK = (
    "A node that it needs can't supply it, and no other is free to take its place. It starts only whole, "
    "and time that isn't supplied isn't billed."
)
PROMISE = "It is confirmed, and its nodes are kept for it."
MISSED = "Its window passed without its nodes being supplied, so it isn't billed."


def keep(plan: Plan) -> None:
    """Before anyone is served, so that what a booking needs goes to nobody else."""
    rows = plan.after.reservations
    if not rows.ids("phase", ReservationPhase.BOOKED):
        return
    suspects = _suspects(plan)
    concerned = _concerned(plan, suspects)
    # The youngest is the first to give way on a node that has shrunk.
    for booking in sorted(concerned, key=lambda row: (row.created_at, row.id), reverse=True):
        if plan.now >= booking.window[1]:
            _end(plan, booking, ReservationPhase.ENDED, Wait(Reason.NODE_UNAVAILABLE, MISSED))
        else:
            plan.put(booking, failing_nodes=_failing(plan, booking, suspects))
    left = (row for each in concerned if (row := rows.rows[each.id]).phase == ReservationPhase.BOOKED)
    for booking in sorted(left, key=lambda row: (row.window, row.id)):
        # An earlier one may have moved it aside.
        booking = _replace_failing(plan, rows.rows[booking.id])
        if booking.failing_nodes and not _is_halted(plan, booking.gpu_class_id):
            booking = rebooking.for_booking(plan, booking)
        booking = _change_fabric(plan, booking)
        booking = _warn_spot(plan, booking)
        _tell_risk(plan, booking)
        if not booking.failing_nodes and booking.window[0] <= plan.now:
            _start(plan, booking, _supplied_since(plan, booking))


def answer(plan: Plan) -> bool:
    """After those who waited have been served. Returns whether any was answered."""
    pending = [row for row in plan.after.reservations.where("phase", ReservationPhase.PENDING) if row.ends_at]
    return (
        sum(_answer(plan, asked) for asked in sorted(pending, key=lambda row: (row.created_at, row.id))) > 0
    )


def _answer(plan: Plan, asked: Reservation) -> bool:
    view, now, (start, end) = plan.after, plan.now, asked.window
    wish = Wish.of(view, asked)
    if end - view.settings.clearing <= now:
        _end(
            plan,
            asked,
            ReservationPhase.REJECTED,
            Wait(Reason.INVALID_REQUEST, "Its window passed before it could be confirmed."),
        )
    elif (wait := timetable.obstacle(view, wish)) and wait.reason == Reason.NOT_ENFORCED:
        plan.put(asked, reason=wait.reason, message=wait.message)
        return False
    elif wait:
        _end(plan, asked, ReservationPhase.REJECTED, wait)
    elif rooms := timetable.choose(view, wish, asked.window, now):
        _confirm(plan, asked, [room.node.name for room in rooms], wish.offer.fabric_of(rooms[0].node))
    else:
        earliest = timetable.earliest(view, wish, end - start, max(start, now), now)
        outlook = (
            f"The earliest start is {moment(earliest)}."
            if earliest
            else "No later start can be promised yet."
        )
        wait = Wait(Reason.NO_CAPACITY, f"There is no room for {wish} for all of that time. {outlook}")
        _end(plan, plan.put(asked, earliest_start=earliest), ReservationPhase.REJECTED, wait)
    return True


def _confirm(plan: Plan, asked: Reservation, nodes: list[str], fabric: str) -> None:
    booking = plan.put(
        _warn_spot(plan, asked),
        phase=ReservationPhase.BOOKED,
        booked_nodes=nodes,
        fabric=fabric if asked.same_fabric else "",
        reason="",
        message=PROMISE,
    )
    said = "It is confirmed, from {} to {}.".format(*map(moment, booking.window))
    plan.note(booking, "Booked", said, f"On {', '.join(nodes)}.")
    if booking.window[0] <= plan.now:
        # Until now nothing was kept for it, however near its start is.
        _start(plan, booking, plan.now)


def _suspects(plan: Plan) -> set[str]:
    """The nodes that have changed since the last pass, and those of which time alone changes what is expected."""
    view = plan.after
    view.rooms()
    ends = (
        (device, firm_ends.of_device(device, view.settings.clearing)) for device in view.devices.where("firm")
    )
    overstayed = (device.node for device, end in ends if end and end <= plan.now)
    return {
        *view.unreported_nodes,
        *overstayed,
        *(state.name for state in view.node_states.where("troubled")),
    }


def _concerned(plan: Plan, suspects: set[str]) -> list[Reservation]:
    """The bookings that this pass could change. All others are far off, and on nodes of which nothing is new."""
    view, rows, soon = plan.after, plan.after.reservations, hour_of(plan.now + _spot_lead(plan))
    ids = {each.claimant_id for node in suspects for each in view.earmarks.where("node", node)}
    ids.update(rows.ids("unsettled"))
    for hour in rows.keys("starting_in"):
        ids.update(rows.ids("starting_in", hour) if hour <= soon else ())
    for class_id in rows.keys("booked_of"):
        ids.update(rows.ids("booked_of", class_id) if _is_halted(plan, class_id) else ())
    return [row for each in ids if (row := rows.get(each)) and row.phase == ReservationPhase.BOOKED]


def _failing(plan: Plan, booking: Reservation, suspects: set[str]) -> list[str]:
    if _is_halted(plan, booking.gpu_class_id):
        return booking.booked_nodes
    if booking.window[0] <= plan.now:
        return [node for node in booking.booked_nodes if _fails(plan, booking, node)]
    doubtful = suspects.intersection(booking.booked_nodes).union(booking.failing_nodes)
    return sorted(node for node in doubtful if _fails(plan, booking, node))


def _is_halted(plan: Plan, class_id: UUID) -> bool:
    """Then no node could supply a booking of that class."""
    view = plan.after
    return not view.settings.enforced or bool(view.fault(view.offers.by_id[class_id]))


def _fails(plan: Plan, booking: Reservation, node: str) -> bool:
    view, grace = plan.after, plan.after.settings.lost_grace
    wish, room, state = Wish.of(view, booking), view.rooms().get(node), view.node_state(node)
    if room and timetable.supplies(view, wish, room, booking.window, plan.now):
        return False
    # A reboot is no reason to move a booking that is still far off, or to alarm its tenant.
    is_blip = state.health_cause and state.health_since and plan.now < state.health_since + grace
    return node in booking.failing_nodes or not (room and is_blip and plan.now + grace < booking.window[0])


def _replace_failing(plan: Plan, booking: Reservation) -> Reservation:
    view = plan.after
    if not booking.failing_nodes or _is_halted(plan, booking.gpu_class_id):
        return booking
    rooms = timetable.suppliers(view, Wish.of(view, booking), booking.window, plan.now)
    spares = (room.node.name for room in rooms if room.node.name not in booking.booked_nodes)
    if not (moves := dict(zip(booking.failing_nodes, spares, strict=False))):
        return booking
    detail = " ".join(f"From {old} to {new}." for old, new in moves.items())
    plan.note(booking, "Moved", "A node that it had can't supply it, so it has another.", detail)
    return plan.put(
        booking,
        booked_nodes=[moves.get(node, node) for node in booking.booked_nodes],
        failing_nodes=[node for node in booking.failing_nodes if node not in moves],
    )


def _change_fabric(plan: Plan, booking: Reservation) -> Reservation:
    """Rather than miss its start. Its tenant asked for one fabric, not for a certain one."""
    view, is_due = plan.after, booking.window[0] <= plan.now
    if not (is_due and booking.failing_nodes and booking.fabric) or _is_halted(plan, booking.gpu_class_id):
        return booking
    wish = Wish.of(view, booking)._replace(fabric="")
    if not (rooms := timetable.choose(view, wish, booking.window, plan.now)):
        return booking
    nodes = [room.node.name for room in rooms]
    plan.note(booking, "Moved", "Its nodes can't supply it, so it has others.", f"To {', '.join(nodes)}.")
    return plan.put(booking, booked_nodes=nodes, failing_nodes=[], fabric=wish.offer.fabric_of(rooms[0].node))


def _warn_spot(plan: Plan, booking: Reservation) -> Reservation:
    return plan.put(booking, imminent=plan.now >= booking.window[0] - _spot_lead(plan))


def _spot_lead(plan: Plan) -> timedelta:
    """Early enough for spot work to have left by a booking's start."""
    return plan.after.settings.spot_notice + 2 * ON_TIME


def _tell_risk(plan: Plan, booking: Reservation) -> None:
    if booking.failing_nodes and not booking.at_risk:
        plan.put(booking, at_risk=True, reason=Reason.NODE_UNAVAILABLE, message=AT_RISK)
        plan.note(booking, "AtRisk", AT_RISK, f"On {', '.join(booking.failing_nodes)}.")
    elif not booking.failing_nodes:
        plan.put(booking, at_risk=False, reason="", message=PROMISE)
        if booking.at_risk:
            plan.note(booking, "NoLongerAtRisk", "It has all of its nodes again.")


def _start(plan: Plan, booking: Reservation, since: datetime) -> None:
    late = ""
    for hold, node in zip(reservations.holds_of(booking, since), booking.booked_nodes, strict=True):
        plan.note(plan.place(hold, node, since), "Placed", "It has its GPUs.", f"On {node}.")
    if (delay := since - max(booking.window[0], booking.created_at)) > ON_TIME:
        late = f" That is {delay.total_seconds():.0f} s late, which isn't billed."
    plan.put(booking, phase=ReservationPhase.ACTIVE, booked_nodes=[], at_risk=False, reason="", message="")
    plan.note(booking, "Started", f"It has its nodes, for the namespace {booking.namespace}.{late}")


def _supplied_since(plan: Plan, booking: Reservation) -> datetime:
    start = max(booking.window[0], booking.created_at)
    if booking.at_risk or plan.now - start > ON_TIME:
        return plan.now
    ends = (
        tick.at for tick in plan.ticks if tick.workload is None and tick.device.node in booking.booked_nodes
    )
    return min(plan.now, max([start, *ends]))


def _end(plan: Plan, row: Reservation, phase: ReservationPhase, why: Wait) -> None:
    no_nodes: dict[str, Any] = {"booked_nodes": [], "failing_nodes": [], "at_risk": False}
    plan.put(row, phase=phase, reason=why.reason, message=why.message, ended_at=plan.now, **no_nodes)
    plan.note(row, phase.value, why.message)
