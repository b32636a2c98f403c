"""Making firm ends and stop orders true: the pods are deleted, whatever their grace or a disruption budget says."""

from datetime import datetime, timedelta

from clusters.objects.facts import Pod
from gpus.domain import firm_ends
from gpus.domain.ledger_rows import Device
from gpus.domain.reasons import Reason, Wait
from gpus.planner.state.plan import Plan

# The rest of the time is for the kubelet to kill what is left, and for a pass to see that.
SHARE_FOR_GRACE = 0.8
HOLD_ENDING = Wait(Reason.HOLD_ENDING, "The time of the GPUs that it runs on is up, so it is being stopped.")


def stop_due(plan: Plan) -> None:
    view = plan.after
    for device in view.devices.where("firm") if view.settings.enforced else ():
        if (
            end := firm_ends.of_device(device, view.settings.clearing)
        ) and plan.now >= end - view.settings.clearing:
            for user in (device, *view.occupants(device)):
                attachment = view.attachments.get(user.attachment_id)
                pod = view.pods.get(attachment.pod_uid) if attachment else None
                if attachment and pod and pod.is_live and _is_due(plan, device, pod, end):
                    plan.stop.append((pod, _grace(pod, end - plan.now)))
                    plan.set_wait(attachment.uid, HOLD_ENDING)


def stop_ordered(plan: Plan) -> None:
    """The grace is the same in every pass, since a shorter one would cut short one that is running."""
    view = plan.after
    for order in view.stop_orders if view.settings.enforced else ():
        pods = (pod for pod in view.pods_under(order) if pod.is_live)
        plan.stop += [(pod, _grace(pod, view.settings.clearing)) for pod in pods]
        plan.set_wait(order.uid, Wait(Reason.RECALLED, order.why))


def _grace(pod: Pod, time_left: timedelta) -> int:
    # With no grace at all, the pod would vanish while its containers still have the GPUs.
    return max(1, min(pod.grace_seconds, int(SHARE_FOR_GRACE * time_left.total_seconds())))


def _is_due(plan: Plan, device: Device, pod: Pod, end: datetime) -> bool:
    """A pod's own deadline is its kubelet's to enforce, unless a booking or its tenant's quota counts on it."""
    view, clearing = plan.after, plan.after.settings.clearing
    if firm_ends.is_stopping(device, clearing, plan.now):
        return True
    starts = [
        each.begins_at for each in view.earmarks.where("node", device.node) if each.begins_at and each.ends_at
    ]
    own = view.reservations.where("live_for", device.tenant_id)
    starts += [each.starts_at for each in own if each.starts_at]
    is_urgent = any(start < plan.now + clearing for start in starts)
    return bool(starts) and plan.now >= (end - firm_ends.grace_of(pod, clearing) if is_urgent else end)
