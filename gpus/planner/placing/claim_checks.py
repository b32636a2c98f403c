"""Pods whose DRA claims keep them at the gate, or are no longer what they were given GPUs for."""

from datetime import timedelta

from clusters.objects import names
from clusters.objects.facts import Pod
from gpus.domain.dra import demand
from gpus.domain.ledger_rows import Attachment
from gpus.domain.reasons import Reason, Wait
from gpus.planner.state import sharers
from gpus.planner.state.parking import Parked
from gpus.planner.state.plan import Plan
from gpus.planner.state.snapshot import Snapshot

# Kubernetes takes a moment to make a claim from its template, and that is no news.
CLAIM_LAG = timedelta(seconds=5)
CHANGED = Wait(
    Reason.TAKEN_BACK,
    "Its resource claims changed after it was given its GPUs, so its pod is deleted. Create it again.",
)


def explain_holdups(plan: Plan) -> None:
    view = plan.after
    for uid in view.parking.awake(view.pods.ids("held_up")):
        pod = view.pods.rows[uid]
        wait = demand.holdup_of(pod)
        if not (wait and view.guards(pod)) or view.attachments.ids("uid", uid):
            continue
        if wait.reason == Reason.CLAIM_NOT_READY and (
            names.GATE not in pod.gates or plan.now < (pod.created_at or plan.now) + CLAIM_LAG
        ):
            continue
        told = (view.vmi_of(pod) or pod).uid
        plan.set_wait(told, wait)
        if not view.attachment_of(pod):
            view.parking.park(Parked((uid,), told, wait))


def delete_changed(plan: Plan) -> None:
    """A gate can't be closed again. Its new claims aren't cleared, so meanwhile the scheduler can't allocate them."""
    view = plan.after
    for attachment in view.attachments.where("unbound") if view.offers.from_dra else ():
        pod = view.pods.get(attachment.pod_uid)
        if pod and pod.is_live and view.guards(pod) and has_changed(view, pod, attachment):
            plan.delete.append(pod)
            plan.set_wait(attachment.uid, CHANGED)


def has_changed(view: Snapshot, pod: Pod, attachment: Attachment) -> bool:
    """Of a pod that is pinned."""
    if pod.node or not (pod.resource_claims and view.offers.from_dra):
        return False
    if pod.claim_holdup:
        return True
    if not view.devices_of(attachment):
        leader = sharers.own_leader(view, pod)
        is_beside_it = leader and any(
            device.node == attachment.node for device in sharers.devices_of(view, leader)
        )
        return not (leader and is_beside_it and demand.claims_of(leader) == demand.claims_of(pod))
    node = view.nodes.get(attachment.node)
    could_take_others = node and any(demand.reaches_others(ask, node) for ask in pod.device_asks)
    return bool(could_take_others) or not sharers.has_what_it_asks(view, pod)
