"""A pod that is bound to a node: where its devices are, and from when they are in use."""

from collections.abc import Iterable
from datetime import datetime, timedelta

from clusters.objects.facts import Node, Pod
from gpus.domain import transitions
from gpus.domain.ledger_rows import Attachment, Device
from gpus.domain.offers import Offer, Offers
from gpus.domain.transitions import Tick
from gpus.planner.observing import rejected_pods
from gpus.planner.state import occupancy
from gpus.planner.state.plan import Plan

# A record waits this long for the kubelet's answer, so that a rejected pod gets none. It is then backdated.
KUBELET_LAG = timedelta(seconds=5)
# How far an end by our own clock can lie past the next pod's start in the cluster's whole seconds.
LONGEST_OVERLAP = timedelta(seconds=3)


def take_pod(plan: Plan, attachment: Attachment, pod: Pod) -> Attachment:
    """A bound pod is the truth: its devices are where it is, and are in use from when it got there."""
    since = attachment.started_at or _start(plan, attachment, pod)
    is_unanswered = bool(pod.is_live and pod.bound_at and not (pod.admitted or attachment.started_at))
    is_early = is_unanswered and plan.now < since + KUBELET_LAG
    is_start = not (attachment.started_at or is_early)
    if pod.admitted:
        rejected_pods.forgive(plan, pod)
    attachment = plan.put(
        attachment,
        pod_uid=pod.uid,
        pod_name=pod.name,
        node=pod.node,
        started_at=None if is_early else since,
        unbound_since=since if is_early else None,
        reclaiming_since=None,
    )
    for device in plan.after.devices.where("attachment", attachment.id):
        for transition in transitions.start_before_hold(device, attachment, since) if is_start else ():
            plan.apply(transition)
        if device.node == pod.node:
            plan.settle(device, since)
        else:
            hold = occupancy.hold_on(plan, device, attachment.namespace, pod.node)
            moving = (
                plan.apply(transitions.leave(device, plan.when(since)))
                if device.within_id or hold
                else device
            )
            anchors = plan.after.volume_claims_of(pod)
            plan.place(moving, pod.node, since, anchors=anchors, within_id=hold.id if hold else None)
            plan.note(device, "Placed", f"Placed where {attachment.label} runs.", f"On {pod.node}.")
    return attachment


def take_back(plan: Plan, attachment: Attachment, rejected: Pod) -> Attachment:
    """A pod that its kubelet rejected never had the GPUs. What a VMI's earlier pod used stands."""
    since = attachment.started_at
    if since is None or since < (rejected.bound_at or since):
        return attachment
    attachment = plan.put(attachment, started_at=None)
    for device in plan.after.devices.where("attachment", attachment.id):
        plan.settle(device, since)
    return attachment


def has_strayed(plan: Plan, attachment: Attachment, pod: Pod) -> bool:
    """Whether the pod has come to a node where its devices can't be."""
    if attachment.started_at and attachment.pod_uid == pod.uid:
        return False
    return not all(can_follow(plan, d, pod) for d in plan.after.devices.where("attachment", attachment.id))


def can_follow(plan: Plan, device: Device, pod: Pod) -> bool:
    view = plan.after
    node, offer, is_there = view.nodes.get(pod.node), view.offer(device), device.node == pod.node
    if device.is_held and not (is_there or pod.is_live):
        return False
    if node is None or offer.is_served_by(node):
        return True
    # A node that has merely stopped advertising the GPUs is a matter of lost capacity.
    return is_there and class_on(node, offer.resource, view.offers) is None


def class_on(node: Node, resource: str, offers: Offers) -> Offer | None:
    serving = (offer for offer in offers.all if offer.resource == resource and offer.is_served_by(node))
    return next((offer for offer in serving if offer.name not in offers.rivals), None)


def unpinned_start(plan: Plan, pod: Pod, ticks: Iterable[Tick]) -> datetime:
    """From when it was bound, but not while a pass left it alone, or it or another pod was billed the GPUs."""
    billed_until = (release.at for release in plan.after.forced_releases.where("pod", pod.uid))
    since = max(pod.bound_at or plan.now, plan.after.last_pass_at or plan.now, *billed_until)
    ends = (tick.at for tick in ticks if tick.workload is None and tick.device.node == pod.node)
    # An end in whole seconds is the cluster's own, and can't lie past a start that followed it.
    overlapping = (end for end in ends if end.microsecond and end <= since + LONGEST_OVERLAP)
    return min(plan.now, max([since, *overlapping]))


def _start(plan: Plan, attachment: Attachment, pod: Pod) -> datetime:
    if (attachment.pod_uid, attachment.node) != (pod.uid, pod.node):
        return max(unpinned_start(plan, pod, plan.ticks), attachment.created_at)
    # The pin came after the GPUs' last use had ended, and the binding's whole second may lie before both.
    pinned_at = attachment.unbound_since or attachment.created_at
    return max(min(pod.bound_at or plan.now, plan.now), pinned_at)
