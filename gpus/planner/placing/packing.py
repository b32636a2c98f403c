"""Which of the nodes that could take a demand should."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

from clusters import matching
from gpus.planner.placing.fit import Demand
from gpus.planner.state.rooms import Room, SpotTally
from gpus.planner.state.table import Table

# Pods vary, so a GPU is still of use with a part of the CPU and memory that the average one gets.
# Asking for all of the average would break up whole nodes to spare GPUs that a lighter pod could take.
LEANEST_SHARE = 0.5


class RequestTotals(NamedTuple):
    """What the cluster's GPU pods ask for in all. Their average is our guess at the next ones."""

    gpus: int = 0
    cpu: int = 0
    memory: int = 0

    @classmethod
    def of(cls, parts: Iterable[tuple[int, int, int]]) -> "RequestTotals":
        return cls(*map(sum, zip(*parts, strict=True)))

    def plus(self, demand: Demand) -> "RequestTotals":
        return RequestTotals(
            self.gpus + sum(demand.counts.values()), self.cpu + demand.cpu, self.memory + demand.memory
        )

    def stranded(self, free: int, cpu: int, memory: int) -> int:
        """How many of the free GPUs would lack the CPU or memory to be used."""
        fed = free
        for left, total in ((cpu, self.cpu), (memory, self.memory)):
            if total:
                fed = min(fed, int(max(0, left) * self.gpus / (LEANEST_SHARE * total)))
        return free - fed


def best_first(demand: Demand, rooms: Table[Room], totals: RequestTotals) -> Iterator[Room]:
    """The nodes that may have room.

    First come those without a PreferNoSchedule taint, then those where it strands the fewest GPUs, then those
    that it prefers, then the fullest. Spot work goes to lent GPUs last, since the hoster shares what they earn,
    and first to the nodes that other work is packed onto last.
    """
    if demand.ends_at and not demand.spot:
        # Units that wait for a later earmark are of no use to anyone else.
        yield from sorted(rooms.where("earmarked_later"), key=attrgetter("node.name"))
    offer, count = next(iter(demand.counts.items()))
    tolerations = demand.wish.tolerations if demand.wish else offer.tolerations

    def cost(room: Room) -> tuple[tuple[int, int], tuple[int, ...]]:
        """The harm to the hoster, and what would be left."""
        seen = room.seen_by(demand.spot)
        before = (seen.free[offer.name], seen.cpu, seen.memory)
        after = (before[0] - count, seen.cpu - demand.cpu, seen.memory - demand.memory)
        soft_taints = matching.soft_taints(tolerations, room.node.taints) if room.node.taints else 0
        if demand.spot:
            unheld = room.units[offer.resource] - room.spot.get(offer.name, SpotTally()).running
            return (soft_taints, count > unheld), (-room.free[offer.name], *after)
        return (soft_taints, totals.stranded(*after) - totals.stranded(*before)), after

    def fullest_first(samples: Iterable[Room]) -> Iterator[Room]:
        for _, equals in groupby(samples, cost):
            alike = [room for sample in equals for room in rooms.where("free_key", sample.free_key)]
            yield from sorted(alike, key=attrgetter("node.name"))

    samples = [
        room
        for room, _ in rooms.samples("free_key")
        if room.seen_by(demand.spot).free.get(offer.name, 0) >= count
    ]
    samples.sort(key=cost)
    if demand.preferences is None:
        yield from fullest_first(samples)
        return
    for _, as_harmless in groupby(samples, lambda room: cost(room)[0]):
        candidates = list(fullest_first(as_harmless))
        scores = demand.preferences.scores([room.node for room in candidates])
        yield from (
            room for _, room in sorted(zip(scores, candidates, strict=True), key=lambda pair: -pair[0])
        )
