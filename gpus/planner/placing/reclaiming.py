"""Taking GPUs back from spot work. Whoever needs them has its place in the ledger first, so it is sure to fit."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from clusters.objects.facts import Pod
from gpus.domain import ledger_rows, offers
from gpus.domain.ledger_rows import Device
from gpus.domain.reasons import Reason, Wait
from gpus.planner.placing import displacing
from gpus.planner.state import occupancy
from gpus.planner.state.plan import Plan

NEEDED = "Other work needs its GPUs."


def choose_victims(plan: Plan) -> bool:
    """Returns whether any was sent back to wait, having been placed by this very plan."""
    view = plan.after
    if not (view.settings.enforced and view.devices.keys("spot_on")):
        return False
    unpinned_before = len(view.attachments.ids("unpinned"))
    pods: dict[str, list[Pod]] = defaultdict(list)
    for attachment, pod in displacing.arriving(plan):
        pods[attachment.node].append(pod)
        for device in list(displacing.clashing(view, attachment, pod)):
            _reclaim(plan, displacing.together_with(view, device), NEEDED)
    view.rooms()
    for node in sorted(
        (view.unreported_nodes | pods.keys()) & view.devices.keys("spot_on") & view.nodes.keys()
    ):
        for device, why in list(_unwelcome(plan, node)):
            _reclaim(plan, displacing.together_with(view, device), why)
        if (room := view.rooms()[node]).node.ready:
            for victim in displacing.victims_on(view, node, displacing.shortfall(view, room, pods[node])):
                _reclaim(plan, victim.devices, NEEDED)
    return len(view.attachments.ids("unpinned")) > unpinned_before


def delete_victims(plan: Plan) -> None:
    """The grace is the same in every pass, since a shorter one would cut short a notice that is running."""
    view = plan.after
    notice = int(view.settings.spot_notice.total_seconds())
    for device in view.devices.where("reclaimed") if view.settings.enforced else ():
        attachment, pod = view.attachments.get(device.attachment_id), displacing.pod_of(view, device)
        if attachment and pod and pod.is_live:
            # With no grace at all, the pod would vanish while its containers still have the GPUs.
            grace = max(1, min(pod.grace_seconds, notice))
            plan.reclaim.append((pod, grace))
            said = f"It is spot work, and its GPUs are being taken back. Its pod is deleted with a grace of {grace} s."
            plan.set_wait(attachment.uid, Wait(Reason.RECLAIMED, said))


def _unwelcome(plan: Plan, node: str) -> Iterator[tuple[Device, str]]:
    view = plan.after
    for device in view.devices.where("spot_on", node):
        if view.node_state(node).draining_since:
            yield device, "Its node is being taken out of service."
        elif wait := offers.without_spot(view.offer(device)):
            yield device, wait.message


def _reclaim(plan: Plan, devices: Iterable[Device], why: str) -> None:
    view, counted = plan.after, set()
    for device in (view.devices.rows[each.id] for each in devices):
        attachment = view.attachments.get(device.attachment_id)
        if device.reclaimed_at or not (attachment and attachment.pod_uid):
            continue
        if displacing.is_newly_pinned(plan, attachment):
            occupancy.unpin(plan, attachment)
            plan.note(device, "GaveBack", f"{why} It had not started, so it waits for others.")
            continue
        plan.note(plan.put(device, reclaimed_at=plan.now), Reason.RECLAIMED, why, f"On {device.node}.")
        status = view.statuses.get(ledger_rows.status_id(view.settings.cluster_id, device.gpu_class_id))
        if status and attachment.id not in counted:
            counted.add(attachment.id)
            plan.put(status, reclaims=status.reclaims + 1)
