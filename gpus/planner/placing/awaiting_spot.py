"""Those who have their place and wait for spot work to leave it: a pod behind its gate, and a hold unbilled."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime, timedelta
from uuid import UUID

from clusters.objects.facts import Pod
from gpus.domain import groups
from gpus.domain.ledger_rows import Attachment, Device
from gpus.domain.reasons import Reason, Wait
from gpus.planner.placing import displacing
from gpus.planner.state import occupancy
from gpus.planner.state.plan import Plan
from gpus.planner.state.snapshot import Snapshot

# How long past its notice a victim is still waited for.
OVERDUE_AFTER = timedelta(seconds=30)
OVERDUE = "Its pod is still there, long after its notice ran out."

Arrival = tuple[Attachment, Pod]


def give_up(plan: Plan) -> None:
    """Nobody waits on for a victim that won't go, or for a node that has gone out of service."""
    view, hopeless = plan.after, set[str]()
    for device in view.devices.where("reclaimed"):
        if not device.overdue and _is_overdue(plan, device):
            plan.note(plan.put(device, overdue=True), Reason.RECLAIM_OVERDUE, OVERDUE, f"On {device.node}.")
            hopeless.add(device.node)
    waiting = view.attachments.where("reclaiming")
    hopeless |= {each.node for each in waiting if not _is_in_service(view, each.node)}
    held_up = {_group_of(view, each) for each in waiting if each.node in hopeless} - {""}
    for attachment in waiting:
        if attachment.node in hopeless or _group_of(view, attachment) in held_up:
            for device in view.devices_of(attachment)[:1]:
                said = (
                    f"The GPUs that {attachment.label} waited for didn't come free, so it looks for others."
                )
                plan.note(device, "GaveBack", said, f"On {attachment.node}.")
            occupancy.unpin(plan, attachment)


def follow(plan: Plan) -> None:
    view = plan.after
    if not (
        view.devices.ids("reclaimed") or view.attachments.ids("reclaiming") or view.devices.ids("reclaiming")
    ):
        return
    arrivals = displacing.arriving(plan)
    by_node: dict[str, list[Arrival]] = defaultdict(list)
    for arrival in arrivals:
        by_node[arrival[0].node].append(arrival)
    being_cleared = {device.node for device in view.devices.where("reclaimed")} & view.nodes.keys()
    blocked = {each for node in being_cleared for each in _blocked_on(plan, node, by_node[node])}
    blocked |= {each.id for each, pod in arrivals if any(displacing.clashing(view, each, pod))}
    # A group starts whole.
    held_up = {_group_of(view, each) for each, _ in arrivals if each.id in blocked} - {""}
    blocked |= {each.id for each, _ in arrivals if _group_of(view, each) in held_up}
    blocked = blocked if view.settings.enforced else set()

    holds = {hold.id for hold in view.devices.where("reclaiming")} | (blocked & view.devices.rows.keys())
    for hold_id in sorted(holds):
        _follow_hold(plan, view.devices.rows[hold_id], hold_id in blocked)
    for attachment, _ in arrivals:
        if attachment.id in blocked:
            plan.put(attachment, reclaiming_since=attachment.reclaiming_since or plan.now)
            plan.set_wait(attachment.uid, _wait(view, "It starts as soon as that has gone."))
        elif attachment.reclaiming_since:
            plan.put(attachment, reclaiming_since=None, unbound_since=plan.now)


def _wait(view: Snapshot, outlook: str) -> Wait:
    notice = view.settings.spot_notice.total_seconds()
    return Wait(
        Reason.RECLAIMING,
        f"Its GPUs are being taken back from spot work, which has up to {notice:g} s. {outlook}",
    )


def _follow_hold(plan: Plan, hold: Device, is_blocked: bool) -> None:
    if is_blocked:
        reason, message, _ = _wait(plan.after, "It is billed from when that has gone.")
        since = hold.reclaiming_since or plan.now
        # What this plan began to bill is taken back. A hold that has moved here owes for its time elsewhere.
        is_first_bill = (earlier := plan.before.devices.get(hold.id)) is None or earlier.metered is None
        unbilled_from = hold.metered_since if is_first_bill else None
        plan.settle(hold, unbilled_from, reclaiming_since=since, reason=reason, message=message)
        if not hold.reclaiming_since:
            plan.note(hold, reason, message)
    elif hold.is_placed:
        plan.settle(hold, reclaiming_since=None, reason="", message="")
        said = (
            "It is lent now, so it waits for no spot work."
            if hold.lend
            else "The spot work has left its GPUs."
        )
        plan.note(hold, "Cleared", said)
    else:
        plan.put(hold, reclaiming_since=None)


def _blocked_on(plan: Plan, node: str, arrivals: list[Arrival]) -> Iterator[UUID]:
    """The ids of holds and attachments. What comes free goes to the earliest, so none sits out a second notice."""
    view = plan.after
    spare = Counter(view.rooms()[node].seen_by(spot=True).spare)
    for _, pod in arrivals:
        spare.update(displacing.takes(pod))
    # By hold, the idle GPUs that no spot work is on. The rest of what is spare is anyone's.
    own, left, new = Counter[UUID](), spare.copy(), list[Device]()
    for hold in view.devices.where("node", node):
        if hold.is_held and hold.is_placed and not hold.lend:
            users = [user for each, _ in arrivals for user in view.devices_of(each)]
            idle = view.idle_in(hold) + sum(u.count for u in users if (u.within_id or u.id) == hold.id)
            own[hold.id] = max(0, idle - hold.lent)
            if hold.reclaiming_since or (idle == hold.count and _has_just_come(plan, hold)):
                new.append(hold)
            else:
                left[view.offer(hold).resource] -= own[hold.id]

    def since(claimant: Device | Attachment) -> tuple[datetime, bool]:
        return claimant.reclaiming_since or plan.now, isinstance(claimant, Attachment)

    pods, blocked = {attachment.id: pod for attachment, pod in arrivals}, set[UUID]()
    claimants: list[Device | Attachment] = [*new, *(attachment for attachment, _ in arrivals)]
    for claimant in sorted(claimants, key=since):
        if isinstance(claimant, Device):
            needs, is_hindered = Counter({view.offer(claimant).resource: claimant.count}), False
        else:
            needs = displacing.takes(pods[claimant.id])
            is_hindered = bool(needs - spare)
            for device in view.devices_of(claimant):
                hold_id = device.within_id or device.id
                covered = min(device.count, own[hold_id])
                own[hold_id] -= covered
                needs[view.offer(device).resource] -= covered
                is_hindered |= hold_id in blocked
        left.subtract(+needs)
        if is_hindered or any(left[resource] < 0 for resource in +needs):
            blocked.add(claimant.id)
            yield claimant.id


def _has_just_come(plan: Plan, hold: Device) -> bool:
    earlier = plan.before.devices.get(hold.id)
    return not (earlier and earlier.is_placed and earlier.node == hold.node)


def _is_overdue(plan: Plan, device: Device) -> bool:
    view, since = plan.after, device.reclaimed_at
    assert since
    if view.last_pass_at and view.last_pass_at < since:
        # No pass has finished since then, so its deletion may never have been sent.
        plan.put(device, reclaimed_at=plan.now)
        return False
    return plan.now >= since + view.settings.spot_notice + OVERDUE_AFTER


def _is_in_service(view: Snapshot, name: str) -> bool:
    node = view.nodes.get(name)
    return bool(node and node.ready and not (node.cordoned or view.node_state(name).draining_since))


def _group_of(view: Snapshot, attachment: Attachment) -> str:
    subject = view.subject(attachment)
    return groups.key_of(subject) if subject else ""
