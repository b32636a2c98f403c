"""Waiting workloads that admission would by now give other devices. With no attachment, they are judged afresh."""

from collections import Counter
from datetime import datetime

from clusters.objects.facts import Pod, Vmi
from core.errors import Refusal
from gpus.domain import asks
from gpus.domain.ledger_rows import Attachment
from gpus.planner.observing import endings
from gpus.planner.state import sharers
from gpus.planner.state.plan import Plan
from gpus.planner.state.snapshot import Snapshot


def let_go(plan: Plan) -> None:
    view = plan.after
    for key in sorted(view.changed) if view.settings.enforced else ():
        for attachment in view.attachments.where("key", key):
            subject = view.subject(attachment)
            if attachment.pod_uid or attachment.started_at or not (subject and subject.is_live):
                continue
            if isinstance(subject, Pod) and _was_edited(view, attachment, subject):
                endings.end(plan, attachment, "was edited to ask for other GPUs")
            elif isinstance(subject, Vmi) and _has_a_new_hold(view, attachment, subject, plan.now):
                endings.end(plan, attachment, "asks again, to use the GPUs that are now held for it")


def _was_edited(view: Snapshot, attachment: Attachment, pod: Pod) -> bool:
    devices = view.devices_of(attachment)
    try:
        named, classes = asks.device_names(pod), asks.annotated_classes(pod, view.offers)
    except Refusal:
        return True
    on_demand = Counter({view.offer(device): device.count for device in devices if not device.is_held})
    has_other_holds = set(named) != {device.name for device in devices if device.is_held}
    is_other_kind = any(device.spot != asks.is_spot(pod) for device in devices)
    has_other_claims = bool(view.offers.from_dra) and not sharers.has_what_it_asks(view, pod)
    return (
        has_other_holds
        or is_other_kind
        or has_other_claims
        or (asks.is_annotated(pod) and classes != on_demand)
    )


def _has_a_new_hold(view: Snapshot, attachment: Attachment, vmi: Vmi, now: datetime) -> bool:
    """One that could take the place of on-demand GPUs, which would otherwise be billed beside it."""
    devices = view.devices_of(attachment)
    on_demand = {view.offer(device) for device in devices if not device.is_held}
    # A hold also settles the class of a resource that is asked for by name, unless another hold has.
    unsettled = set() if asks.is_annotated(vmi) else {offer.resource for offer in on_demand}
    unsettled -= {view.offer(device).resource for device in devices if device.is_held}
    idle = (hold for hold in view.holds_of(vmi, attachment.tenant_id, now).for_vm if not hold.attachment_id)
    return any(offer in on_demand or offer.resource in unsettled for offer in map(view.offer, idle))
