"""What is taken and what is left on one node."""

from collections.abc import Hashable
from enum import StrEnum
from typing import NamedTuple

from msgspec import Struct

from clusters.objects.facts import Node, Pod
from clusters.objects.quantities import CPU, MEMORY, PODS, Amounts
from gpus.domain.dra_source import is_from_dra
from gpus.domain.ledger_rows import NodeState
from gpus.domain.node_health import lacking_gpus, not_written_off
from gpus.domain.timelines import Load
from gpus.planner.state.earmarks import Departure, Earmark
from gpus.planner.state.surveys import SurveyedTable


class Rule(StrEnum):
    """What can rule a node out, in the order in which it is checked."""

    NOT_SERVING = "doesn't serve the class"
    NO_HEALTHY_GPUS = "advertises no healthy GPU"
    TOO_SMALL = "too small even when empty"
    SELECTOR = "doesn't match the workload's selector or affinity"
    DEVICE_SELECTOR = "has no devices that the claims select, or others that they would get too"
    NOT_READY = "not Ready"
    CORDONED = "cordoned"
    BEING_REPUBLISHED = "has a DRA pool that is published only in part"
    TAINTED = "has a taint that isn't tolerated"
    NOT_SCHEDULABLE = "not schedulable for KubeVirt"
    QUARANTINED = "quarantined"
    VOLUMES = "can't reach the volumes"
    OTHER_FABRIC = "is on another fabric"
    HAS_SIBLING = "has another of the reservation's holds"
    NO_COMPANY = "no pod that its affinity selects is on any node"
    AVOIDED = "failed to start a pod lately"
    NO_FREE_GPUS = "too few free GPUs"
    RESOURCES = "too little CPU, memory or other resource"
    HOST_PORTS = "a host port is taken"
    NO_VOLUME = "has no volume for an unbound claim"
    VOLUME_LIMIT = "can attach no more volumes"
    VOLUME_IN_USE = "another pod has a volume to itself"
    SPREAD = "breaks a topology spread"
    POD_AFFINITY = "breaks pod affinity or anti-affinity"
    REPELLED = "another pod's anti-affinity keeps it off"


class Tally(NamedTuple):
    allocatable: int
    in_use: int
    held_idle: int
    used_by_others: int
    free: int
    unavailable: int


class SpotTally(NamedTuple):
    """A `Tally` counts these GPUs as if no spot work were there."""

    running: int = 0
    # Those of them that are in lent holds.
    lent: int = 0


class Service(NamedTuple):
    """What gpuplane itself has noted of a node."""

    is_draining: bool
    is_quarantined: bool
    # By resource: what it has or had, and doesn't offer.
    lacking: Amounts
    # The resources of which a hoster hasn't accepted all that is lacking.
    awaited: frozenset[str] = frozenset()
    # While it lacks some, the classes that it was last reported with.
    reported: frozenset[str] = frozenset()

    @classmethod
    def of(cls, node: Node, state: NodeState | None) -> "Service":
        if state is None:
            return cls(False, False, {})
        lacking = lacking_gpus(node, state.expected_gpus)
        awaited = frozenset(not_written_off(lacking, state.written_off))
        for name in lacking.keys() - awaited:
            # Accepted cards that have left its capacity too are no longer its cards.
            lacking[name] = node.unallocatable.get(name, 0)
        shown = {name: count for name, count in lacking.items() if count}
        reported = frozenset(state.gpus if any(map(is_from_dra, shown)) else ())
        return cls(bool(state.draining_since), bool(state.quarantine), shown, awaited, reported)


class Room(Struct, frozen=True, kw_only=True, gc=False):
    """As other work sees the node: spot work takes nothing of it. `seen_by` gives what spot work sees."""

    node: Node
    service: Service
    # Bound or pinned here, terminating ones included.
    pods: tuple[Pod, ...]
    # The UIDs of the pods that would be reclaimed, and so are in nobody's way.
    yielding: frozenset[str]
    # Those of the pods that have GPUs and no device.
    uncovered: tuple[Pod, ...]
    with_anti_affinity: tuple[Pod, ...]
    # Allocatable less the pods' requests: what the scheduler sees.
    spare: Amounts
    # The same, less what idle holds set aside.
    cpu: int
    memory: int
    # By resource: allocatable less placed devices and uncovered pods. Negative when the node is short.
    units: Amounts
    earmarks: tuple[Earmark, ...]
    departures: tuple[Departure, ...]
    # By class: why it is ineligible, what anyone could have (so less what is earmarked), and the totals.
    excluded: dict[str, Rule]
    free: dict[str, int]
    tallies: dict[str, Tally]
    # These are no part of a tally. A node that has lost a whole resource has them, and no tally.
    unhealthy: dict[str, int]
    report: dict[str, dict[str, int]]
    # The node can't supply all the devices that are placed on it.
    is_short: bool
    # The GPUs, CPU and memory that its GPU pods ask for.
    gpu_pod_requests: tuple[int, int, int]
    spot: dict[str, SpotTally] = {}
    # With every pod counted, and what is lent or earmarked as free. None if that makes no difference.
    for_spot: "Room | None" = None

    def seen_by(self, spot: bool) -> "Room":
        return (self.for_spot or self) if spot else self

    @property
    def staying(self) -> tuple[Pod, ...]:
        return tuple(pod for pod in self.pods if pod.uid not in self.yielding) if self.yielding else self.pods

    def left(self, resource: str) -> Load:
        return Load(self.units[resource], self.cpu, self.memory)

    @property
    def earmarked(self) -> dict[str, int]:
        """By class, the GPUs that would be free but for earmarks."""
        return {name: count for name in self.free if (count := self.tallies[name].unavailable)}

    @property
    def tally_key(self) -> Hashable:
        """The same for rooms that count alike in every class's totals."""
        size = self.node.allocatable
        return (
            *self.tallies.items(),
            *self.excluded.items(),
            tuple(self.unhealthy.items()),
            tuple(self.spot.items()),
            size.get(CPU),
            size.get(MEMORY),
        )

    @property
    def free_key(self) -> Hashable:
        """The same for rooms that have the same to give. Empty if no GPU is free, even for spot."""
        to_spot = self.for_spot and self.for_spot.free_key
        if not (to_spot or any(self.free.values())):
            return ()
        taints = (tuple(taint.values()) for taint in self.node.taints)
        beside_spot = (to_spot, *self.units.items(), *self.spot.items()) if self.for_spot else ()
        return *self.free.items(), self.cpu, self.memory, self.spare[PODS] > 0, beside_spot, *taints


def new_room_table() -> SurveyedTable[Room]:
    """A fleet has thousands of nodes in a few dozen states, so a pass goes through the states."""
    return SurveyedTable(
        tally_key=lambda room: room.tally_key,
        free_key=lambda room: room.free_key,
        uncovered=lambda room: bool(room.uncovered),
        with_anti_affinity=lambda room: bool(room.with_anti_affinity),
        short=lambda room: room.is_short,
        earmarked_later=lambda room: any(earmark.begins_at for earmark in room.earmarks),
    )
