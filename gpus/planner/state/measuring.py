"""Working out a node's `Room` from its pods, devices and earmarks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from uuid import UUID

from msgspec.structs import replace

from clusters import matching
from clusters.objects import names
from clusters.objects.facts import Node, Pod
from clusters.objects.quantities import CPU, MEMORY, PODS, Amounts
from gpus.domain import firm_ends
from gpus.domain.dra import demand
from gpus.domain.ledger_rows import Attachment, Device
from gpus.domain.offers import Offer, Offers
from gpus.domain.phases import Phase
from gpus.domain.timelines import Load
from gpus.planner.state.earmarks import Departure, Earmark, Purpose, withheld
from gpus.planner.state.rooms import Room, Rule, Service, SpotTally, Tally

_NOTHING = Tally(0, 0, 0, 0, 0, 0)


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
    view_of = partial(_view, node, pods, pins, devices, offers, service, clearing)
    room = view_of(earmarks, for_spot=False)
    if not ((earmarks and offers.have_spot) or any(device.spot or device.lend for device in devices)):
        return room
    barring = [earmark for earmark in earmarks if earmark.bars_spot]
    return replace(room, spot=_spot_tallies(devices, offers), for_spot=view_of(barring, for_spot=True))


def counted_once(
    pods: Iterable[Pod], pins: Mapping[str, Attachment], devices: Iterable[Device], offers: Offers
) -> dict[str, Pod]:
    """Those with DRA devices, as they take up the node: by what the ledger or the scheduler gave them.

    A tenant can replace a claim that isn't allocated, so what that asks for takes nothing. A shared one counts once.
    """
    given: dict[UUID | None, Counter[str]] = defaultdict(Counter)
    for device in devices:
        if (offer := offers.by_id[device.gpu_class_id]).dra:
            given[device.attachment_id][offer.resource] += device.count
    ledgers = [
        (pod, given[pins[pod.uid].id] if pod.uid in pins else Counter()) for pod in pods if pod.device_asks
    ]
    counted, taken = {}, set[str]()
    for pod, own in sorted(ledgers, key=lambda each: (not each[1], str(each[0].created_at), each[0].uid)):
        asks = [ask for ask in pod.device_asks if ask.is_allocated and ask.claim_uid not in taken]
        taken.update(ask.claim_uid for ask in pod.device_asks if ask.claim_uid and (own or ask.is_allocated))
        counted[pod.uid] = replace(
            demand.with_units(pod, own | demand.units_of(asks)), device_asks=tuple(asks)
        )
    return counted


def _view(
    node: Node,
    pods: tuple[Pod, ...],
    pins: Mapping[str, Attachment],
    devices: Sequence[Device],
    offers: Offers,
    service: Service,
    clearing: timedelta,
    earmarks: Collection[Earmark],
    *,
    for_spot: bool,
) -> Room:
    giving_way = () if for_spot else {device.attachment_id for device in devices if device.yields}
    yielding = frozenset(uid for uid, pin in pins.items() if pin.id in giving_way)
    staying = [pod for pod in pods if pod.uid not in yielding]
    spare = defaultdict(int, node.allocatable)
    spare[PODS] -= len(staying)
    for pod in staying:
        for resource, amount in pod.requests.items():
            spare[resource] -= amount

    units = {resource: node.allocatable.get(resource, 0) for resource in offers.resources}
    # DRA says which cards are in use, so work on a dead card takes no healthy one.
    on_dead_cards = Counter[str]()
    for ask in (ask for pod in staying for ask in pod.device_asks if ask.unhealthy):
        on_dead_cards[ask.resource] += ask.unhealthy
        units[ask.resource] += ask.unhealthy
        spare[ask.resource] += ask.unhealthy
    for resource, stock in node.stocks.items():
        units[resource] -= stock.stranded
    covered: dict[tuple[UUID | None, str], int] = defaultdict(int)
    cpu, memory = spare[CPU], spare[MEMORY]
    pinned = {pin.id for pin in pins.values()}
    placed = [(device, offers.by_id[device.gpu_class_id]) for device in devices if device.is_placed]
    for device in devices:
        resource = offers.by_id[device.gpu_class_id].resource
        covered[device.attachment_id, resource] += device.count
    counted = [(device, offer) for device, offer in placed if for_spot or not device.yields]
    taken = dict(_taken(counted, pinned, for_spot))
    for device, offer in counted:
        units[offer.resource] -= taken[device.id].units
        cpu, memory = cpu - taken[device.id].cpu, memory - taken[device.id].memory
    departures = tuple(_departures(counted, taken, pods, pins, clearing))

    gpu_pods = [(pod, asked) for pod in pods if (asked := offers.units_in(pod.requests))]
    for pod, asked in gpu_pods:
        pin = pins.get(pod.uid)
        for resource, count in asked.items():
            units[resource] -= max(0, count - covered[pin.id, resource]) if pin else count

    served = [offer for offer in offers.all if offer.is_served_by(node) and offer.name not in offers.rivals]
    excluded = {offer.name: rule for offer in served if (rule := _ineligibility(node, offer, service))}
    eligible = (offer for offer in served if offer.name not in excluded)
    free = {
        o.name: max(0, units[o.resource] - withheld(earmarks, o.resource, departures=departures).units)
        for o in eligible
    }
    tallies = {
        o.name: _tally(node, o, placed, units, free.get(o.name, 0), on_dead_cards[o.resource]) for o in served
    }
    unhealthy = _unhealthy(node, offers, service) if service.lacking else {}
    return Room(
        node=node,
        service=service,
        pods=pods,
        yielding=yielding,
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
        is_short=any(
            not node.ready or units[o.resource] < 0 or on_dead_cards[o.resource] or not o.is_served_by(node)
            for _, o in placed
        ),
        gpu_pod_requests=(
            sum(sum(asked.values()) for _, asked in gpu_pods),
            sum(pod.requests.get(CPU, 0) for pod, _ in gpu_pods),
            sum(pod.requests.get(MEMORY, 0) for pod, _ in gpu_pods),
        ),
    )


def _taken(
    placed: list[tuple[Device, Offer]], pinned: Collection[UUID], for_spot: bool
) -> Iterator[tuple[UUID, Load]]:
    """Each device's units, with what it sets aside for a pod that isn't there. An occupant's are its hold's."""
    in_pods: Counter[UUID] = Counter()
    for device, _ in placed:
        if device.attachment_id in pinned:
            in_pods[device.within_id or device.id] += device.count
    for device, offer in placed:
        count = 0 if device.within_id else device.count
        if for_spot and device.lend:
            count = min(count, in_pods[device.id])
        if device.overdue and not for_spot:
            count -= sum(device.overstays_in(hold) for hold, _ in placed)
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


def _ineligibility(node: Node, offer: Offer, service: Service) -> Rule | None:
    if not node.ready:
        return Rule.NOT_READY
    if node.cordoned or service.is_draining:
        return Rule.CORDONED
    if offer.dra and node.stocks[offer.resource].is_being_republished:
        return Rule.BEING_REPUBLISHED
    if not matching.tolerates(offer.tolerations, node.taints):
        return Rule.TAINTED
    if offer.is_for_vms and node.labels.get(names.SCHEDULABLE_LABEL) != "true":
        return Rule.NOT_SCHEDULABLE
    return Rule.QUARANTINED if service.is_quarantined else None


def _is_in_vain(earmark: Earmark, node: Node, service: Service) -> bool:
    """A Lost device has no claim on a node that is accepted with fewer GPUs than it needs."""
    is_too_large = earmark.units > node.allocatable.get(earmark.resource, 0)
    return earmark.purpose == Purpose.LOST_DEVICE and is_too_large and earmark.resource not in service.awaited


def _unhealthy(node: Node, offers: Offers, service: Service) -> dict[str, int]:
    sold = (offer for offer in offers.all if not offer.absent and offer.name not in offers.rivals)
    here = (offer for offer in sold if matching.has_labels(node.labels, offer.node_selector))
    lacking = (offer for offer in here if offer.resource in service.lacking)
    return {o.name: service.lacking[o.resource] for o in lacking if not o.dra or _had(node, o, service)}


def _had(node: Node, offer: Offer, service: Service) -> bool:
    """Only its devices tell the DRA classes of a resource apart, so once all have gone, the last report does."""
    return offer.is_served_by(node) if offer.resource in node.stocks else offer.name in service.reported


def _tally(
    node: Node,
    offer: Offer,
    placed: list[tuple[Device, Offer]],
    units: Amounts,
    free: int,
    on_dead_cards: int,
) -> Tally:
    own = [device for device, device_offer in placed if device_offer is offer and not device.spot]
    in_use = sum(
        device.count for device in own if device.phase == Phase.ATTACHED and not device.for_namespace
    )
    held_idle = sum(device.count for device in own if not device.within_id) - in_use
    allocatable, left = node.allocatable[offer.resource], units[offer.resource]
    return Tally(
        allocatable,
        in_use,
        held_idle,
        allocatable + on_dead_cards - left - in_use - held_idle,
        free,
        max(0, left) - free,
    )


def _spot_tallies(devices: Sequence[Device], offers: Offers) -> dict[str, SpotTally]:
    tallies: dict[str, SpotTally] = {}
    for device in (each for each in devices if each.yields and each.is_placed):
        running, lent = tallies.get(name := offers.by_id[device.gpu_class_id].name, SpotTally())
        tallies[name] = SpotTally(running + device.count, lent + sum(device.borrowed.values()))
    return dict(sorted(tallies.items()))
