"""Making room for those who have waited longer than the patience, so that a stream of small work starves nobody."""

from collections import Counter
from collections.abc import Collection, Hashable, Sequence
from datetime import timedelta
from uuid import UUID

from msgspec.structs import replace

from gpus.domain.keys import STARTS_TOGETHER, waiter_key
from gpus.domain.ledger_rows import Device, KeptRoom, derived_id
from gpus.domain.timelines import ALWAYS, NEVER
from gpus.planner.placing import emptying, order
from gpus.planner.placing.queueing import Left
from gpus.planner.state.ledger_tables import is_queued
from gpus.planner.state.plan import Plan

# Of each class. More are looked at than get room, since it can't be made for all.
MOST_KEPT = 8
MOST_CALLED = 32
SHARE_OF_NODES = 0.1
# A kept room waits twice as long for progress after each move, up to this many times.
MOST_DOUBLINGS = 8
# After this many stalls it lets go of its nodes between tries, or one endless pod could keep a class idle.
STALLS_BEFORE_A_REST = 3


def call(plan: Plan) -> set[UUID]:
    """Wakes the oldest waiters of the classes in which something is to be decided, and returns those classes."""
    view = plan.after
    for kept in [room for room in view.kept_rooms if not room.group]:
        _follow(plan, kept)
    due = due_classes(plan)
    for class_id in due:
        kept_for = (room.device_id for room in view.kept_rooms.where("of_class", class_id))
        view.parking.wake(*kept_for, *(device.id for device in _oldest(plan, class_id)))
    return due


def due_classes(plan: Plan) -> set[UUID]:
    alarms = plan.after.queue_alarms if plan.after.settings.patience else {}
    return {class_id for class_id, at in alarms.items() if at <= plan.now}


def keep_room(plan: Plan, due: Collection[UUID], left: Sequence[Left]) -> bool:
    """`left` is in the order of service. Returns whether anything changed."""
    view, before = plan.after, dict(plan.after.kept_rooms.rows)
    for class_id in sorted(due):
        _share_out(plan, class_id, [each for each in left if _is_overdue(plan, each, class_id)][:MOST_CALLED])
        later = (view.patient_until(device) for device in view.devices.where("queued", class_id))
        view.queue_alarms[class_id] = min((at for at in later if at > plan.now), default=NEVER)
    changed = {
        row.device_id
        for row in (*before.values(), *view.kept_rooms)
        if before.get(row.id) != view.kept_rooms.get(row.id)
    }
    view.parking.wake(*changed)
    return bool(changed) or not all(room.group or _is_wanted(plan, room) for room in view.kept_rooms)


def _is_wanted(plan: Plan, kept: KeptRoom) -> bool:
    device = plan.after.devices.get(kept.device_id)
    return bool(plan.after.settings.patience and device and is_queued(device))


def _follow(plan: Plan, kept: KeptRoom) -> None:
    view = plan.after
    offer = view.offers.by_id.get(kept.gpu_class_id)
    rooms = [view.rooms().get(node) for node in kept.nodes]
    device = view.devices.get(kept.device_id)
    if view.settings.patience and device and device.is_placed:
        # It went elsewhere. The next in line gets the choice of these nodes, before small work fills them again.
        view.queue_alarms[kept.gpu_class_id] = ALWAYS
    elif not (_is_wanted(plan, kept) and offer and all(room and offer.name in room.free for room in rooms)):
        plan.drop(kept)
        view.parking.wake(kept.device_id)
    elif kept.nodes and (missing := emptying.missing(view, offer, kept.nodes)) < kept.missing:
        plan.put(kept, missing=missing, progress_at=plan.now)
    elif _is_stalled(plan, kept):
        view.queue_alarms[kept.gpu_class_id] = ALWAYS


def _limit(plan: Plan, kept: KeptRoom) -> timedelta:
    return plan.after.settings.patience * (1 << min(kept.moves, MOST_DOUBLINGS))


def _is_stalled(plan: Plan, kept: KeptRoom) -> bool:
    """A room without nodes is resting, which lasts as long as its next try."""
    return plan.now >= kept.progress_at + _limit(plan, kept)


def _oldest(plan: Plan, class_id: UUID) -> list[Device]:
    """One device of each request. No tenant's backlog keeps another's requests from being looked at."""
    view, found, by_tenant = plan.after, dict[Hashable, Device](), Counter[UUID]()
    overdue = (
        device for device in view.devices.where("queued", class_id) if view.patient_until(device) <= plan.now
    )
    for device in sorted(overdue, key=order.seniority):
        together = waiter_key(getattr(device, field) for field in STARTS_TOGETHER)
        if together not in found and by_tenant[device.tenant_id] < MOST_KEPT and len(found) < MOST_CALLED:
            found[together] = device
            by_tenant[device.tenant_id] += 1
    return list(found.values())


