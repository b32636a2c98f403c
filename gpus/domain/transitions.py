"""How a device changes phase or hands, and how it ends. Its usage follows here too, so that can't be forgotten.

The planner writes the result with `Plan.apply`, and the services with `Edit.apply`.
"""

from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from msgspec.structs import replace

from gpus.domain.ledger_rows import Attachment, Device
from gpus.domain.phases import DeviceType, Phase
from gpus.domain.reasons import QUEUED


class When(NamedTuple):
    """`at` is when the cluster says that it happened. `estimated` means that this is only a last sighting."""

    now: datetime
    at: datetime | None = None
    estimated: bool = False


class Tick(NamedTuple):
    """From `at` on, the device's usage is this workload's, idle (""), or not running (None)."""

    device: Device
    at: datetime
    workload: str | None
    estimated: bool = False
    # Its usage goes on as it was. Only the holds that it borrows from have changed.
    is_of_loans: bool = False


class Transition(NamedTuple):
    device: Device
    tick: Tick | None = None
    is_gone: bool = False


def change(device: Device, user: Attachment | None, when: When) -> Transition:
    """Makes `user` the device's attachment, and gives it the phase and the usage that follow from its fields."""
    phase, metered = device.phase, None
    if device.is_placed:
        workload = user.label if user and user.uid else ""
        phase = Phase.ATTACHED if workload or device.occupied else Phase.BOUND
        if (device.is_held and not device.reclaiming_since) or (user and user.started_at):
            metered = workload
    return _meter(replace(device, phase=phase, attachment_id=user.id if user else None), metered, when)


def change_kind(device: Device, user: Attachment | None, when: When) -> Transition:
    """As `change`, for a device of another type or size than it was. Its usage goes on in a new record."""
    changed = change(device, user, when)
    at = max(when.now, device.metered_since or when.now)
    return changed._replace(tick=changed.tick or Tick(changed.device, at, changed.device.metered))


def start_before_hold(device: Device, user: Attachment, since: datetime) -> list[Transition]:
    """For a VM's own device that was made a hold before its start was known. It was on demand until then."""
    held_at = device.metered_since
    was_made_a_hold = device.for_vm and device.created_at >= user.created_at and device.metered == user.label
    if not (was_made_a_hold and held_at and since < held_at):
        return []
    on_demand = replace(device, type=DeviceType.ON_DEMAND)
    ticks = Tick(on_demand, since, user.label), Tick(device, held_at, user.label)
    return [Transition(device, tick) for tick in ticks]


def placed(device: Device, node: str, now: datetime) -> Device:
    """Like `lost`, this is for `change` to finish."""
    no_wait: dict[str, Any] = {"reason": "", "message": "", "exclusions": {}, "awaits_machine": False}
    no_wait |= {"provisional": False, "promoted_at": None}
    no_wait |= {} if device.is_placed and device.node == node else {"reclaiming_since": None}
    return replace(device, phase=Phase.BOUND, node=node, placed_at=device.placed_at or now, **no_wait)


def lost(device: Device, reason: str, message: str) -> Device:
    """The device keeps its node, where it has first claim."""
    return replace(device, phase=Phase.LOST, reason=reason, message=message)


def unplaced(device: Device) -> Device:
    of_its_stay: dict[str, Any] = {"ends_by": None, "borrowed": {}, "reclaimed_at": None, "overdue": False}
    waiting: dict[str, Any] = {"reason": QUEUED.reason, "message": QUEUED.message}
    return replace(device, phase=Phase.PENDING, node="", **waiting, **of_its_stay)


def unbilled_since(device: Device, at: datetime) -> Device:
    """Lets the next end of its usage reach back to `at`, across any change of hands since."""
    return replace(device, metered_since=min(at, device.metered_since or at))


def attach(hold: Device, user: Attachment, when: When) -> Transition:
    """While the last workload's pod still has the hold, the new one queues behind it."""
    if hold.attachment_id:
        return Transition(replace(hold, next_attachment_id=user.id))
    return change(hold, user, when)


def detach(device: Device, leaving: UUID, successor: Attachment | None, when: When) -> Transition:
    """An attachment that has the device, or queues for it, is over. `successor` is the device's next one."""
    device = replace(device, next_attachment_id=None)
    if device.attachment_id != leaving:
        return Transition(device)
    return change(device, successor, when) if device.is_held else end(device, when)


def leave(occupant: Device, when: When) -> Transition:
    """It is no longer within its hold. For `change` to finish, which starts the usage of its own."""
    left = _meter(occupant, None, when)
    return left._replace(device=replace(left.device, within_id=None))


def borrow(device: Device, borrowed: dict[str, int], now: datetime) -> Transition:
    device = replace(device, borrowed=borrowed)
    tick = Tick(device, now, device.metered, is_of_loans=True)
    return Transition(device, None if device.metered is None else tick)


def end(device: Device, when: When) -> Transition:
    return _meter(device, None, when)._replace(is_gone=True)


def _meter(device: Device, metered: str | None, when: When) -> Transition:
    if metered == device.metered:
        return Transition(device)
    # Whatever the cluster's clock says, usage neither runs backwards nor reaches into the future.
    at = max(min(when.at or when.now, when.now), device.metered_since or device.created_at)
    return Transition(
        replace(device, metered=metered, metered_since=at), Tick(device, at, metered, when.estimated)
    )
