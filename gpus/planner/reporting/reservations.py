"""A reservation's phase follows its holds, and its tenant is warned before its end."""

from datetime import timedelta

from core.wording import counted, moment
from gpus.domain.ledger_rows import Device, Reservation
from gpus.domain.phases import Phase, ReservationPhase
from gpus.domain.reasons import Reason
from gpus.planner.state import usability
from gpus.planner.state.plan import Plan

# How long before its workloads are stopped.
WARNINGS = (timedelta(days=1), timedelta(hours=1), timedelta(minutes=10))


def report(plan: Plan) -> None:
    rows = plan.after.reservations
    undated = [row for row in rows.where("phase", ReservationPhase.PENDING) if not row.ends_at]
    for row in (*undated, *rows.where("phase", ReservationPhase.ACTIVE)):
        holds = list(plan.after.devices.where("reservation", row.id))
        if not holds:
            _end(plan, row)
        elif row.released_at:
            continue
        elif holds[0].phase == Phase.PENDING:
            plan.put(row, reason=holds[0].reason, message=holds[0].message)
        else:
            _follow(plan, row, holds)


def _end(plan: Plan, row: Reservation) -> None:
    reason = row.reason if row.released_at else ""
    ended_at = min(plan.now, row.ends_at or plan.now)
    plan.put(
        row,
        phase=ReservationPhase.ENDED,
        ended_at=ended_at,
        at_risk=False,
        reason=reason,
        message="Its nodes have been given back.",
    )
    plan.note(row, "Ended", "It has ended, and has no nodes any more.")


def _follow(plan: Plan, row: Reservation, holds: list[Device]) -> None:
    if row.phase == ReservationPhase.PENDING:
        plan.note(row, "Started", f"It has its nodes, for the namespace {row.namespace}.")
    failing = sorted(hold.node for hold in holds if _is_unusable(plan, hold))
    reason, message = "", ""
    if failing:
        reason = Reason.NODE_UNAVAILABLE
        has = f"{row.nodes - len(failing)} of its {counted(row.nodes, 'node')}"
        message = f"It can start workloads on {has}, and no other node is free to stand in."
    if bool(failing) != row.at_risk:
        news = (
            ("AtRisk", message, f"On {', '.join(failing)}.")
            if failing
            else ("NoLongerAtRisk", "It has all of its nodes again.")
        )
        plan.note(row, *news)
    if row.ends_at and plan.now >= row.ends_at - plan.after.settings.clearing:
        reason, message = (
            Reason.HOLD_ENDING,
            f"It ends at {moment(row.ends_at)}, so its workloads are being stopped.",
        )
    _warn(
        plan,
        plan.put(row, phase=ReservationPhase.ACTIVE, at_risk=bool(failing), reason=reason, message=message),
    )


def _is_unusable(plan: Plan, hold: Device) -> bool:
    """On a draining node it moves, or is Lost, as soon as its workloads have been evicted."""
    view = plan.after
    return not hold.is_placed or (
        usability.is_closed_to(view, hold) and not view.node_state(hold.node).draining_since
    )


def _warn(plan: Plan, row: Reservation) -> None:
    if row.ends_at is None:
        return
    stop = row.ends_at - plan.after.settings.clearing
    due = max((at for at in (stop, *(stop - ahead for ahead in WARNINGS)) if at <= plan.now), default=None)
    if due and (row.warned_at is None or row.warned_at < due):
        plan.put(row, warned_at=plan.now)
        if due == stop:
            plan.note(row, "Clearing", f"It ends at {moment(row.ends_at)}, so its workloads are stopped now.")
        else:
            plan.note(
                row,
                "EndsSoon",
                f"Its workloads are stopped at {moment(stop)}. Save their work, or extend it.",
            )
