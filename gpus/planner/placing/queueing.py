"""Leaving a request to wait: what it is told, and what it gives back."""

from collections.abc import Sequence
from typing import NamedTuple

from gpus.domain.ledger_rows import Device
from gpus.domain.phases import Phase
from gpus.domain.reasons import FOR_CAPACITY, NOT_FOR_NODES, Reason, Wait
from gpus.planner.placing.fit import Demand
from gpus.planner.placing.requests import Request
from gpus.planner.state.plan import Plan

MACHINE_COMING = "No node has room now. A new machine is on its way for it."
MAKING_ROOM = "It has waited long, so room is being kept for it as other work ends."
GAVE_BACK = "No node fits its workload, so it gave its GPUs back and waits for one that does."
# The counts change whenever the fleet does, and rewriting a long queue's would hold up everyone's starts.
MOST_RECOUNTED = 50


class Left(NamedTuple):
    """A request that was tried, and waits."""

    request: Request
    wait: Wait
    # Its demands in each class that was tried. With none, it stays awake.
    tried: Sequence[Demand]
    # What room would have to be made for.
    needs: Sequence[Demand] = ()
    awaits_quota: bool = False
    is_joint: bool = False


def tell(plan: Plan, request: Request, wait: Wait, *, is_blocked: bool = False) -> Wait:
    view = plan.after
    members = [[view.devices.rows[device.id] for device in each.devices] for each in request.everyone]
    devices = [device for own in members for device in own]
    kept = (room for device in devices for room in view.kept_rooms.where("device", device.id))
    is_for_room = not is_blocked and wait.reason not in NOT_FOR_NODES
    if is_for_room and any(device.awaits_machine for device in devices):
        wait = Wait(Reason.MACHINE_COMING, MACHINE_COMING, wait.exclusions)
    elif wait.reason in FOR_CAPACITY and any(room.nodes for room in kept):
        wait = Wait(Reason.MAKING_ROOM, f"{wait.message} {MAKING_ROOM}", wait.exclusions)
    group = request.team.group if request.team else None
    for member, own in zip(request.everyone, members, strict=True):
        _tell_member(plan, member, own, wait, group)
    return wait


def _tell_member(plan: Plan, request: Request, devices: list[Device], wait: Wait, group: str | None) -> None:
    if attachment := request.attachment:
        plan.set_wait(attachment.uid, wait)
        if not plan.after.keeps_unbilled_gpus(attachment):
            plan.put(attachment, unbound_since=None)
    for device in devices:
        if device.is_placed:
            continue
        if group and not device.is_held:
            device = plan.put(
                device, group=group, provisional=device.provisional or wait.reason != Reason.QUEUED
            )
        is_news = device.phase == Phase.PENDING and (device.reason, device.message) != wait[:2]
        if is_news:
            device = plan.put(device, reason=wait.reason, message=wait.message)
        if is_news or not device.exclusions:
            plan.put(device, exclusions=wait.exclusions)
        elif plan.full and device.exclusions != wait.exclusions and len(plan.recounted) < MOST_RECOUNTED:
            plan.recounted.append(plan.put(device, exclusions=wait.exclusions).id)


def give_back(plan: Plan, request: Request) -> bool:
    """For a request that was tried and has no node. Returns whether it had GPUs that nobody pays for.

    A VMI gets them ahead of its launcher, and only the launcher shows what else it needs.
    """
    view, attachment = plan.after, request.attachment
    if not (attachment and view.keeps_unbilled_gpus(attachment)):
        return False
    for device in view.devices.where("attachment", attachment.id):
        if device.is_placed and not (device.is_held or device.within_id):
            plan.settle(device, phase=Phase.PENDING, node="")
            plan.note(device, "GaveBack", GAVE_BACK, f"From {device.node}.")
    return True
