"""A running group's failed member leaves its GPUs to its replacement, which a controller makes only after a pause."""

from datetime import timedelta

from core.errors import Refusal
from gpus.domain import rejections
from gpus.domain.ledger_rows import Attachment, KeptRoom, derived_id
from gpus.planner.state import rolls
from gpus.planner.state.plan import Plan
from gpus.planner.state.rolls import Roll

# A Job waits 10 s after its first failure, and twice as long after each of the next.
KEPT_FOR = timedelta(seconds=90)


def note_failure(plan: Plan, failed: Attachment, *, has_ended: bool) -> None:
    """Each member that started and fails entitles one replacement to go first. Once it has ended, its GPUs are kept."""
    view = plan.after
    # One that its own tenant kept from starting could be made again and again, at no cost.
    has_had_its_turn = failed.started_at or any(map(rejections.blames_the_node, view.pods_of(failed)))
    for device in view.devices.where("attachment", failed.id):
        if device.group and not device.spot and has_had_its_turn and _is_short(plan, device.group):
            plan.put(
                KeptRoom(
                    id=derived_id(view.settings.cluster_id, "replacement", device.id),
                    device_id=device.id,
                    gpu_class_id=device.gpu_class_id,
                    nodes={},
                    ready_at=None,
                    missing=device.count,
                    progress_at=plan.now,
                    group=device.group,
                )
            )
            # So that it entitles no second one while it terminates.
            plan.put(device, group="")
        kept = view.kept_rooms.first("device", device.id)
        is_its_own = has_ended and device.is_placed and not (device.within_id or device.is_held)
        if kept and kept.group and is_its_own and _may_keep(plan, kept):
            load = list(view.offer(device).set_aside(device.count))
            plan.put(kept, nodes={device.node: load}, progress_at=plan.now)


def give_up(plan: Plan) -> None:
    rooms = plan.after.kept_rooms
    for group in list(rooms.keys("group")):
        is_short = _is_short(plan, group)
        for kept in rooms.where("group", group):
            if not is_short:
                plan.drop(kept)
            elif kept.nodes and (plan.now >= kept.progress_at + KEPT_FOR or not _may_keep(plan, kept)):
                plan.put(kept, nodes={})


def _may_keep(plan: Plan, kept: KeptRoom) -> bool:
    """Kept GPUs aren't billed, so a group keeps no more than it still pays for."""
    view = plan.after
    others = (
        room for room in view.kept_rooms.where("group", kept.group) if room.nodes and room.id != kept.id
    )
    paid = sum(
        sum(view.offers.units_in(each.requests).values()) for each in Roll.of(view, kept.group).started
    )
    return kept.missing + sum(room.missing for room in others) <= paid


def _is_short(plan: Plan, group: str) -> bool:
    roll = Roll.of(plan.after, group)
    try:
        return bool(roll.started) and roll.settled < (rolls.size_of(plan.after, group, roll) or 0)
    except Refusal:
        return False
