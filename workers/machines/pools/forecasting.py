"""Which machines are worth buying: the planner is asked what would fit on nodes that don't exist yet."""

from bisect import bisect_left
from collections import Counter
from datetime import datetime
from typing import Any
from uuid import UUID

from clusters.objects import names
from clusters.objects.facts import Node
from clusters.objects.facts.devices import DeviceStock
from clusters.objects.quantities import CPU, MEMORY, PODS
from gpus import planner
from gpus.allocation import quotas
from gpus.domain.offers import Offer
from gpus.planner.state.snapshot import Snapshot
from workers.models.blueprints import Blueprint
from workers.providers import options
from workers.terms import MACHINE_LABEL

HOSTNAME = "kubernetes.io/hostname"
# Until a machine of the pool has been seen: the share that the system and DaemonSets leave to workloads.
USABLE = 0.9


def imagine(name: str, blueprint: Blueprint, offer: Offer, seen: dict[str, Any] | None) -> Node:
    """Naming a class is the hoster's word that the pool serves it. A sample of a real Node outranks that."""
    size = blueprint.size
    labels = offer.node_selector | {"kubernetes.io/os": "linux", "kubernetes.io/arch": size.architecture}
    if offer.is_for_vms:
        labels[names.SCHEDULABLE_LABEL] = "true"
    disk_gib = size.disk_gib or options.root_volume_gib(blueprint.options)
    allocatable = {
        CPU: int(size.cpus * 1000 * USABLE),
        MEMORY: int(size.memory_mib * 2**20 * USABLE),
        "ephemeral-storage": int(disk_gib * 2**30 * USABLE**2),
        PODS: 100,
    }
    if seen and seen["digest"] == blueprint.node_digest:
        labels, allocatable = labels | seen["labels"], seen["allocatable"]
    allocatable = {offer.resource: size.gpus} | allocatable
    stocks = {}
    if offer.dra:
        devices = {str(number): offer.dra.selection for number in range(allocatable[offer.resource])}
        stocks[offer.resource] = DeviceStock(gpu_class=offer.name, devices=devices)
    # The slash keeps it from being mistaken for a real Node, the machine's own included.
    name = f"imagined/{name}"
    return Node(
        uid=name,
        name=name,
        labels=labels | blueprint.labels | {HOSTNAME: name, MACHINE_LABEL: name},
        taints=tuple({"value": ""} | taint for taint in blueprint.taints),
        allocatable=allocatable,
        stocks=stocks,
        ready=True,
    )


class Forecast:
    """The nodes that are on their way, and the waiting devices that they will take."""

    def __init__(self, snapshot: Snapshot, coming: list[Node], now: datetime) -> None:
        self.snapshot, self.now = snapshot, now
        snapshot.headroom = quotas.headroom_for(snapshot.devices.where("unplaced"), snapshot.offers.by_id)
        self.coming: list[Node] = []
        self.served: set[UUID] = set()
        self.expect(coming)

    def expect(self, nodes: list[Node]) -> None:
        if nodes:
            self.coming += nodes
            self.served = set(planner.forecast(self.snapshot, self.coming, self.now))

    def largest_team(self, offer: Offer) -> int:
        """The most devices of the class that wait to start together."""
        waiting = (
            d for d in self.snapshot.devices.where("unplaced") if d.gpu_class_id == offer.id and not d.spot
        )
        return max(Counter(filter(None, (d.group or d.reservation_id for d in waiting))).values(), default=0)

    def needed(self, offer: Offer, candidates: list[Node]) -> int:
        """The fewest of these alike nodes that serve as many of the class's devices as all of them would."""
        waiting = {d.id for d in self.snapshot.wanting_a_node() if d.gpu_class_id == offer.id}
        candidates = candidates[: len(waiting - self.served)]

        def served_with(count: int) -> int:
            supposed = self.coming + candidates[:count]
            return len(
                waiting
                & (planner.forecast(self.snapshot, supposed, self.now).keys() if count else self.served)
            )

        most = served_with(len(candidates))
        return bisect_left(range(len(candidates)), most, key=served_with) if most > served_with(0) else 0
