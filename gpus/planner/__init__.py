"""The pure heart of a pass: a snapshot and a time in, a plan out. No database, network or clock."""

from collections.abc import Iterable
from datetime import datetime
from uuid import UUID

from clusters.objects.facts import Node
from gpus.planner.observing import (
    adoption,
    attachments,
    claims,
    drains,
    faults,
    incidents,
    lost_capacity,
    outdated,
    rejected_pods,
    releases,
    replacements,
    stop_orders,
    succession,
    unstarted,
)
from gpus.planner.placing import (
    awaiting_spot,
    bookings,
    claim_checks,
    following,
    gates,
    lending,
    reclaiming,
    serving,
    stopping,
)
from gpus.planner.reporting import classes, nodes, reservations, workloads
from gpus.planner.state import occupancy
from gpus.planner.state.plan import Plan
from gpus.planner.state.snapshot import Snapshot

STEPS = (
    # What happened.
    rejected_pods.forget_old,
    drains.end_abandoned,
    faults.assess,
    attachments.follow,
    stop_orders.follow,
    unstarted.take_back,
    occupancy.follow,
    releases.finish,
    outdated.let_go,
    succession.let_go_of_the_leaderless,
    adoption.adopt,
    claims.keep_in_step,
    lost_capacity.recover,
    lost_capacity.lose,
    lost_capacity.lose_unusable,
    replacements.give_up,
    awaiting_spot.give_up,
    occupancy.follow,
    lost_capacity.lose_overstayed,
    occupancy.follow,
    # What to do about it.
    bookings.keep,
    serving.serve,
    following.seat,
    awaiting_spot.follow,
    lending.follow,
    occupancy.follow,
    lost_capacity.stop_clocks,
    incidents.follow_devices,
    claim_checks.explain_holdups,
    claim_checks.delete_changed,
    gates.open_or_judge,
    gates.replace_refused,
    gates.explain_unbound,
    gates.evict_from_draining,
    stopping.stop_due,
    reclaiming.delete_victims,
    following.stop_with_their_leaders,
    stopping.stop_ordered,
    # What to tell.
    reservations.report,
    workloads.report,
    nodes.report,
    classes.report,
)


def decide(snapshot: Snapshot, now: datetime, *, full: bool = True) -> Plan:
    """The snapshot is left as it is. Once the plan is committed, `plan.after` is the next snapshot."""
    plan = Plan(snapshot, snapshot.copy(), now, full)
    _take_steps(plan)
    return plan


def rehearse(snapshot: Snapshot, now: datetime) -> Snapshot:
    """Looks at everything, as a full plan does, and then takes back whatever it would write.

    The next plan from the result has only those things to decide, so it takes no longer than a usual one.
    """
    plan = Plan(snapshot, view := snapshot.copy(), now)
    with plan.trial():
        _take_steps(plan)
        view.changed |= plan.unfinished_keys()
        view.parking.wake(*(device.id for device in plan.awaiting_quota()))
    view.queue_alarms = snapshot.queue_alarms.copy()
    return view


def _take_steps(plan: Plan) -> None:
    for step in STEPS:
        step(plan)
    plan.after.changed.clear()


def forecast(snapshot: Snapshot, imagined: Iterable[Node], now: datetime) -> dict[UUID, str]:
    """Which waiting devices would go to which of these nodes, if they joined now."""
    snapshot = snapshot.copy()
    snapshot.is_forecast = True
    supposed, names = snapshot.copy(), set()
    for node in imagined:
        supposed.see(node)
        names.add(node.name)
    today, then = decide(snapshot, now).after, decide(supposed, now).after.devices
    placed = filter(None, (then.get(device.id) for device in today.wanting_a_node()))
    return {device.id: device.node for device in placed if device.is_placed and device.node in names}
