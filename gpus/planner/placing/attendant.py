"""Parking a request with what has to happen before it is tried again, and waking it when rooms change."""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple

from clusters.objects import names
from clusters.objects.facts import Pod
from gpus.domain.reasons import NOT_FOR_NODES, Reason, Wait
from gpus.planner.placing import fit, moved_pods, order
from gpus.planner.placing.fit import Demand
from gpus.planner.placing.queueing import Left
from gpus.planner.placing.requests import Request
from gpus.planner.state.earmarks import Purpose
from gpus.planner.state.parking import Parked, Parking
from gpus.planner.state.rooms import Room, Rule
from gpus.planner.state.snapshot import Snapshot

# More are woken than there is room for, since other pods or volumes may keep some of them out.
BEYOND_THE_ROOM = 50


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


def wake_for_changed_rooms(view: Snapshot) -> None:
    rooms, parking = view.rooms(), view.parking
    changed = [rooms[name] for name in parking.changed_rooms if name in rooms]
    parking.changed_rooms.clear()
    moved_pods.wake_their_watchers(view)
    parking.wake(*(earmark.claimant_id for room in changed for earmark in room.earmarks))
    needs = parking.keys("need") if changed else ()
    met = [need for need in needs if any(each.is_changed_by(room) for each in need for room in changed)]
    _wake_those_with(parking, met, changed)


def _wake_those_with(parking: Parking, needs: list[Hashable], changed: list[Room]) -> None:
    """Of a long queue, first only its head. The rest follow if the rooms still differ once that has been served."""
    seen = (room.seen_by(spot) for room in changed for spot in (False, True))
    head = BEYOND_THE_ROOM + sum(sum(room.free.values()) for room in seen) if needs else 0
    long = {need for need in needs if parking.count_where("need", need) > head}
    parking.half_woken = long - parking.half_woken
    for need in needs:
        if need in parking.half_woken:
            parking.wake_first(head, "need", need)
            parking.changed_rooms.update(room.node.name for room in changed)
        else:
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
                place=order.place_in_line(request),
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
