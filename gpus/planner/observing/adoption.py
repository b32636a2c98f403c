"""GPU pods that run, or have just run, with no device get one where they are, even over quota."""

from collections import Counter, defaultdict
from datetime import datetime, timedelta
from uuid import UUID

from clusters.objects import names
from clusters.objects.facts import Pod, Runnable
from gpus.domain import asks, groups, holds, transitions
from gpus.domain.ledger_rows import Attachment, Device, derived_id, on_demand_name
from gpus.domain.offers import MAX_COUNT
from gpus.domain.phases import DeviceType
from gpus.domain.transitions import Tick
from gpus.planner.observing import attachments, endings, starts
from gpus.planner.state import sharers
from gpus.planner.state.plan import Plan

# A launcher can show in the mirror before its VMI does. After this long it counts as a plain pod.
VMI_LAG = timedelta(minutes=1)


def adopt(plan: Plan) -> None:
    view = plan.after
    running = [pod for room in view.room_table().where("uncovered") for pod in room.uncovered]
    ticks: dict[str, list[Tick]] = defaultdict(list)
    sorted_up_to = 0
    for pod in [*_ended_unseen(plan), *running]:
        tenant_id = view.settings.tenant_of(pod.namespace)
        if tenant_id and not view.attachment_of(pod) and (subject := _subject(plan, pod)):
            # By node, because a cluster's first pass adopts thousands.
            for tick in plan.ticks[sorted_up_to:]:
                ticks[tick.device.node].append(tick)
            sorted_up_to = len(plan.ticks)
            since = starts.unpinned_start(plan, pod, ticks[pod.node])
            if pod.is_live or since < min(plan.now, pod.ended_at or since):
                _adopt(plan, pod, subject, tenant_id, since)
    _drop_spent_releases(plan)


def _ended_unseen(plan: Plan) -> list[Pod]:
    """Pods that may have come and gone since the last pass, the earliest first."""
    view = plan.after
    if view.last_pass_at is None:
        return []
    pods = (pod for key in view.changed for pod in view.pods.where("key", key))
    ended = (pod for pod in pods if pod.ended_at and pod.ended_at > view.last_pass_at and not pod.unconfirmed)
    found = (pod for pod in ended if pod.node in view.nodes and endings.may_be_adopted(pod))
    if leaders := sharers.leaders(view, view.shared_claims):
        found = (pod for pod in found if not sharers.leader_of(pod, leaders))
    return sorted(found, key=lambda pod: (pod.bound_at or plan.now, pod.uid))


def _drop_spent_releases(plan: Plan) -> None:
    """That of a pod that has ended stays until a pass has succeeded, or a retry would bill the pod again."""
    view = plan.after
    for release in list(view.forced_releases):
        pod = view.pods.get(release.pod_uid)
        if pod is None or pod.is_live or (view.last_pass_at and release.at <= view.last_pass_at):
            plan.drop(release)


def _subject(plan: Plan, pod: Pod) -> Runnable | None:
    if not pod.vmi_uid:
        return pod
    if not plan.after.serves_vms:
        return None
    is_overdue = pod.created_at is None or plan.now - pod.created_at > VMI_LAG
    return plan.after.vmi_of(pod) or (pod if is_overdue else None)


def _is_spot(plan: Plan, subject: Runnable, wanted: Counter[UUID]) -> bool:
    """Only where it could be reclaimed."""
    view = plan.after
    is_sold = all(view.offers.by_id[class_id].spot_price is not None for class_id in wanted)
    return asks.is_spot(subject) and is_sold and view.settings.enforced


def _adopt(plan: Plan, pod: Pod, subject: Runnable, tenant_id: UUID, since: datetime) -> None:
    view = plan.after
    asked = view.offers.units_in(pod.requests)
    node = view.nodes[pod.node]
    classes = ((starts.class_on(node, resource, view.offers), count) for resource, count in asked.items())
    wanted = Counter({offer.id: min(count, MAX_COUNT) for offer, count in classes if offer})
    if not wanted:
        return
    attachment = plan.put(
        Attachment(
            id=derived_id(view.settings.cluster_id, "adopted", subject.uid),
            tenant_id=tenant_id,
            kind=names.POD if subject is pod else names.VMI,
            namespace=subject.namespace,
            name=subject.name,
            uid=subject.uid,
            claim_owner=asks.claim_owner(subject),
            created_at=since,
            pod_uid=pod.uid,
            pod_name=pod.name,
            node=pod.node,
        )
    )
    # Without the holds that it would have got at admission, its tenant would pay twice.
    is_spot = _is_spot(plan, subject, wanted)
    own = [] if is_spot else view.holds_of(subject, tenant_id, plan.now).all
    idle = [hold for hold in own if not hold.attachment_id and starts.can_follow(plan, hold, pod)]
    taken, left = holds.cover(wanted, idle)
    for hold in taken:
        plan.apply(transitions.attach(hold, attachment, plan.when(since)))
    for class_id, count in left.items():
        device_id = derived_id(view.settings.cluster_id, "adopted", subject.uid, class_id, since)
        device = Device(
            id=device_id,
            tenant_id=tenant_id,
            gpu_class_id=class_id,
            name=on_demand_name(subject.name, device_id),
            count=count,
            type=DeviceType.ON_DEMAND,
            created_at=since,
            attachment_id=attachment.id,
            spot=is_spot,
            group=groups.key_of(subject) if is_spot else "",
        )
        plan.note(plan.put(device), "Adopted", f"{attachment.label} was running with no device.")
    attachment = starts.take_pod(plan, attachment, pod)
    if not pod.is_live:
        attachments.track(plan, attachment)
