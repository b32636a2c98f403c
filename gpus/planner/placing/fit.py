"""Whether a node can take some devices and their workload, as the scheduler would judge it."""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

import msgspec

from clusters import matching
from clusters.objects.facts import Node, Pod, Scheduling
from clusters.objects.facts.devices import DeviceAsk
from clusters.objects.quantities import CPU, MEMORY, Amounts
from gpus.domain.dra.demand import suit
from gpus.domain.offers import Offer, allows
from gpus.domain.timelines import NOTHING, Load
from gpus.domain.wording import gpus
from gpus.planner.placing import neighbours
from gpus.planner.placing.binding import Binding
from gpus.planner.placing.mounts import Mounts
from gpus.planner.placing.neighbours import Neighbours
from gpus.planner.placing.preferences import Preferences
from gpus.planner.placing.spread import Balance
from gpus.planner.placing.volumes import Reach, reaches
from gpus.planner.state import earmarks
from gpus.planner.state.rooms import Room, Rule

# How far a demand gets on a node. None, for no obstacle, is furthest.
PROGRESS: dict[Rule | None, int] = {rule: position for position, rule in enumerate([*Rule, None])}


@dataclass(frozen=True)
class Demand:
    """What a request needs of a node. Equal demands fare alike, so all that decides the fit is compared."""

    counts: dict[Offer, int]
    # What the pod asks of the scheduler, its slot included. Empty while there is no pod.
    requests: Amounts = field(default_factory=dict)
    # What the pod takes, or what the devices set aside until there is one.
    cpu: int = 0
    memory: int = 0
    wish: Scheduling | None = None
    volumes: Reach = field(default_factory=list)
    neighbours: Neighbours = neighbours.NONE
    avoided: frozenset[str] = frozenset()
    # An end that gpuplane or Kubernetes enforces. Such work may use units that are earmarked from later on.
    ends_at: datetime | None = None
    # The label and the value of the fabric that it must be on, and the nodes that its siblings have.
    fabric: tuple[str, str] | None = None
    apart: frozenset[str] = frozenset()
    binding: Binding | None = None
    mounts: Mounts | None = None
    balance: Balance | None = None
    spot: bool = False
    # Without their claims' names.
    device_asks: tuple[DeviceAsk, ...] = ()
    preferences: Preferences | None = field(default=None, compare=False)

    @classmethod
    def of_hold(cls, offer: Offer, count: int) -> "Demand":
        return cls({offer: count}, {}, *offer.set_aside(count)[1:])

    def __hash__(self) -> int:
        as_json = msgspec.json.encode(
            (self.requests, self.wish, self.volumes, self.device_asks), order="sorted"
        )
        others = self.neighbours, self.avoided, self.ends_at, self.binding, self.mounts, self.balance
        return hash((frozenset(self.counts.items()), as_json, others, self.fabric))

    def __str__(self) -> str:
        return " and ".join(
            gpus(count, "spot " * self.spot + offer.name) for offer, count in self.counts.items()
        )


