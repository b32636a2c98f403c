"""What is taken and what is left on one node."""

from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from datetime import timedelta
from enum import StrEnum
from typing import NamedTuple
from uuid import UUID

from msgspec import Struct

from clusters import matching
from clusters.objects import names
from clusters.objects.facts import Node, Pod
from clusters.objects.quantities import CPU, MEMORY, PODS, Amounts
from gpus.domain import firm_ends
from gpus.domain.ledger_rows import Attachment, Device, NodeState
from gpus.domain.node_health import lacking_gpus, not_written_off
from gpus.domain.offers import Offer, Offers
from gpus.domain.phases import Phase
from gpus.domain.timelines import Load
from gpus.planner.state.earmarks import Departure, Earmark, Purpose, withheld
from gpus.planner.state.surveys import SurveyedTable


class Rule(StrEnum):
    """What can rule a node out, in the order in which it is checked."""

    NOT_SERVING = "doesn't serve the class"
    NO_HEALTHY_GPUS = "advertises no healthy GPU"
    TOO_SMALL = "too small even when empty"
    SELECTOR = "doesn't match the workload's selector or affinity"
    NOT_READY = "not Ready"
    CORDONED = "cordoned"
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


_NOTHING = Tally(0, 0, 0, 0, 0, 0)


class Service(NamedTuple):
    """What gpuplane itself has noted of a node."""

    is_draining: bool
    is_quarantined: bool
    # By resource: what it has or had, and doesn't offer.
    lacking: Amounts
    # The resources of which a hoster hasn't accepted all that is lacking.
    awaited: frozenset[str] = frozenset()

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
        return cls(bool(state.draining_since), bool(state.quarantine), shown, awaited)


class Room(Struct, frozen=True, kw_only=True, gc=False):
    node: Node
    service: Service
    # Bound or pinned here, terminating ones included.
    pods: tuple[Pod, ...]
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
            size.get(CPU),
            size.get(MEMORY),
        )

    @property
    def free_key(self) -> Hashable:
        """The same for rooms that have the same to give. Empty if no GPU is free."""
        if not any(self.free.values()):
            return ()
        taints = (tuple(taint.values()) for taint in self.node.taints)
        return *self.free.items(), self.cpu, self.memory, self.spare[PODS] > 0, *taints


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


def measure(
    node: Node,
    pods: tuple[Pod, ...],
    pins: Mapping[str, Attachment],
    devices: Sequence[Device],
    offers: Offers,
    service: Service,
    earmarks: Collection[Earmark],
    clearing: timedelta,
) -> Room:
    earmarks = [earmark for earmark in earmarks if not _is_in_vain(earmark, node, service)]
    spare = defaultdict(int, node.allocatable)
    spare[PODS] -= len(pods)
    for pod in pods:
        for resource, amount in pod.requests.items():
            spare[resource] -= amount

    units = {resource: node.allocatable.get(resource, 0) for resource in offers.resources}
    covered: dict[tuple[UUID | None, str], int] = defaultdict(int)
    cpu, memory = spare[CPU], spare[MEMORY]
    pinned = {pin.id for pin in pins.values()}
    placed = [(device, offers.by_id[device.gpu_class_id]) for device in devices if device.is_placed]
    for device in devices:
        resource = offers.by_id[device.gpu_class_id].resource
        covered[device.attachment_id, resource] += device.count
    taken = dict(_taken(placed, pinned))
    for device, offer in placed:
        units[offer.resource] -= taken[device.id].units
        cpu, memory = cpu - taken[device.id].cpu, memory - taken[device.id].memory
    departures = tuple(_departures(placed, taken, pods, pins, clearing))

    gpu_pods = [(pod, asked) for pod in pods if (asked := offers.units_in(pod.requests))]
    for pod, asked in gpu_pods:
        pin = pins.get(pod.uid)
        for resource, count in asked.items():
            units[resource] -= max(0, count - covered[pin.id, resource]) if pin else count

    served = [offer for offer in offers.all if offer.is_served_by(node) and offer.name not in offers.rivals]
    excluded = {offer.name: rule for offer in served if (rule := ineligibility(node, offer, service))}
    eligible = (offer for offer in served if offer.name not in excluded)
    free = {
        o.name: max(0, units[o.resource] - withheld(earmarks, o.resource, departures=departures).units)
        for o in eligible
    }
    tallies = {offer.name: _tally(node, offer, placed, units, free.get(offer.name, 0)) for offer in served}
    unhealthy = _unhealthy(node, offers, service.lacking) if service.lacking else {}
    return Room(
        node=node,
        service=service,
        pods=pods,
        uncovered=tuple(pod for pod, _ in gpu_pods if pod.uid not in pins),
        with_anti_affinity=tuple(pod for pod in pods if pod.scheduling.anti_affinity),
        spare=dict(spare),
        cpu=cpu,
        memory=memory,
        units=units,
        earmarks=tuple(earmarks),
        departures=departures,
        excluded=excluded,
        free=free,
        tallies=tallies,
        unhealthy=unhealthy,
        report={
            name: tallies.get(name, _NOTHING)._asdict() | {"unhealthy": unhealthy.get(name, 0)}
            for name in tallies | unhealthy
        },
        is_short=any(not node.ready or units[o.resource] < 0 or not o.is_served_by(node) for _, o in placed),
        gpu_pod_requests=(
            sum(sum(asked.values()) for _, asked in gpu_pods),
            sum(pod.requests.get(CPU, 0) for pod, _ in gpu_pods),
            sum(pod.requests.get(MEMORY, 0) for pod, _ in gpu_pods),
        ),
    )


