"""Which fabrics a team is tried on, and in what order. None stands for any."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from functools import cached_property

from gpus.planner.placing import requests, seating
from gpus.planner.placing.fit import Demand
from gpus.planner.placing.requests import Request, Team
from gpus.planner.state.rooms import Room
from gpus.planner.state.snapshot import Snapshot

# No label can have this value.
_NOWHERE = "no fabric"


def on(demand: Demand, label: str, fabric: str | None) -> Demand:
    return demand if fabric is None else replace(demand, fabric=(label, fabric))


class Fabrics:
    """The first member's class says what a fabric is."""

    def __init__(self, view: Snapshot, team: Team, members: Sequence[Request], now: datetime) -> None:
        self.view, self.team, self.members, self.now = view, team, members, now
        self.offer = view.offer(members[0].devices[0])
        self.label = self.offer.fabric_label
        self.matter = team.needs_one_fabric or bool(self.label and (len(members) > 1 or team.beside))
        self._one_per_node = members[0].devices[0].reservation_id is not None

    def for_inside(self) -> Iterator[tuple[str | None, bool]]:
        """With whether some members may then go outside. A hold on another fabric beats paying twice."""
        if self.team.needs_one_fabric:
            fabrics = self._beside or dict.fromkeys([*self._of_holds, *self._with_room_for(self.members)])
            yield from ((fabric, True) for fabric in fabrics)
            if not fabrics:
                # Nothing will be placed, but the holds and the quota have their say.
                yield _NOWHERE, True
            return
        preferred = dict.fromkeys([*self._beside, *self._of_holds]) if self.matter and self._of_holds else {}
        yield from ((fabric, False) for fabric in preferred)
        yield None, True

    def for_outside(self, outside: Sequence[Request], inside_on: str | None) -> Iterator[str | None]:
        if inside_on is not None:
            yield from [inside_on] * self._has_units_for(outside, self._rooms.get(inside_on, ()))
            return
        if self.matter:
            near = (*self._beside, *self._of_holds)
            yield from sorted(self._with_room_for(outside), key=lambda fabric: fabric not in near)
        if len(outside) == 1 or self._has_units_for(
            outside, (r for rooms in self._rooms.values() for r in rooms)
        ):
            yield None

    def could_ever_fit(self) -> bool:
        """By the number of GPUs alone."""
        parts = [rooms for fabric, rooms in self._rooms.items() if fabric or not self.team.needs_one_fabric]
        if not self.team.needs_one_fabric:
            parts = [[room for rooms in parts for room in rooms]]
        # A node's device plugin reports none while it restarts.
        sizes = (
            [
                r.node.allocatable[self.offer.resource] + r.service.lacking.get(self.offer.resource, 0)
                for r in part
            ]
            for part in parts
        )
        return any(self._hold(self.members, each) for each in sizes)

    @cached_property
    def _rooms(self) -> dict[str, list[Room]]:
        by_fabric = defaultdict(list)
        for room in self.view.rooms().values():
            if self.offer.name in room.tallies:
                by_fabric[self.offer.fabric_of(room.node)].append(room)
        return dict(by_fabric)

    @cached_property
    def _beside(self) -> list[str]:
        return self._commonest(dict.fromkeys(self.team.beside, 1).items())[:1]

    @cached_property
    def _of_holds(self) -> list[str]:
        """The one with the most room inside first."""
        first = self.members[0]
        namespace = first.namespace
        shared = seating.holds_for(self.view, first.devices[0], namespace, self.now)
        return self._commonest(
            (hold.node, seating.left_inside(self.view, hold)) for hold in shared if hold.is_placed
        )

    def _commonest(self, weights: Iterable[tuple[str, int]]) -> list[str]:
        totals = Counter[str]()
        for name, weight in weights:
            if (node := self.view.nodes.get(name)) and (fabric := self.offer.fabric_of(node)):
                totals[fabric] += weight
        return sorted(+totals, key=lambda fabric: (-totals[fabric], fabric))

    def _with_room_for(self, members: Sequence[Request]) -> list[str]:
        """The one with the least to spare first, so that large ones stay whole for large groups."""
        found = (
            fabric for fabric, rooms in self._rooms.items() if fabric and self._has_units_for(members, rooms)
        )
        return sorted(found, key=lambda fabric: (sum(self._units(self._rooms[fabric])), fabric))

    def _has_units_for(self, members: Sequence[Request], rooms: Iterable[Room]) -> bool:
        """A quick no, before a trial. A member that has a node already may need no more."""
        return self._hold(
            [each for each in members if not any(d.node for d in each.devices)], self._units(rooms)
        )

    def _units(self, rooms: Iterable[Room]) -> list[int]:
        seen = (room.seen_by(self.members[0].is_spot) for room in rooms if self.offer.name in room.free)
        return [max(0, room.units[self.offer.resource]) for room in seen]

    def _hold(self, members: Sequence[Request], sizes: Sequence[int]) -> bool:
        """False only if nodes with so many GPUs certainly can't take the members."""
        counts = [count for each in members if (count := requests.counts_of(self.view, each).get(self.offer))]
        most = 1 if self._one_per_node else len(counts)
        return sum(counts) <= sum(sizes) and all(
            sum(min(most, size // least) for size in sizes) >= sum(count >= least for count in counts)
            for least in set(counts)
        )