def obstacle(
    demand: Demand, room: Room, *, staying: bool = False, claimants: Collection[UUID] = ()
) -> Rule | None:
    """The first rule that keeps the demand off the node, if one does.

    `staying` devices have their units there already. `claimants` may use what is earmarked for them.
    """
    room = room.seen_by(demand.spot)
    node, wish = room.node, demand.wish
    for offer, count in demand.counts.items():
        if offer.name not in room.tallies:
            return Rule.NOT_SERVING
        if node.allocatable[offer.resource] < count:
            return Rule.TOO_SMALL if node.allocatable[offer.resource] else Rule.NO_HEALTHY_GPUS
    if node.allocatable.get(CPU, 0) < demand.cpu or node.allocatable.get(MEMORY, 0) < demand.memory:
        return Rule.TOO_SMALL
    is_short = any(_lacks(room.spare.get(name, 0), amount) for name, amount in demand.requests.items())
    if is_short and never_has(node, demand.requests):
        return Rule.TOO_SMALL
    if wish and not allows(wish, node):
        return Rule.SELECTOR
    if demand.device_asks and not suit(demand.device_asks, node):
        return Rule.DEVICE_SELECTOR
    for offer in demand.counts:
        rule = room.excluded.get(offer.name)
        # A hold may stay behind a taint that its own workload tolerates.
        if rule and not (staying and rule is Rule.TAINTED):
            return rule
    if wish and not matching.tolerates(wish.tolerations, node.taints):
        return Rule.TAINTED
    if not reaches(node, demand.volumes):
        return Rule.VOLUMES
    if demand.fabric and demand.fabric not in node.labels.items():
        return Rule.OTHER_FABRIC
    if node.name in demand.apart:
        return Rule.HAS_SIBLING
    # This comes before the GPUs, so that the reason stays the same while others take and free them.
    if demand.neighbours.lacks_company:
        return Rule.NO_COMPANY
    if node.name in demand.avoided:
        return Rule.AVOIDED
    kept = NOTHING
    for offer, count in demand.counts.items():
        kept = earmarks.withheld(room.earmarks, offer.resource, claimants, demand.ends_at, room.departures)
        is_sold = not staying and room.units[offer.resource] - kept.units < count
        if is_sold or _lacks(room.spare.get(offer.resource, 0), demand.requests.get(offer.resource, 0)):
            return Rule.NO_FREE_GPUS
    if is_short or _lacks(room.cpu, demand.cpu) or _lacks(room.memory, demand.memory):
        return Rule.RESOURCES
    if (kept.cpu or kept.memory) and _takes_what_is_kept(demand, room, kept, staying):
        return Rule.RESOURCES
    if wish and wish.host_ports and ports_clash(wish, room.staying):
        return Rule.HOST_PORTS
    if demand.binding and not demand.binding.is_possible_on(node):
        return Rule.NO_VOLUME
    if demand.mounts and node.name in demand.mounts.at_limit:
        return Rule.VOLUME_LIMIT
    if demand.mounts and (demand.mounts.taken_claim or node.name in demand.mounts.in_use_on):
        return Rule.VOLUME_IN_USE
    if demand.balance and not demand.balance.allows(node):
        return Rule.SPREAD
    if demand.neighbours is neighbours.NONE:
        return None
    if not demand.neighbours.allow(node):
        return Rule.POD_AFFINITY
    if demand.neighbours.are_only_spot(node) and taken_by_spot(demand, room):
        return Rule.POD_AFFINITY
    return Rule.REPELLED if demand.neighbours.repel(node) else None


def taken_by_spot(demand: Demand, room: Room) -> Counter[str]:
    """What would have to be reclaimed for a demand that fits."""
    if not room.yielding:
        return Counter()
    seen = room.seen_by(spot=True)
    short = Counter(
        {resource: amount - seen.spare.get(resource, 0) for resource, amount in demand.requests.items()}
    )
    short |= {offer.resource: count - seen.units[offer.resource] for offer, count in demand.counts.items()}
    short |= {
        CPU: demand.cpu and demand.cpu - seen.cpu,
        MEMORY: demand.memory and demand.memory - seen.memory,
    }
    return short


def _takes_what_is_kept(demand: Demand, room: Room, kept: Load, staying: bool) -> bool:
    """What a hold has set aside is its own, whatever is earmarked."""
    own = NOTHING
    for offer, count in demand.counts.items() if staying else ():
        own = own.plus(offer.set_aside(count))
    left = Load(0, max(own.cpu, room.cpu - kept.cpu), max(own.memory, room.memory - kept.memory))
    return not left.covers(Load(0, demand.cpu, demand.memory))


def _lacks(left: int, wanted: int) -> bool:
    # Asking for none of something always fits, even on a node that has overspent it.
    return wanted > 0 and left < wanted


def short_of(left: Amounts, wanted: Amounts) -> set[str]:
    return {resource for resource, amount in wanted.items() if _lacks(left.get(resource, 0), amount)}


def never_has(node: Node, wanted: Amounts) -> set[str]:
    size = node.allocatable
    # A device plugin, whose resources have a domain, reports none while it restarts.
    return {resource for resource in short_of(size, wanted) if size.get(resource) != 0 or "/" not in resource}


def ports_clash(wish: Scheduling, pods: Iterable[Pod]) -> bool:
    taken = [port for pod in pods for port in pod.scheduling.host_ports]
    return any(matching.ports_clash(wanted, port) for wanted in wish.host_ports for port in taken)
