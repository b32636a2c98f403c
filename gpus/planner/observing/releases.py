"""Expiry and release. Only a commitment's end takes a hold from under a workload that has been sent to its node."""

from datetime import datetime

from gpus.domain import holds, transitions
from gpus.domain.ledger_rows import Device
from gpus.planner.observing import endings
from gpus.planner.state import occupancy
from gpus.planner.state.plan import Plan


def finish(plan: Plan) -> None:
    view = plan.after
    # Read one at a time, since the end of one hold detaches the others of its workload.
    for device_id in list(view.devices.ids("ending")):
        device = view.devices.rows[device_id]
        if device.has_expired(plan.now) and not device.released_at:
            device = plan.put(device, released_at=device.expires_at)
            plan.note(device, "Expired", "It has expired, and is released.")
        if device.reservation_id and device.expires_at and device.has_expired(plan.now):
            _hand_back(plan, device, device.expires_at)
        elif device.released_at and not _is_in_use(plan, device):
            _end(plan, device)


def _is_in_use(plan: Plan, hold: Device) -> bool:
    view = plan.after
    return any(
        holds.outlasts_release(hold, view.attachments.get(user.attachment_id))
        for user in (hold, *view.occupants(hold))
    )


def _hand_back(plan: Plan, hold: Device, at: datetime) -> None:
    """A commitment ends on time whatever is inside it, even if no pass was there to see that."""
    occupancy.put_out(
        plan, hold, "Its reservation has ended. It is being stopped, and is billed until then.", at
    )
    plan.apply(transitions.end(transitions.unbilled_since(hold, at), plan.when(at)))
    plan.note(hold, "Deleted", "Its reservation has ended.")


def _end(plan: Plan, hold: Device) -> None:
    """With no attachment, a workload that waited for it is judged afresh."""
    occupancy.unseat_waiting(plan, hold)
    plan.apply(transitions.end(hold, plan.when(hold.released_at)))
    plan.note(hold, "Deleted", "It was released, and nothing uses it.")
    for user_id in (hold.next_attachment_id, hold.attachment_id):
        if user := plan.after.attachments.get(user_id):
            endings.end(plan, user, f"had not started when {hold.name} was released")
