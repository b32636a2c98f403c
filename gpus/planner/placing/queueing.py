"""Leaving a request to wait: what it is told, and what has to happen before it is tried again."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from clusters.objects import names
from clusters.objects.facts import Pod
from gpus.domain.ledger_rows import Device
from gpus.domain.phases import Phase
from gpus.domain.reasons import FOR_CAPACITY, NOT_FOR_NODES, Reason, Wait
from gpus.planner.placing import fit, moved_pods
from gpus.planner.placing.fit import Demand
from gpus.planner.placing.requests import Request
from gpus.planner.state.earmarks import Purpose
from gpus.planner.state.parking import Parked
from gpus.planner.state.plan import Plan
from gpus.planner.state.rooms import Room, Rule
from gpus.planner.state.snapshot import Snapshot

MACHINE_COMING = "No node has room now. A new machine is on its way for it."
MAKING_ROOM = "It has waited long, so room is being kept for it as other work ends."
GAVE_BACK = "No node fits its workload, so it gave its GPUs back and waits for one that does."


class Shortage(NamedTuple):
    """No node would take a demand. What that says of other pods and of volumes holds until its request is woken."""

    demand: Demand
    # The node that came closest, and what stopped the demand there.
    node: str
    rule: Rule

    def is_changed_by(self, room: Room) -> bool:
        rule = fit.obstacle(self.demand, room)
        return (
            rule != self.rule if room.node.name == self.node else fit.PROGRESS[rule] > fit.PROGRESS[self.rule]
        )


class Vacancy(NamedTuple):
    """A team waits for more room than any one node has, and a shared hold's workload for that hold's node too."""

    demands: tuple[Demand, ...]
    nodes: frozenset[str]

    def is_changed_by(self, room: Room) -> bool:
        return room.node.name in self.nodes or any(not fit.obstacle(demand, room) for demand in self.demands)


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
        if is_news or plan.full or not device.exclusions:
            plan.put(device, exclusions=wait.exclusions)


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


def wake_for_changed_rooms(view: Snapshot) -> None:
    rooms, parking = view.rooms(), view.parking
    changed = [rooms[name] for name in parking.changed_rooms if name in rooms]
    parking.changed_rooms.clear()
    moved_pods.wake_their_watchers(view)
    parking.wake(*(earmark.claimant_id for room in changed for earmark in room.earmarks))
    needs = parking.keys("need") if changed else ()
    met = [need for need in needs if any(each.is_changed_by(room) for each in need for room in changed)]
    for need in met:
        parking.wake_where("need", need)


class Attendant:
    """Parks the requests that a plan leaves waiting. Use it once all placements are made."""

    def __init__(self, view: Snapshot) -> None:
        self.view = view
        self._shortages: dict[Demand, Shortage | None] = {}

    def park_blocked(self, request: Request, wait: Wait) -> None:
        if wait.reason != Reason.PREVIOUS_WORKLOAD_ENDING:
            by_namespace = wait.reason != Reason.OTHER_GATES and self._may_have_volumes(request)
            self._park(request, wait, None, by_namespace=by_namespace)

    def park(self, left: Left) -> None:
        request, wait, demands = left[:3]
        shortages, topics = list[Shortage | None](), list[Hashable]()
        for demand in demands:
            of_room = None if demand.neighbours.lacks_company else self._shortage(_alone(demand))
            if demand.avoided and not (of_room or demand.neighbours.lacks_company):
                # Time alone ends an avoidance.
                return
            shortages.append(of_room or self._shortage(demand))
            # Even while a class is full, other pods decide whether it is the one to wait for.
            if not of_room or self.view.offers.share_a_resource or left.is_joint:
                topics += moved_pods.topics_of(demand, request.workload)
        if demands:
            # A class that has room for it was refused by a quota, and a change to that wakes it.
            need: tuple[Shortage | Vacancy, ...] = tuple(dict.fromkeys(filter(None, shortages)))
            need += (self._vacancy(request, wait, demands),) if left.is_joint else ()
            self._park(request, wait, need, topics, by_namespace=self._may_have_volumes(request))

    def _vacancy(self, request: Request, wait: Wait, demands: Sequence[Demand]) -> Vacancy:
        shared = self.view.devices.where("shared_in", request.namespace)
        outside = () if wait.reason in NOT_FOR_NODES else map(_alone, demands)
        return Vacancy(tuple(dict.fromkeys(outside)), frozenset(hold.node for hold in shared))

    def _may_have_volumes(self, request: Request) -> bool:
        """A hold's VM may be written later, and a VMI can get a disk that its launcher doesn't have."""
        workloads = (member.workload for member in request.members)
        return any(not isinstance(each, Pod) or each.scheduling.claims or each.vmi_uid for each in workloads)

    def _park(
        self,
        request: Request,
        wait: Wait,
        need: Hashable,
        topics: Iterable[Hashable] = (),
        *,
        by_namespace: bool,
    ) -> None:
        view, attachment, first = self.view, request.attachment, request.devices[0]
        # What has or had a node, or a claim to one, is rare and has more to wait for.
        devices = [device for member in request.everyone for device in member.devices]
        claims = (earmark for each in request.claimants for earmark in view.earmarks.where("claimant", each))
        if any(device.node for device in devices) or any(e.purpose != Purpose.MAKING_ROOM for e in claims):
            return
        # Its gate is still to be opened.
        if isinstance(pod := request.workload, Pod) and names.GATE in pod.gates and not view.guards(pod):
            return
        ids: set[Hashable] = {device.id for device in devices}
        for member in request.everyone:
            if member.attachment and member.workload:
                ids |= {member.attachment.id, member.attachment.uid, member.workload.uid}
        ids |= {request.team.group} if request.team and request.team.group else set()
        namespace = attachment.namespace if attachment else first.for_vm.partition("/")[0]
        uid, *fellows = (member.attachment.uid if member.attachment else "" for member in request.everyone)
        watched = namespace if by_namespace else ""
        view.parking.park(
            Parked(
                tuple(ids),
                uid,
                wait,
                namespace=watched,
                need=need,
                workload=request.workload,
                home=namespace if attachment else "",
                fellows=tuple(fellows),
            ),
            topics,
        )

    def _shortage(self, demand: Demand) -> Shortage | None:
        if demand not in self._shortages:
            rooms = self.view.rooms().values()
            obstacles = ((fit.obstacle(demand, room), room) for room in rooms)
            # Of those that come as close, the emptiest fills last.
            rule, room = max(
                obstacles,
                key=lambda pair: (fit.PROGRESS[pair[0]], sum(pair[1].seen_by(demand.spot).free.values())),
                default=(Rule.NOT_SERVING, None),
            )
            # What is said of every node with room stays true when one of them fills.
            is_of_the_node = fit.PROGRESS[rule] < fit.PROGRESS[Rule.NO_VOLUME]
            node = room.node.name if room and is_of_the_node else ""
            self._shortages[demand] = Shortage(demand, node, rule) if rule else None
        return self._shortages[demand]


def _alone(demand: Demand) -> Demand:
    """Without other pods and volumes, so that a long queue has few needs."""
    return Demand(
        demand.counts,
        demand.requests,
        demand.cpu,
        demand.memory,
        demand.wish,
        ends_at=demand.ends_at,
        spot=demand.spot,
        device_asks=demand.device_asks,
    )
