"""Which of the nodes that could take a demand should."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from gpus.planner.fit import Demand
from gpus.planner.rooms import Room

# Pods vary, so a GPU is still of use with a part of the CPU and memory that the average one gets.
# Asking for all of the average would break up whole nodes to spare GPUs that a lighter pod could take.
LEANEST_SHARE = 0.5


class Appetite(NamedTuple):
    """What the cluster's GPU pods ask for in all. Their average is our guess at the next ones."""

    gpus: int = 0
    cpu: int = 0
    memory: int = 0

    @classmethod
    def of(cls, rooms: Collection[Room]) -> "Appetite":
        return cls(*map(sum, zip(*(room.appetite for room in rooms), strict=True)))

    def plus(self, demand: Demand) -> "Appetite":
        return Appetite(
            self.gpus + sum(demand.counts.values()), self.cpu + demand.cpu, self.memory + demand.memory
        )

    def stranded(self, free: int, cpu: int, memory: int) -> int:
        """How many of the free GPUs would lack the CPU or memory to be used."""
        fed = free
        for left, total in ((cpu, self.cpu), (memory, self.memory)):
            if total:
                fed = min(fed, int(max(0, left) * self.gpus / (LEANEST_SHARE * total)))
        return free - fed


def best_first(demand: Demand, rooms: Collection[Room], appetite: Appetite) -> Iterator[Room]:
    """The nodes with room: first those where it strands the fewest GPUs, then the fullest."""
    offer, count = next(iter(demand.counts.items()))
    name, cpu, memory = offer.name, demand.cpu, demand.memory
    # A fleet has thousands of nodes in a few dozen states, so each state is scored once.
    alike: dict[tuple[int, int, int], list[Room]] = defaultdict(list)
    for room in rooms:
        if room.free.get(name, 0) >= count:
            alike[room.free[name], room.cpu, room.memory].append(room)

    def cost(state: tuple[int, int, int]) -> tuple[int, ...]:
        after = (state[0] - count, state[1] - cpu, state[2] - memory)
        return appetite.stranded(*after) - appetite.stranded(*state), *after

    for state in sorted(alike, key=cost):
        yield from sorted(alike[state], key=lambda room: room.node.name)
