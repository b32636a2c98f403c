"""Which of the waiting requests start together: a group's members, and a reservation's holds."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime, timedelta
from uuid import UUID

from clusters.objects import names
from clusters.objects.facts import Runnable
from core.errors import Refusal
from core.wording import counted
from gpus.domain import asks, groups
from gpus.domain.phases import Phase
from gpus.domain.reasons import Reason, Wait
from gpus.planner.placing import order, waiters
from gpus.planner.placing.requests import Request, Team
from gpus.planner.state import rolls
from gpus.planner.state.rolls import Roll
from gpus.planner.state.snapshot import Snapshot

# A leader that is still alone after this long starts, since its controller may be waiting for that.
LEADER_WAIT = timedelta(seconds=10)

Blocked = list[tuple[Request, Wait]]


def line_up(view: Snapshot, now: datetime) -> tuple[list[Request], Blocked]:
    """As `waiters.waiting`, with one request standing for each team."""
    found, blocked = waiters.waiting(view)
    keys = {key for request in found if (key := group_of(view, request))}
    members = (each for key in keys for table in (view.pods, view.vmis) for each in table.ids("group", key))
    attached = {uid for uid in members if view.attachments.ids("uid", uid)}
    if asleep := attached - view.parking.awake(attached):
        view.parking.wake(*asleep)
        found, blocked = waiters.waiting(view)
    queue: list[Request] = []
    by_group, reservations = defaultdict[str, list[Request]](list), set[UUID]()
    for request in found:
        first = request.devices[0]
        if (key := group_of(view, request)) and not rolls.has_started(request.attachment):
            by_group[key].append(request)
        elif first.reservation_id and first.phase == Phase.PENDING:
            reservations.add(first.reservation_id)
        else:
            queue.append(request)
    for key, waiting in by_group.items():
        waiting = order.in_order(waiting)
        try:
            turns = _of_group(view, key, waiting, now)
        except Refusal as refusal:
            turns = Wait.after(refusal)
        if isinstance(turns, Wait):
            blocked.append((_lead(view, Team(tuple(waiting), "", key)), turns))
        else:
            queue += turns
    return [*queue, *(_of_reservation(view, each) for each in reservations)], blocked


def group_of(view: Snapshot, request: Request) -> str:
    subject = view.subject(request.attachment) if request.attachment else None
    return groups.key_of(subject) if subject else ""


def _of_group(view: Snapshot, key: str, waiting: list[Request], now: datetime) -> list[Request] | Wait:
    roll, name = Roll.of(view, key), groups.name_in(key)
    if (size := rolls.size_of(view, key, roll)) is None:
        return Wait(
            Reason.WAITING_FOR_GROUP, f"Its group {name} has no PodGroup yet, which would say its size."
        )
    team = Team(
        tuple(waiting),
        f"Its group {name} has all {size} of its members, and needs" if size > 1 else "It needs",
        key,
        needs_one_fabric=any(map(groups.needs_one_fabric, roll.memberships)),
        beside=tuple(sorted(_nodes_of(view, roll.started))),
    )
    if len({asks.is_spot(each) for each in (*roll.started, *roll.unstarted)}) > 1:
        raise asks.invalid(f"{names.SPOT}: the GPU members of its group {name} must all be spot, or none.")
    classless = (
        view.offer(d) for each in waiting for d in each.devices[:1] if not view.offer(d).fabric_label
    )
    if team.needs_one_fabric and not view.offers.share_a_resource and (offer := next(classless, None)):
        raise asks.invalid(f"{names.SAME_FABRIC}: the class {offer.name} has no fast networks to keep it on.")
    missing = size - roll.settled
    if missing <= 0 or any(not (each.group and each.group.is_leader) for each in roll.started):
        return list(_one_by_one(view, team))
    if len(waiting) >= missing:
        return [_lead(view, replace(team, members=team.members[:missing], extras=team.members[missing:]))]
    if _is_lonely_leader(roll, now):
        return list(_one_by_one(view, team))
    present, ready = roll.settled + len(roll.unstarted), roll.settled + len(waiting)
    has = f"Its group {name} has {min(present, size)} of its {size} members"
    if present > ready:
        has += f", and {present - ready} of them can't start yet"
    return Wait(Reason.WAITING_FOR_GROUP, f"{has}. It takes no GPUs until all of them can start together.")


def awaits_its_time(request: Request) -> bool:
    """A leader may go ahead alone by the clock, so it can't be parked."""
    return any(
        each.workload and each.workload.group and each.workload.group.is_leader for each in request.members
    )


def _is_lonely_leader(roll: Roll, now: datetime) -> bool:
    if roll.settled or len(roll.unstarted) != 1:
        return False
    (only,) = roll.unstarted
    return bool(only.group and only.group.is_leader) and now >= (only.created_at or now) + LEADER_WAIT


def _one_by_one(view: Snapshot, team: Team) -> Iterator[Request]:
    """In a group that runs. One that is no larger than a member that failed is its replacement."""
    failed = sorted(view.kept_rooms.where("group", team.group), key=lambda room: room.missing)
    for member in team.members:
        size = max(device.count for device in member.devices)
        if large_enough := [room for room in failed if room.missing >= size]:
            failed.remove(large_enough[0])
            member = replace(
                member, is_replacement=True, also_claims=tuple(room.device_id for room in large_enough)
            )
        yield replace(member, team=replace(team, members=(member,), title="It needs", group=""))


def _of_reservation(view: Snapshot, reservation_id: UUID) -> Request:
    reservation = view.reservations.rows[reservation_id]
    holds = sorted(view.devices.where("reservation", reservation_id), key=lambda hold: hold.id)
    members = tuple(Request((hold,)) for hold in holds if hold.phase == Phase.PENDING)
    title = f"The reservation has {counted(reservation.nodes, 'node')}, and needs"
    return _lead(view, Team(members, title, needs_one_fabric=reservation.same_fabric))


def _lead(view: Snapshot, team: Team) -> Request:
    own = (device.id for member in team.members for device in member.devices)
    kept = tuple(device_id for device_id in own if view.kept_rooms.ids("device", device_id))
    members = tuple(replace(member, also_claims=kept) for member in team.members)
    return replace(members[0], team=replace(team, members=members))


def _nodes_of(view: Snapshot, started: list[Runnable]) -> set[str]:
    attachments = filter(None, (view.attachments.first("uid", each.uid) for each in started))
    return {device.node for each in attachments for device in view.devices_of(each) if device.is_placed}
