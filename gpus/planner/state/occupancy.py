"""Keeping shared holds and the devices within them in step, and sending devices back to wait."""

from datetime import datetime

from gpus.domain import holds, transitions
from gpus.domain.ledger_rows import Attachment, Device
from gpus.domain.phases import OnExpiry, Phase
from gpus.domain.reasons import QUEUED
from gpus.planner.state.plan import Plan


def follow(plan: Plan) -> None:
    view = plan.after
    last_used = {tick.device.within_id: tick.at for tick in sorted(plan.ticks, key=lambda tick: tick.at)}
    for namespace in list(view.devices.keys("shared_in")):
        for hold in view.devices.where("shared_in", namespace):
            if not hold.is_placed:
                unseat_waiting(plan, hold)
            occupied = sum(each.count for each in view.occupants(hold) if each.is_placed)
            # A released hold ends when its last occupant did, not when it was released.
            since = hold.metered_since and max(hold.metered_since, last_used.get(hold.id, hold.metered_since))
            if (occupied, since) != (hold.occupied, hold.metered_since):
                plan.settle(hold, occupied=occupied, metered_since=since)


def hold_on(plan: Plan, device: Device, namespace: str, node: str) -> Device | None:
    """The shared hold that has room for a device whose pod is on that node already."""
    view = plan.after
    for hold in () if device.is_held or device.spot else view.devices.where("node", node):
        taken = sum(each.count for each in view.occupants(hold) if each.id != device.id)
        suits = (
            hold.is_placed and hold.gpu_class_id == device.gpu_class_id and taken + device.count <= hold.count
        )
        if suits and holds.is_shared_with(hold, device.tenant_id, namespace, plan.now):
            return hold
    return None


def unseat(plan: Plan, occupant: Device) -> None:
    """It has no pod on the node, so it waits again."""
    outside = plan.apply(transitions.leave(occupant, plan.when()))
    plan.settle(
        outside, phase=Phase.PENDING, node="", provisional=True, reason=QUEUED.reason, message=QUEUED.message
    )
    if attachment := plan.after.attachments.get(occupant.attachment_id):
        plan.put(attachment, unbound_since=None)


def unpin(plan: Plan, attachment: Attachment, at: datetime | None = None) -> None:
    """It has no pod that could reach its node any more, so it waits again. Its holds stay where they are."""
    cleared = {"unbound_since": None, "reclaiming_since": None, "started_at": None}
    plan.put(attachment, pod_uid="", pod_name="", node="", **cleared)
    for device in plan.after.devices.where("attachment", attachment.id):
        if device.within_id:
            unseat(plan, device)
        elif not device.is_held:
            plan.settle(transitions.unplaced(device), at)


def unseat_waiting(plan: Plan, hold: Device) -> None:
    for occupant in plan.after.occupants(hold):
        if not plan.after.is_pinned(occupant):
            unseat(plan, occupant)


def put_out(plan: Plan, hold: Device, why: str, at: datetime | None = None) -> None:
    """The hold leaves its node. Pods that are still there are stopped, and billed at its price until then."""
    unseat_waiting(plan, hold)
    for occupant in plan.after.occupants(hold):
        outside = plan.apply(transitions.leave(occupant, plan.when(at)))
        end = at or plan.now + plan.after.settings.clearing
        plan.settle(
            outside, at, on_expiry=OnExpiry.STOP, ends_by=end, price_per_gpu_hour=hold.price_per_gpu_hour
        )
        plan.note(outside, "PutOut", why)
