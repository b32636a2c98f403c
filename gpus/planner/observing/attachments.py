"""Following each attachment from admission, through the first sight of its workload, to its end."""

from msgspec.structs import replace

from clusters.objects import names
from clusters.objects.facts import Facts, Pod, Runnable, Vmi
from gpus.domain import rejections
from gpus.domain.ledger_rows import Attachment
from gpus.planner.observing import endings, handovers, rejected_pods, replacements, starts, succession
from gpus.planner.state import occupancy
from gpus.planner.state.plan import Plan


class Blind(Exception):
    """The pass can't see something that it must not guess."""


def follow(plan: Plan) -> None:
    view = plan.after
    if not view.serves_vms:
        _refuse_to_guess(plan)
    waiting = (*view.attachments.where("unseen"), *view.attachments.where("unbound"))
    due = {attachment.id: attachment for attachment in waiting}
    due |= {
        attachment.id: attachment for key in view.changed for attachment in view.attachments.where("key", key)
    }
    # Those that are over come first, so that no start is put before the end that made room for it.
    for attachment in sorted(
        due.values(), key=lambda a: (not _is_over(plan, a), _follows(plan, a), a.created_at, a.id)
    ):
        if seen := attachment if attachment.uid else _look_for(plan, attachment):
            track(plan, seen)


def track(plan: Plan, attachment: Attachment) -> None:
    view = plan.after
    subject, pods = view.subject(attachment), view.pods_of(attachment)
    is_spot = any(device.spot for device in view.devices_of(attachment))
    if is_spot or view.must_stop(attachment.uid):
        # A deleted pod can't be bound any more, so a finalizer on it must hold nobody up.
        pods = [replace(pod, finished=True) if pod.terminating and not pod.node else pod for pod in pods]
    parts: list[Runnable] = [*pods, subject] if isinstance(subject, Vmi) else [*pods]
    if unconfirmed := _unconfirmed(plan, attachment, parts):
        plan.unconfirmed += unconfirmed
        return
    is_live = any(part.is_live for part in parts)
    if is_live and handovers.let_go(plan, attachment, [pod for pod in pods if pod.is_live]):
        return

    pinned = view.pods.get(attachment.pod_uid)
    if pinned and pinned.rejection:
        rejected_pods.remember(plan, attachment, pinned)
        attachment = starts.take_back(plan, attachment, pinned)
    # Spot work gives up its pin, and with that its start, whenever its pod ends.
    has_run = attachment.started_at or any(d.spot and d.metered_since for d in view.devices_of(attachment))
    for pod in _bound(pinned, pods, bool(has_run)):
        if starts.has_strayed(plan, attachment, pod):
            # Adoption gives it devices of the class that its node has.
            endings.end(plan, attachment, "went to a node that these GPUs aren't on")
            return
        attachment = starts.take_pod(plan, attachment, pod)

    is_going = not is_live or bool(subject and subject.terminating)
    if is_going and not any(part.succeeded for part in parts):
        replacements.note_failure(plan, attachment, has_ended=not is_live)
    if not is_live:
        last = max(parts, key=lambda part: part.ended_at or plan.now)
        if isinstance(subject, Pod) and subject.device_asks:
            succession.pass_on(plan, attachment, subject)
        for hold in endings.end(plan, attachment, "ended", last.ended_at, last.estimated):
            if any(pod.node == hold.node and rejections.blames_the_node(pod) for pod in pods):
                rejected_pods.move_if_idle(plan, hold)
    elif not any(pod.is_live and pod.uid == attachment.pod_uid for pod in pods):
        if (is_spot or attachment.reclaiming_since) and attachment.pod_uid:
            occupancy.unpin(plan, attachment, pinned.ended_at if pinned else None)
            return
        attachment = plan.put(attachment, pod_uid="", pod_name="", node="")
        if not view.devices_of(attachment):
            # The workload's hold was released by force. With no attachment, its pod is judged afresh.
            plan.drop(attachment)


def _is_over(plan: Plan, attachment: Attachment) -> bool:
    subject = plan.after.subject(attachment)
    return bool(subject and not subject.is_live)


def _follows(plan: Plan, attachment: Attachment) -> bool:
    """Such a one may yet inherit the devices of a claim that it shares."""
    return bool(plan.after.shared_claims and attachment.pod_uid and not plan.after.devices_of(attachment))


def _bound(pinned: Pod | None, pods: list[Pod], has_run: bool) -> list[Pod]:
    """The pods that have had the GPUs since the last pass, in order. One may have come and gone meanwhile."""
    bound = [pod for pod in pods if pod.node and not pod.rejection]
    if pinned and pinned.is_live:
        return [pinned] if pinned.node else []
    # A VMI can have one pod after another. And a pod that is bound with no pin got past an open gate.
    ended = [pod for pod in bound if not pod.is_live and (pod is pinned or not has_run)]
    return [*ended[:1], *[pod for pod in bound if pod.is_live][:1]]


def _unconfirmed(plan: Plan, attachment: Attachment, parts: list[Runnable]) -> list[Facts]:
    view = plan.after
    unconfirmed: list[Facts] = [part for part in parts if part.unconfirmed]
    if view.subject(attachment) is None:
        kind = Pod if attachment.kind == names.POD else Vmi
        unconfirmed.append(kind(uid=attachment.uid, name=attachment.name, namespace=attachment.namespace))
    if attachment.pod_uid and not view.pods.get(attachment.pod_uid):
        unconfirmed.append(
            Pod(uid=attachment.pod_uid, name=attachment.pod_name, namespace=attachment.namespace)
        )
    return unconfirmed


def _refuse_to_guess(plan: Plan) -> None:
    view = plan.after
    for attachment in view.attachments.where("of_vmi"):
        if device := view.devices.first("attachment", attachment.id):
            raise Blind(
                f"KubeVirt's kinds are not served, and the device {device.name} is attached to "
                f"{attachment.label}. Nothing is detached until they are served again."
            )


def _look_for(plan: Plan, attachment: Attachment) -> Attachment | None:
    view = plan.after
    if handovers.let_go(plan, attachment, []):
        return None
    stamped = (view.pods if attachment.kind == names.POD else view.vmis).where("stamp", str(attachment.id))
    for workload in stamped:
        # The stamp alone proves nothing: anyone can copy it onto an object that admission never sees.
        is_ours = workload.namespace == attachment.namespace and view.offers.units_in(workload.requests)
        if is_ours and not view.attachments.first("uid", workload.uid):
            attachment = plan.put(attachment, uid=workload.uid, name=workload.name)
            for device in view.devices.where("attachment", attachment.id):
                if plan.settle(device, attachment.created_at).is_held:
                    plan.note(device, "Attached", f"Attached to {attachment.label}.")
            return attachment
    if plan.now >= (deadline := attachment.created_at + view.settings.attachment_grace):
        endings.end(plan, attachment, "never appeared", deadline)
    return None
