"""A shared DRA claim's devices pass from pod to pod, until the last one ends."""

from datetime import datetime

from clusters.objects.facts import Pod
from gpus.domain import transitions
from gpus.domain.ledger_rows import Attachment
from gpus.planner.observing import endings
from gpus.planner.state import sharers
from gpus.planner.state.plan import Plan
from gpus.planner.state.snapshot import Snapshot


def pass_on(plan: Plan, ended: Attachment, pod: Pod) -> None:
    """To the follower that stays longest. One that isn't bound yet would be allocated the claim again, so it counts."""
    view, end = plan.after, pod.ended_at or plan.now

    def stay(follower: tuple[Pod, Attachment]) -> tuple[bool, bool, bool, datetime]:
        other, _ = follower
        return other.is_live, bool(other.node), not other.terminating, other.ended_at or plan.now

    later = [
        (other, attachment)
        for other, attachment in sharers.followers(view, pod)
        if other.is_live or other.unconfirmed or (other.node and (other.ended_at or end) > end)
    ]
    for device in sharers.devices_of(view, pod) if later else ():
        _, heir = max(later, key=stay)
        if device.attachment_id == ended.id:
            plan.apply(transitions.change(device, heir, plan.when(pod.ended_at, pod.estimated)))
            plan.note(
                device, "PassedOn", f"{ended.label} ended, and {heir.label} still uses its resource claim."
            )


def let_go_of_the_leaderless(plan: Plan) -> None:
    """As after a release by force. Adoption gives one of them devices, and the others follow that one."""
    view = plan.after
    leaders = sharers.leaders(view, view.shared_claims)
    for pod in sharers.everyone(view):
        attachment, leader = view.attachments.first("uid", pod.uid), sharers.leader_of(pod, leaders)
        if attachment is None:
            continue
        if pod.node and not (view.devices_of(attachment) or (leader and sharers.devices_of(view, leader))):
            endings.end(plan, attachment, "has a resource claim that has no device")
        elif pod.node and _has_more_than_its_devices(view, pod):
            endings.end(plan, attachment, "is now the first user of a resource claim that it shared")
        elif leader and not attachment.pod_uid:
            endings.end(plan, attachment, f"shares its resource claim with {leader.name}")


def _has_more_than_its_devices(view: Snapshot, pod: Pod) -> bool:
    """Only pods that were adopted can share some of their claims and not others."""
    if (room := view.rooms().get(pod.node)) is None or not (devices := sharers.devices_of(view, pod)):
        return False
    counted = next((each.requests for each in room.pods if each.uid == pod.uid), {})
    return sum(counted.get(resource, 0) for resource in room.node.stocks) > sum(
        each.count for each in devices
    )
