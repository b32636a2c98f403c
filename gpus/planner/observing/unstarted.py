"""Taking back on-demand GPUs from a workload that has had them for long and never got to their node.

They are billed from when its pod is bound, so until then they are kept at the hoster's cost.
"""

from clusters.objects.facts import Pod, Vmi
from gpus.domain.ledger_rows import Attachment
from gpus.domain.reasons import Reason, Wait
from gpus.planner.observing import endings
from gpus.planner.state.plan import Plan

POD_DELETED = Wait(
    Reason.TAKEN_BACK,
    "It had its GPUs for too long without being bound to their node, so it is being deleted.",
)
NO_POD = Wait(
    Reason.TAKEN_BACK,
    "It had its GPUs for too long without a pod that could start, so they were taken back. "
    "It asks for them again when KubeVirt makes its pod.",
)


def take_back(plan: Plan) -> None:
    view = plan.after
    for attachment in view.attachments.where("unbound") if view.settings.enforced else ():
        since = attachment.unbound_since or plan.now
        is_in_time = attachment.reclaiming_since or plan.now - since < view.settings.unstarted_grace
        if is_in_time or not view.keeps_unbilled_gpus(attachment):
            continue
        if view.last_pass_at and view.last_pass_at < since:
            # No pass has finished since then, so its pin may never have been written.
            plan.put(attachment, unbound_since=plan.now)
        else:
            _take_back(plan, attachment)
    for row in view.workloads.where("taken_back"):
        for vmi in view.vmis.where("key", row.key):
            if vmi.is_live and not view.attachments.where("key", row.key):
                _tell_if_podless(plan, vmi, row.key)


def _take_back(plan: Plan, attachment: Attachment) -> None:
    pod, subject = plan.after.pods.get(attachment.pod_uid), plan.after.subject(attachment)
    if pod and pod.node:
        return
    if pod and not pod.terminating:
        # The scheduler could still bind it, so its GPUs stay its own until it can't be.
        plan.set_wait(attachment.uid, POD_DELETED)
        plan.delete.append(pod)
        row = plan.after.workloads.first("key", attachment.key)
        is_news = bool(subject and subject.is_live) and not (row and row.reason == Reason.TAKEN_BACK)
        if is_news:
            _note_deletion(plan, attachment, pod)
            _requeue_siblings(plan, attachment)
        return
    endings.end(plan, attachment, "never started, and its GPUs were taken back")
    if isinstance(subject, Vmi):
        _tell_if_podless(plan, subject, attachment.key)


def _note_deletion(plan: Plan, attachment: Attachment, pod: Pod) -> None:
    seconds = plan.after.settings.unstarted_grace.total_seconds()
    cause = "the scheduler refused their node" if pod.refusal else "no scheduler bound its pod"
    message = f"{attachment.label} had these GPUs for {seconds:g} s and {cause}, so they are taken back."
    for device in plan.after.devices.where("attachment", attachment.id):
        if not device.is_held:
            plan.note(device, Reason.TAKEN_BACK, message, f"On {device.node}. {pod.refusal}".strip())


def _requeue_siblings(plan: Plan, stuck: Attachment) -> None:
    """Its owner's waiting pods would most likely keep the GPUs in turn, so they go to the back of the line."""
    view, owner = plan.after, (stuck.namespace, stuck.owner_uid)
    for other in view.attachments.where("unpinned") if stuck.owner_uid else ():
        is_sibling = other.uid and (other.namespace, other.owner_uid) == owner
        if is_sibling and not any(device.is_held or device.node for device in view.devices_of(other)):
            endings.end(plan, other, f"asks again, since {stuck.label} of the same owner never started")


def _tell_if_podless(plan: Plan, vmi: Vmi, key: str) -> None:
    if not any(pod.is_live for pod in plan.after.pods.where("key", key)):
        plan.set_wait(vmi.uid, NO_POD)
