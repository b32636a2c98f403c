"""What to do about the pods at the gate, those that aren't bound after it, and those on a draining node."""

from datetime import datetime, timedelta

from clusters.objects import names
from clusters.objects.facts import Pod, Runnable
from gpus.domain.ledger_rows import Attachment, Avoidance, derived_id
from gpus.domain.reasons import Reason, Wait
from gpus.domain.timelines import NEVER
from gpus.domain.wording import gpus
from gpus.planner.placing import claim_checks, strays
from gpus.planner.state import sharers
from gpus.planner.state.plan import Plan
from gpus.planner.state.snapshot import Snapshot

# The scheduler can be a moment behind us, so its first refusal is not its last word.
REFUSAL_GRACE = timedelta(seconds=15)
DELETIONS_PER_OWNER = 3
REMEMBER_DELETIONS = timedelta(days=1)
# Kinds of owner that replace a deleted pod, and don't count that as a failure.
REPLACEABLE = ("ReplicaSet", "StatefulSet")
NO_SCHEDULER = Wait(
    Reason.NOT_STARTED, "It has its GPUs, but no scheduler has taken its pod. Check its schedulerName."
)
NO_LAUNCHER = Wait(
    Reason.NOT_STARTED, "It has its GPUs, but KubeVirt has made no pod for it. The VMI's conditions say why."
)


def open_or_judge(plan: Plan) -> None:
    view = plan.after
    for pod in _held_back(view):
        attachment = view.attachment_of(pod)
        if attachment and attachment.pod_uid == pod.uid:
            is_leaving = view.must_stop(attachment.uid) or view.is_reclaimed(view.subject(attachment) or pod)
            if not (
                attachment.reclaiming_since or is_leaving or claim_checks.has_changed(view, pod, attachment)
            ):
                (plan.pins if names.GATE in pod.gates else plan.binds).append((pod, attachment))
        elif not view.guards(pod):
            plan.ungate.append(pod)
    plan.unjudged += unjudged(view)


def unjudged(view: Snapshot) -> list[Runnable]:
    """The pods and VMIs that are held back with no attachment and no verdict, oldest first."""
    subjects: dict[str, Runnable] = {}
    leaders = sharers.leaders(view, view.shared_claims)
    for pod in _held_back(view):
        is_up_to_its_claims = pod.claim_holdup or sharers.leader_of(pod, leaders)
        if view.guards(pod) and not (pod.terminating or is_up_to_its_claims or view.attachment_of(pod)):
            subject = view.vmi_of(pod) if pod.vmi_uid else pod
            if subject and subject.is_live and (subject is pod or view.serves_vms):
                subjects[subject.uid] = subject
    awake = (subjects[uid] for uid in view.parking.awake(subjects) if not view.must_stop(uid))
    return sorted(awake, key=place_in_line)


def place_in_line(subject: Runnable) -> tuple[datetime, str]:
    return subject.created_at or NEVER, subject.name


def _held_back(view: Snapshot) -> list[Pod]:
    gated = [view.pods.rows[uid] for uid in sorted(view.parking.awake(view.pods.ids("gated")))]
    return gated + strays.of(view) if view.binds_strays else gated


def replace_refused(plan: Plan) -> None:
    view = plan.after
    for avoidance in [old for old in view.avoidances if plan.now - old.created_at > REMEMBER_DELETIONS]:
        plan.drop(avoidance)
    for pod in view.pods.where("refused"):
        # What the scheduler said of a stray is from before it had a node.
        attachment = view.attachments.first("pod", pod.uid)
        if attachment and not attachment.reclaiming_since and (pod, attachment) not in plan.binds:
            message = f"The scheduler refuses the node it was given: {pod.refusal}"
            if given := [gpus(d.count, view.offer(d).name) for d in sharers.devices_of(view, pod)]:
                message = (
                    f"It was given {' and '.join(given)}. If its resource claims select another product, "
                    f"name that class in {names.GPUS} and create it again. {message}"
                )
            if attachment.uid not in plan.waits:
                plan.set_wait(attachment.uid, Wait(Reason.SCHEDULER_REFUSED, message))
            if view.settings.enforced and plan.now - (pod.refused_at or plan.now) >= REFUSAL_GRACE:
                _replace(plan, pod, attachment)


def explain_unbound(plan: Plan) -> None:
    view = plan.after
    for attachment in view.attachments.where("unbound"):
        is_overdue = plan.now - (attachment.unbound_since or plan.now) >= view.settings.attachment_grace
        if is_overdue and attachment.uid not in plan.waits:
            plan.set_wait(attachment.uid, NO_SCHEDULER if attachment.pod_uid else NO_LAUNCHER)


def evict_from_draining(plan: Plan) -> None:
    view = plan.after
    for state in view.node_states.where("draining"):
        if view.settings.enforced:
            # Spot work is reclaimed instead.
            spot = {device.attachment_id for device in view.devices.where("spot_on", state.name)}
            pins = (pin for pin in view.attachments.where("node", state.name) if pin.id not in spot)
            pods = (view.pods.get(pin.pod_uid) for pin in pins)
            plan.evict += [p for p in pods if p and p.is_live and not (p.terminating or p.is_node_bound)]


def _replace(plan: Plan, pod: Pod, attachment: Attachment) -> None:
    if pod.owner is None or pod.owner.kind not in REPLACEABLE or pod.terminating:
        return
    earlier = plan.after.avoidances.where("owner", pod.owner.uid)
    if all(avoidance.pod_uid != pod.uid for avoidance in earlier):
        if len(earlier) >= DELETIONS_PER_OWNER:
            return
        plan.put(
            Avoidance(
                id=derived_id(plan.after.settings.cluster_id, "avoidance", pod.uid),
                owner_uid=pod.owner.uid,
                pod_uid=pod.uid,
                node=attachment.node,
                created_at=plan.now,
            )
        )
    plan.delete.append(pod)
