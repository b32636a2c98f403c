"""Nodes that can no longer supply their devices."""

from datetime import datetime

from gpus.domain import transitions
from gpus.domain.ledger_rows import Device
from gpus.domain.phases import Phase
from gpus.domain.reasons import Reason
from gpus.planner.state import usability
from gpus.planner.state.plan import Plan

MESSAGES = {
    Reason.NODE_DELETED: "Its node was removed.",
    Reason.NODE_NOT_READY: "Its node is down.",
    Reason.GPUS_MISSING: "Its node has too few working GPUs left for it.",
    Reason.NODE_UNAVAILABLE: "Its node can take no workload now.",
    Reason.RECLAIM_OVERDUE: "Spot work hasn't left its GPUs, long after its notice ran out.",
}


def recover(plan: Plan) -> None:
    """A Lost device whose workload outlived the outage is Attached again."""
    view = plan.after
    for device in view.devices.where("lost"):
        node = view.nodes.get(device.node)
        if node and node.ready and view.is_pinned(device):
            plan.place(device, node.name)
            plan.note(device, "Recovered", "Its node is back.", f"On {node.name}.")
        elif device.phase == Phase.LOST and device.reason in MESSAGES:
            # What becomes of it changes when its workload ends.
            plan.put(device, message=_message(plan, device, Reason(device.reason)))


def lose(plan: Plan) -> None:
    view = plan.after
    missing = sorted(view.devices.keys("node") - view.nodes.keys())
    for device in [d for name in missing for d in view.devices.where("node", name) if d.is_placed]:
        departed = view.departed_nodes.get(device.node)
        at, estimated = (departed.ended_at, departed.estimated) if departed else (None, False)
        lose_device(plan, device, Reason.NODE_DELETED, at, estimated)
    for name in [room.node.name for room in view.room_table().where("short")]:
        state = view.node_state(name)
        since = state.short_since or plan.now
        plan.put(state, short_since=since)
        if plan.now >= (deadline := since + view.settings.lost_grace):
            _shed(plan, name, deadline)


def lose_unusable(plan: Plan) -> None:
    """A reservation is billed only while it is supplied, so its idle hold doesn't stay where nothing could start."""
    view = plan.after
    for reservation_id in list(view.devices.keys("reservation")):
        for hold in view.devices.where("reservation", reservation_id):
            is_idle = hold.is_placed and not view.occupants(hold)
            if is_idle and (usability.is_closed_to(view, hold) or usability.is_crowded_out(view, hold)):
                lose_device(plan, hold, Reason.NODE_UNAVAILABLE)


def lose_overstayed(plan: Plan) -> None:
    """Reclaimed work that won't go costs the holds whose GPUs it is on, and never a neighbour that didn't lend."""
    view = plan.after
    for stuck in [d for d in view.devices.where("reclaimed") if d.overdue and d.node in view.nodes]:
        resource = view.offer(stuck).resource
        ranked = [
            (bool(hold.reclaiming_since), str(hold.id) in stuck.borrowed, hold.created_at, hold.id, hold)
            for hold in view.devices.where("node", stuck.node)
            if hold.is_placed and (hold.reclaiming_since or hold.lent or hold.lend)
            if view.offer(hold).resource == resource and view.idle_in(hold) == hold.count
        ]
        for *_, hold in sorted(ranked, reverse=True):
            if view.rooms()[stuck.node].units[resource] < 0:
                lose_device(plan, hold, Reason.RECLAIM_OVERDUE)


def stop_clocks(plan: Plan) -> None:
    rooms = plan.after.rooms()
    for state in plan.after.node_states.where("short"):
        if state.name in rooms and not rooms[state.name].is_short:
            plan.put(state, short_since=None)


def lose_device(
    plan: Plan, device: Device, reason: Reason, at: datetime | None = None, estimated: bool = False
) -> None:
    device = transitions.lost(device, reason, _message(plan, device, reason))
    if down_since := plan.after.down_since(device.node):
        device, at, estimated = transitions.unbilled_since(device, down_since), down_since, False
    plan.settle(device, at, estimated)
    plan.note(device, "Lost", MESSAGES[reason], f"On {device.node}.")


def _shed(plan: Plan, name: str, at: datetime) -> None:
    view = plan.after
    node = view.nodes[name]
    placed = [device for device in view.devices.where("node", name) if device.is_placed]
    for device in sorted(placed, key=lambda device: (device.created_at, device.id), reverse=True):
        offer = view.offer(device)
        if not node.ready:
            lose_device(plan, device, Reason.NODE_NOT_READY, at)
        elif view.is_pinned(device) or device.within_id:
            continue
        elif view.rooms()[name].units[offer.resource] < 0 or not offer.is_served_by(node):
            lose_device(plan, device, Reason.GPUS_MISSING, at)


def _message(plan: Plan, device: Device, reason: Reason) -> str:
    is_free_to_move = bool(device.for_namespace) or not plan.after.is_pinned(device)
    if is_free_to_move:
        outlook = "is placed again ahead of new orders"
    elif device.is_held and not device.released_at:
        outlook = "can't move until its workload has ended"
    else:
        outlook = "goes when its workload has ended"
    is_stuck = not is_free_to_move and reason == Reason.NODE_NOT_READY
    advice = " While the node is down, only a forced deletion ends a pod." * is_stuck
    return f"{MESSAGES[reason]} It is not billed, and {outlook}.{advice}"
