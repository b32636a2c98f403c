"""Which nodes would have room for a request soonest, if nothing new were placed on them."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from clusters.objects.facts import Pod
from gpus.domain import firm_ends
from gpus.domain.ledger_rows import Device
from gpus.domain.offers import Offer
from gpus.domain.timelines import NOTHING, Load
from gpus.planner.placing import fit, neighbours
from gpus.planner.placing.fit import Demand
from gpus.planner.placing.queueing import Left
from gpus.planner.state.rooms import Room
from gpus.planner.state.snapshot import Snapshot

# Work that has only just started is not about to end.
SHORTEST_RUN = timedelta(minutes=10)


class Found(NamedTuple):
    # By node: the GPUs, CPU and memory to keep.
    nodes: dict[str, list[int]]
    # When they are free, if all that is in the way has a firm end.
    ready_at: datetime | None
    # The last firm end that is in the way.
    not_before: datetime


class Outlook(NamedTuple):
    """When a node is expected to have some number of GPUs free."""

    # One workload's end frees all of them. The oldest waiter gets those whether or not they are kept for it.
    needs_no_keeping: bool
    at: datetime
    missing: int
    is_firm: bool
    not_before: datetime


def missing(view: Snapshot, offer: Offer, nodes: Mapping[str, Sequence[int]]) -> int:
    """The GPUs that are still taken. A node that lacks only CPU or memory counts as one."""
    rooms, total = view.rooms(), 0
    for name, load in nodes.items():
        left, need = rooms[name].left(offer.resource), Load(*load)
        total += max(need.units - left.units, 0 if left.covers(need) else 1)
    return total


def soonest(view: Snapshot, left: Left, shunned: Collection[str], now: datetime) -> Found | None:
    (offer,), team = left.needs[0].counts, left.request.team
    if any(demand.counts.keys() != {offer} for demand in left.needs):
        return None
    on_one_fabric = bool(team and team.needs_one_fabric)
    beside = (
        {offer.fabric_of(view.nodes[name]) for name in team.beside if name in view.nodes} if team else set()
    )
    parts: dict[str, list[_Node]] = defaultdict(list)
    for name, room in view.rooms().items():
        fabric = offer.fabric_of(room.node) if on_one_fabric else ""
        is_allowed = not on_one_fabric or (fabric and (not beside or fabric in beside))
        if is_allowed and offer.name in room.free and name not in shunned:
            parts[fabric].append(_Node(view, room, offer, now, is_for_a_team=len(left.needs) > 1))
    choices = (_fill(nodes, left.needs, _keep_apart(left)) for nodes in parts.values())
    best = min(filter(None, choices), key=lambda chosen: max(o for _, o in chosen.values()), default=None)
    if best is None:
        return None
    outlooks = [outlook for _, outlook in best.values()]
    ready_at = max(each.at for each in outlooks) if all(each.is_firm for each in outlooks) else None
    nodes = {name: list(load) for name, (load, _) in sorted(best.items())}
    return Found(nodes, ready_at if ready_at != now else None, max(each.not_before for each in outlooks))


def _keep_apart(left: Left) -> bool:
    first = left.request.members[0]
    wish = first.workload.scheduling if isinstance(first.workload, Pod) else None
    return bool(first.devices[0].reservation_id or (wish and (wish.anti_affinity or wish.host_ports)))


def _fill(
    nodes: list["_Node"], needs: Sequence[Demand], apart: bool
) -> dict[str, tuple[Load, Outlook]] | None:
    chosen: dict[str, tuple[Load, Outlook]] = {}
    for demand, wanted in Counter(map(_of_the_node, needs)).items():
        load = Load(sum(demand.counts.values()), demand.cpu, demand.memory)
        slots = (
            (outlook, node.name, node)
            for node in nodes
            for outlook in node.slots(
                chosen.get(node.name, (NOTHING,))[0].units, load.units, 1 if apart else wanted
            )
            if not (apart and node.name in chosen)
        )
        for outlook, name, node in sorted(slots, key=lambda slot: slot[:2]):
            total = chosen.get(name, (NOTHING,))[0].plus(load)
            if wanted and node.would_take(demand, total):
                chosen[name], wanted = (total, outlook), wanted - 1
        if wanted:
            return None
    return chosen


def _of_the_node(demand: Demand) -> Demand:
    """Other pods will have changed by then, and its own end will be later."""
    return replace(
        demand, neighbours=neighbours.NONE, avoided=frozenset(), mounts=None, balance=None, ends_at=None
    )


class _Node:
    def __init__(
        self, view: Snapshot, room: Room, offer: Offer, now: datetime, *, is_for_a_team: bool
    ) -> None:
        self.view, self.room, self.offer, self.now, self.name = view, room, offer, now, room.node.name
        self._is_for_a_team = is_for_a_team
        self._ends = sorted(self._expected_ends(), key=lambda each: each[0])

    def slots(self, taken: int, count: int, most: int) -> Iterator[Outlook]:
        """For one more member, for two, and so on."""
        free = self.room.units[self.offer.resource]
        for number in range(1, most + 1):
            short = left = max(0, taken + number * count - free)
            firm, guessed = list[datetime](), list[datetime]()
            for end, is_sure, device in self._ends:
                if left > 0 and self.view.offer(device).resource == self.offer.resource:
                    left -= device.count
                    (firm if is_sure else guessed).append(end)
            if left > 0:
                return
            not_before = max(firm, default=self.now)
            # Run times have a long tail, so the last of many ends far later than any one is expected to.
            at = max(not_before, self.now + len(guessed) * (max(guessed, default=self.now) - self.now))
            is_freed_at_once = short >= count and len(firm) + len(guessed) == 1
            yield Outlook(is_freed_at_once and not self._is_for_a_team, at, short, not guessed, not_before)

    def would_take(self, demand: Demand, total: Load) -> bool:
        whole = replace(demand, counts={self.offer: total.units}, cpu=total.cpu, memory=total.memory)
        return fit.obstacle(whole, self._emptied) is None

    @cached_property
    def _emptied(self) -> Room:
        leaving = [device for _, _, device in self._ends]
        leaving += [occupant for hold in leaving for occupant in self.view.occupants(hold)]
        return self.view.room_without(self.name, leaving, with_their_pods=True)

    def _expected_ends(self) -> Iterator[tuple[datetime, bool, Device]]:
        """Work without a firm end is taken to run for as long again. A hold without one is never counted on."""
        for device in self.view.devices.where("node", self.name):
            end = firm_ends.of_device(device, self.view.settings.clearing)
            if device.is_placed and not (device.within_id or device.spot) and (end or not device.is_held):
                is_firm = end is not None and end > self.now
                guess = self.now + SHORTEST_RUN + (self.now - (device.placed_at or self.now))
                yield (end if end and is_firm else guess), is_firm, device