def _taken(placed: list[tuple[Device, Offer]], pinned: Collection[UUID]) -> Iterator[tuple[UUID, Load]]:
    """Each device's units, with what it sets aside for a pod that isn't there. An occupant's are its hold's."""
    in_pods: Counter[UUID] = Counter()
    for device, _ in placed:
        if device.attachment_id in pinned:
            in_pods[device.within_id or device.id] += device.count
    for device, offer in placed:
        count = 0 if device.within_id else device.count
        yield device.id, offer.set_aside(max(0, count - in_pods[device.id]))._replace(units=count)


def _departures(
    placed: list[tuple[Device, Offer]],
    taken: Mapping[UUID, Load],
    pods: tuple[Pod, ...],
    pins: Mapping[str, Attachment],
    clearing: timedelta,
) -> Iterator[Departure]:
    ends = {device.id: end for device, _ in placed if (end := firm_ends.of_device(device, clearing))}
    pod_of = {pins[pod.uid].id: pod for pod in pods if pod.uid in pins} if ends else {}
    for device, offer in placed:
        if end := ends.get(device.within_id or device.id):
            pod = pod_of.pop(device.attachment_id, None) if device.attachment_id else None
            asked = Load(0, pod.requests.get(CPU, 0), pod.requests.get(MEMORY, 0)) if pod else Load()
            yield Departure(offer.resource, taken[device.id].plus(asked), end)


def ineligibility(node: Node, offer: Offer, service: Service) -> Rule | None:
    if not node.ready:
        return Rule.NOT_READY
    if node.cordoned or service.is_draining:
        return Rule.CORDONED
    if not matching.tolerates(offer.tolerations, node.taints):
        return Rule.TAINTED
    if offer.is_for_vms and node.labels.get(names.SCHEDULABLE_LABEL) != "true":
        return Rule.NOT_SCHEDULABLE
    return Rule.QUARANTINED if service.is_quarantined else None


def _is_in_vain(earmark: Earmark, node: Node, service: Service) -> bool:
    """A Lost device has no claim on a node that is accepted with fewer GPUs than it needs."""
    is_too_large = earmark.units > node.allocatable.get(earmark.resource, 0)
    return earmark.purpose == Purpose.LOST_DEVICE and is_too_large and earmark.resource not in service.awaited


def _unhealthy(node: Node, offers: Offers, lacking: Amounts) -> dict[str, int]:
    sold = (offer for offer in offers.all if not offer.absent and offer.name not in offers.rivals)
    here = (offer for offer in sold if matching.has_labels(node.labels, offer.node_selector))
    return {offer.name: lacking[offer.resource] for offer in here if offer.resource in lacking}


def _tally(node: Node, offer: Offer, placed: list[tuple[Device, Offer]], units: Amounts, free: int) -> Tally:
    own = [device for device, device_offer in placed if device_offer is offer]
    in_use = sum(
        device.count for device in own if device.phase == Phase.ATTACHED and not device.for_namespace
    )
    held_idle = sum(device.count for device in own if not device.within_id) - in_use
    allocatable, left = node.allocatable[offer.resource], units[offer.resource]
    return Tally(
        allocatable, in_use, held_idle, allocatable - left - in_use - held_idle, free, max(0, left) - free
    )
