"""Whether a node can take some devices and their workload, as the scheduler would judge it."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from uuid import UUID

import msgspec

from clusters import matching
from clusters.objects.facts import Node, Pod, Scheduling
from clusters.objects.facts.devices import DeviceAsk
from clusters.objects.quantities import CPU, MEMORY, PODS, Amounts
from gpus.domain.dra.demand import suit
from gpus.domain.offers import Offer, allows
from gpus.domain.reasons import Reason, Wait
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
_PLAIN_NAMES = {CPU: "CPU", PODS: "room for more pods"}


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
    if is_short and _never_has(node, demand.requests):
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


def explain(demand: Demand, obstacles: Iterable[Rule | None], rooms: Collection[Room]) -> Wait:
    """Why no node fits, told by the node that came closest. `obstacles` are those of `rooms`, in their order."""
    obstacles = list(obstacles)
    counts = Counter(rule for rule in obstacles if rule)
    exclusions = {rule.value: counts[rule] for rule in Rule if rule in counts}
    if len(demand.volumes) > 1 and not any(reaches(room.node, demand.volumes) for room in rooms):
        message = "Its disks share no node: no single node can reach them all. Move one of them."
        return Wait(Reason.VOLUMES_SHARE_NO_NODE, message, exclusions)
    if demand.mounts and (claim := demand.mounts.taken_claim):
        message = f"The volume claim {claim} is ReadWriteOncePod, and another pod has it."
        return Wait(Reason.VOLUME_IN_USE, message, exclusions)
    rule = closest(counts)
    nearest = (room for room, found in zip(rooms, obstacles, strict=False) if found is rule)
    wait = wait_for(
        rule,
        str(demand),
        by_selector=Rule.SELECTOR in counts,
        near_disks=bool(demand.volumes),
        lacking=lacking(demand, rule, nearest),
    )
    return wait._replace(exclusions=exclusions)


def lacking(demand: Demand, rule: Rule, rooms: Iterable[Room]) -> list[str]:
    """The resources, GPUs aside, for want of which the rule keeps the demand off those nodes."""
    if rule not in (Rule.RESOURCES, Rule.TOO_SMALL):
        return []
    own, short = {CPU: demand.cpu, MEMORY: demand.memory}, set[str]()
    for room in (each.seen_by(demand.spot) for each in rooms):
        size = room.node.allocatable
        if rule is Rule.RESOURCES:
            # What the scheduler would miss comes first: the room may count the demand's own hold against it.
            short |= _short(room.spare, demand.requests) or _short({CPU: room.cpu, MEMORY: room.memory}, own)
        elif all(size.get(offer.resource, 0) >= count for offer, count in demand.counts.items()):
            short |= _short(size, own) | _never_has(room.node, demand.requests)
    return sorted(short)


def closest(obstacles: Iterable[Rule | None]) -> Rule:
    """The obstacle of the node that came closest, of those that have one."""
    return max(filter(None, obstacles), key=PROGRESS.__getitem__, default=Rule.NOT_SERVING)


def wait_for(
    rule: Rule,
    wanted: str,
    *,
    by_selector: bool = False,
    near_disks: bool = False,
    lacking: Sequence[str] = (),
) -> Wait:
    """A message speaks only of the nodes that the workload may use, since the others can have room."""
    allowed = ["that its selector and affinity allow"] * by_selector
    usable = " and ".join(allowed + ["that can reach its disks"] * near_disks)
    node = f"available node {usable}".rstrip()
    able = " and ".join([*allowed, f"that could give {wanted}"])
    resources = [_PLAIN_NAMES.get(resource, resource) for resource in lacking]
    match rule:
        case Rule.TOO_SMALL:
            needs = f" with the {' and '.join(resources)} needed" if resources else ""
            message = f"No node could ever fit {wanted}{needs}, even when empty. Ask for less."
            return Wait(Reason.NEVER_FITS, message)
        case Rule.SELECTOR:
            message = f"Its node selector or affinity allows no available node that could give {wanted}."
            return Wait(Reason.NODE_SELECTOR_MISMATCH, message)
        case Rule.DEVICE_SELECTOR:
            message = (
                f"On no node would its resource claims get {wanted} and nothing else. "
                "Select the attributes that the class lists under dra, or use gpuplane's annotations in their place."
            )
            return Wait(Reason.DEVICE_SELECTOR_MISMATCH, message)
        case Rule.VOLUMES:
            message = f"No available node {able} can reach its disks."
            return Wait(Reason.VOLUME_NODE_CONFLICT, message)
        case Rule.OTHER_FABRIC | Rule.HAS_SIBLING:
            message = f"No other node that it may use has {wanted} free. It goes ahead as soon as one does."
            return Wait(Reason.NO_CAPACITY, message)
        case Rule.NO_COMPANY:
            message = "No pod that its pod affinity selects is on a node. It goes ahead beside one that is."
            return Wait(Reason.POD_AFFINITY_CONFLICT, message)
        case Rule.AVOIDED:
            message = f"Every {node} that could give {wanted} failed to start a pod lately, and is tried again shortly."
            return Wait(Reason.NO_CAPACITY, message)
        case Rule.NO_FREE_GPUS | Rule.NO_HEALTHY_GPUS:
            return Wait(
                Reason.NO_CAPACITY, f"No {node} has {wanted} free. It goes ahead as soon as one does."
            )
        case Rule.RESOURCES:
            short = " or ".join(resources) or "CPU or memory"
            message = f"Every {node} with {wanted} free lacks {short}. Wait, or ask for less."
            return Wait(Reason.INSUFFICIENT_RESOURCES, message)
        case Rule.HOST_PORTS:
            return Wait(
                Reason.HOST_PORT_CONFLICT, f"Its host ports are taken on every {node} with {wanted} free."
            )
        case Rule.NO_VOLUME:
            message = (
                f"No {node} with {wanted} free has a volume, or the space for one, for each unbound claim."
            )
            return Wait(Reason.NO_VOLUME_AVAILABLE, message)
        case Rule.VOLUME_LIMIT:
            message = f"No {node} with {wanted} free can attach that many more volumes."
            return Wait(Reason.VOLUME_LIMIT_REACHED, message)
        case Rule.VOLUME_IN_USE:
            message = f"On every {node} with {wanted} free, another pod has one of its disks mounted."
            return Wait(Reason.VOLUME_IN_USE, message)
        case Rule.SPREAD:
            message = f"Its topology spread constraints rule out every {node} with {wanted} free."
            return Wait(Reason.TOPOLOGY_SPREAD_CONFLICT, message)
        case Rule.POD_AFFINITY:
            message = f"Pod affinity or anti-affinity rules out every {node} with {wanted} free."
            return Wait(Reason.POD_AFFINITY_CONFLICT, message)
        case Rule.REPELLED:
            message = (
                f"Another pod's anti-affinity keeps it off every node that would otherwise give it {wanted}. "
                "If that pod isn't yours, ask the hoster."
            )
            return Wait(Reason.POD_AFFINITY_CONFLICT, message)
    message = f"No node {able} is in service. The hoster can see why."
    return Wait(Reason.NO_ELIGIBLE_NODES, message)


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


def _short(left: Amounts, wanted: Amounts) -> set[str]:
    return {resource for resource, amount in wanted.items() if _lacks(left.get(resource, 0), amount)}


def _never_has(node: Node, wanted: Amounts) -> set[str]:
    size = node.allocatable
    # A device plugin, whose resources have a domain, reports none while it restarts.
    return {resource for resource in _short(size, wanted) if size.get(resource) != 0 or "/" not in resource}


def ports_clash(wish: Scheduling, pods: Iterable[Pod]) -> bool:
    taken = [port for pod in pods for port in pod.scheduling.host_ports]
    return any(matching.ports_clash(wanted, port) for wanted in wish.host_ports for port in taken)