def _is_overdue(plan: Plan, left: Left, class_id: UUID) -> bool:
    device = plan.after.devices.rows[left.request.devices[0].id]
    is_for_room = left.needs and is_queued(device) and all(len(demand.counts) == 1 for demand in left.needs)
    return (
        bool(is_for_room) and device.gpu_class_id == class_id and plan.after.patient_until(device) <= plan.now
    )


def _share_out(plan: Plan, class_id: UUID, overdue: Sequence[Left]) -> None:
    """The oldest gets what it needs. The others get what is left of a tenth of the class's nodes."""
    view = plan.after
    had = {room.device_id: room for room in view.kept_rooms.where("of_class", class_id)}
    for old in had.values():
        plan.drop(old)
    if not overdue:
        return
    name = view.offers.by_id[class_id].name
    budget = int(
        SHARE_OF_NODES
        * sum(count for room, count in view.room_table().samples("tally_key") if name in room.tallies)
    )
    taken: set[str] = set()
    resting: set[UUID] = set()
    for left in (each for each in overdue if each.request.devices[0].tenant_id not in resting):
        if len(view.kept_rooms.ids("of_class", class_id)) >= MOST_KEPT or (taken and len(taken) >= budget):
            return
        room = _room_for(plan, left, had.get(left.request.devices[0].id), taken)
        if room and (not taken or len(taken) + len(room.nodes) <= budget):
            taken |= plan.put(room).nodes.keys()
            resting |= set() if room.nodes else {left.request.devices[0].tenant_id}
            _note(plan, left, had.get(room.device_id), room)


def _note(plan: Plan, left: Left, had: KeptRoom | None, room: KeptRoom) -> None:
    device, where = left.request.devices[0], f"On {', '.join(room.nodes)}."
    if had and had.nodes and not room.nodes:
        plan.note(
            device,
            "RoomGivenUp",
            "The nodes that were kept for it don't empty, so others may use them for a while.",
        )
    elif room.nodes and not (had and had.nodes):
        plan.note(device, "MakingRoom", "It has waited long, so room is made for it.", where)
    elif had and had.nodes.keys() != room.nodes.keys():
        plan.note(device, "RoomMoved", "Room is now made for it on other nodes.", where)


def _elsewhere(plan: Plan, left: Left, stalled: KeptRoom, taken: Collection[str]) -> emptying.Found | None:
    """Without the nodes that haven't emptied, unless that is sure to take longer than trying them again would."""
    view, (offer,) = plan.after, left.needs[0].counts
    stuck = (node for node, load in stalled.nodes.items() if emptying.missing(view, offer, {node: load}))
    found = emptying.soonest(view, left, {*taken, *stuck}, plan.now)
    return found if found and found.not_before <= plan.now + 2 * _limit(plan, stalled) else None


def _room_for(plan: Plan, left: Left, had: KeptRoom | None, taken: Collection[str]) -> KeptRoom | None:
    view, device, (offer,) = plan.after, left.request.devices[0], left.needs[0].counts
    if had and not _is_stalled(plan, had) and had.nodes.keys().isdisjoint(taken):
        return had
    has_stalled = bool(had and had.nodes and _is_stalled(plan, had))
    found = None
    if had and has_stalled:
        is_nearly_there = had.ready_at and plan.now < had.ready_at <= plan.now + _limit(plan, had)
        if had.moves >= STALLS_BEFORE_A_REST and not is_nearly_there:
            return replace(had, nodes={}, ready_at=None, progress_at=plan.now, moves=had.moves + 1)
        # What waits for a firm end isn't stuck. It only looks whether something sooner has come up.
        found = _elsewhere(plan, left, had, taken) if (had.ready_at or ALWAYS) < plan.now else None
    if (found := found or emptying.soonest(view, left, taken, plan.now)) is None:
        return None
    return KeptRoom(
        id=derived_id(view.settings.cluster_id, "kept room", device.id),
        device_id=device.id,
        gpu_class_id=device.gpu_class_id,
        nodes=found.nodes,
        ready_at=found.ready_at,
        missing=emptying.missing(view, offer, found.nodes),
        progress_at=plan.now,
        moves=had.moves + has_stalled if had else 0,
    )
