"""A running group's failed member leaves its GPUs to its replacement, which a controller makes only after a pause."""

from datetime import timedelta

from core.errors import Refusal
from gpus.domain.ledger_rows import Attachment, KeptRoom, derived_id
from gpus.planner.state import rolls
from gpus.planner.state.plan import Plan
from gpus.planner.state.rolls import Roll

# A Job waits 10 s after its first failure, and twice as long after each of the next.
KEPT_FOR = timedelta(seconds=90)


def keep_room(plan: Plan, failed: Attachment) -> None:
    view = plan.after
    for device in view.devices.where("attachment", failed.id):
        if device.group and device.is_placed and not device.within_id and _is_short(plan, device.group):
            plan.put(
                KeptRoom(
                    id=derived_id(view.settings.cluster_id, "replacement", device.id),
                    device_id=device.id,
                    gpu_class_id=device.gpu_class_id,
                    nodes={device.node: list(view.offer(device).set_aside(device.count))},
                    ready_at=None,
                    missing=0,
                    progress_at=plan.now,
                    group=device.group,
                )
            )


def give_up(plan: Plan) -> None:
    rooms = plan.after.kept_rooms
    for group in list(rooms.keys("group")):
        is_short = _is_short(plan, group)
        for kept in rooms.where("group", group):
            if not is_short or plan.now >= kept.progress_at + KEPT_FOR:
                plan.drop(kept)


def _is_short(plan: Plan, group: str) -> bool:
    roll = Roll.of(plan.after, group)
    try:
        return bool(roll.started) and roll.settled < (rolls.size_of(plan.after, group, roll) or 0)
    except Refusal:
        return False
