"""What is waiting for a node, what blocks it, and what it needs of a node."""

from collections import Counter
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice, product
from uuid import UUID

from msgspec import structs

from clusters.objects import names
from clusters.objects.facts import Pod, Runnable
from gpus.domain import asks, class_options, firm_ends, offers
from gpus.domain.dra.demand import holdup_of
from gpus.domain.ledger_rows import Attachment, Device
from gpus.domain.offers import Offer
from gpus.domain.phases import ClassMode, Phase
from gpus.domain.reasons import NOT_ENFORCED, OVER_BUDGET, Reason, Wait
from gpus.planner.placing import demands, strays, term_limits, volumes
from gpus.planner.placing.fit import Demand
from gpus.planner.state.earmarks import URGENT
from gpus.planner.state.snapshot import Snapshot

NOT_ENTITLED = Wait(Reason.NOT_ENTITLED, "The tenant no longer has the vGPU entitlement. Ask your hoster.")
PREVIOUS_WORKLOAD_ENDING = Wait(
    Reason.PREVIOUS_WORKLOAD_ENDING,
    "The previous workload still has these GPUs. This one starts as soon as that has gone.",
)
NO_LAUNCHER_YET = Wait(Reason.WAITING_FOR_WORKLOAD, "A spot VM gets its GPUs once KubeVirt has made its pod.")


@dataclass(frozen=True)
class Request:
    """Devices that go to one node together: a workload's, or an idle one with the holds that it enlarges."""

    devices: tuple[Device, ...]
    attachment: Attachment | None = None
    # The pod to pin, or a VMI that has no pod yet.
    workload: Runnable | None = None
    # For holds that are placed ahead of their workload: they go only where that could follow.
    awaited: Runnable | None = None
    # An idle device that has a node, and was asked to leave it.
    is_move: bool = False
    # The first of several requests that are served together stands for all of them.
    team: "Team | None" = None
    # It replaces a member of a running group.
    is_replacement: bool = False
    # The other devices whose earmarks it may use.
    also_claims: tuple[UUID, ...] = ()

    @property
    def namespace(self) -> str:
        return self.attachment.namespace if self.attachment else ""

    @property
    def is_spot(self) -> bool:
        return any(device.spot for device in self.devices)

    @property
    def members(self) -> tuple["Request", ...]:
        return self.team.members if self.team else (self,)

    @property
    def everyone(self) -> tuple["Request", ...]:
        """All that wait for as long as this one does."""
        return (*self.members, *(self.team.extras if self.team else ()))

    @property
    def identity(self) -> Hashable:
        """The same for as long as it waits, whatever is written to its rows."""
        return self.attachment.id if self.attachment else (self.devices[0].id, self.is_move)

    @property
    def claimants(self) -> list[UUID]:
        """Whose earmarks it may use."""
        # An order that enlarges an idle hold waits its turn like any other.
        deciding = self.devices if self.attachment or self.awaited else self.devices[:1]
        is_urgent = self.is_replacement or any(device.phase != Phase.PENDING for device in deciding)
        own = (device.id for device in self.devices)
        return [*own, *self.also_claims, self.devices[0].tenant_id, *[URGENT] * is_urgent]


@dataclass(frozen=True)
class Team:
    """A group's members, or a reservation's holds: all of them are placed, or none."""

    members: tuple[Request, ...]
    # How a message about all of them begins.
    title: str
    # A group's key, and its members beyond its size, which follow one by one.
    group: str = ""
    extras: tuple[Request, ...] = ()
    needs_one_fabric: bool = False
    # The nodes of the members that run already.
    beside: tuple[str, ...] = ()


def waiting(view: Snapshot) -> tuple[list[Request], list[tuple[Request, Wait]]]:
    """The requests that can be tried, and the blocked ones with their reasons. Those that are parked are left out."""
    queue, blocked = [], []
    of_workloads = list(_of_workloads(view))
    for request in (*of_workloads, *_of_idle_holds(view, of_workloads)):
        if wait := blocker(view, request):
            blocked.append((request, wait))
            queue += [ahead for ahead in _holds_of(request) if not blocker(view, ahead)]
        else:
            queue.append(request)
    return [*queue, *_moves(view)], blocked


def as_it_is_now(view: Snapshot, request: Request) -> Request:
    return replace(request, devices=tuple(view.devices.rows[device.id] for device in request.devices))


def blocker(view: Snapshot, request: Request) -> Wait | None:
    """What stops the request wherever it might go."""
    if request.attachment and _has_predecessor(view, request.attachment):
        return PREVIOUS_WORKLOAD_ENDING
    if not view.settings.enforced:
        return NOT_ENFORCED
    is_new = request.workload or request.devices[0].phase == Phase.PENDING
    if is_new and request.devices[0].tenant_id in view.settings.suspended:
        return view.settings.suspension_of(request.devices[0].tenant_id)
    is_over_budget = is_new and request.devices[0].tenant_id in view.settings.over_budget
    if is_over_budget and not all(map(needs_no_budget, request.devices)):
        return OVER_BUDGET
    if request.workload and (wait := term_limits.excess(request.workload)):
        return wait
    if (wait := _class_blocker(view, request)) and not in_each_class(view, request):
        return wait
    if isinstance(request.workload, Pod):
        return pod_blocker(view, request.workload, counts_of(view, request))
    return NO_LAUNCHER_YET if request.is_spot else None


def in_each_class(view: Snapshot, request: Request) -> list[Request]:
    """The request in each of the classes that its workload could be sold, cheapest first."""
    choices = [_classes_for(view, request, device) for device in request.devices]
    variants = (
        replace(request, devices=devices) if devices != request.devices else request
        for devices in islice(product(*choices), class_options.MOST_OPTIONS)
    )
    return [variant for variant in variants if not _class_blocker(view, variant)]


def demand_of(view: Snapshot, request: Request, now: datetime) -> Demand:
    demand = _open_ended(view, request, now)
    end = firm_end(view, request, now)
    return replace(demand, ends_at=end) if end else demand


def firm_end(view: Snapshot, request: Request, now: datetime) -> datetime | None:
    """By when all of its devices would be free again, if it were placed now."""
    clearing, ends = view.settings.clearing, []
    for device in request.devices:
        if device.is_held:
            end = firm_ends.of_device(device, clearing)
        else:
            end = firm_ends.of_workload(request.workload, now, clearing)
        if end is None:
            return None
        ends.append(end)
    return max(ends, default=None)


def needs_no_budget(device: Device) -> bool:
    """It is a commitment's, or inside a shared hold, or may get inside one and is charged otherwise."""
    return bool((device.reservation_id and device.expires_at) or device.within_id or device.provisional)


def _open_ended(view: Snapshot, request: Request, now: datetime) -> Demand:
    counts, workload = counts_of(view, request), request.workload or request.awaited
    if workload is None:
        return demands.of_idle(view, request.devices[0], now, sum(counts.values()))
    if request.awaited or not isinstance(workload, Pod):
        return demands.ahead_of_pod(view, counts, workload, now)
    # The pin adds those that the pod lacks.
    tolerations = [toleration for offer in counts for toleration in offer.tolerations]
    return demands.of_pod(
        view, counts, offers.with_tolerations(workload, tolerations), now, spot=request.is_spot
    )


def _of_workloads(view: Snapshot) -> Iterator[Request]:
    for attachment_id in view.parking.awake(view.attachments.ids("unpinned")):
        attachment = view.attachments.rows[attachment_id]
        subject = view.subject(attachment)
        if subject and subject.is_live and not subject.terminating:
            devices = sorted(view.devices.where("attachment", attachment.id), key=lambda device: device.id)
            pods = (pod for pod in view.pods_of(attachment) if pod.is_live and not pod.terminating)
            if devices or _has_predecessor(view, attachment):
                yield Request(tuple(devices), attachment, next(pods, subject))


def _of_idle_holds(view: Snapshot, of_workloads: list[Request]) -> Iterator[Request]:
    spoken_for = {device.id for request in of_workloads for device in request.devices}
    for device_id in view.parking.awake(view.devices.ids("unplaced")):
        device = view.devices.rows[device_id]
        # A shared hold leaves its occupants behind, since one pod that won't end would keep all of it.
        is_free = (device.for_namespace and not device.released_at) or not view.is_pinned(device)
        if device.is_held and device.id not in spoken_for and is_free:
            yield Request((device, *_added_to(view, device)))


def _added_to(view: Snapshot, order: Device) -> list[Device]:
    """The idle holds that it enlarges. If their node is too full, they move with it to one that has room for all."""
    if not (order.is_addition and order.phase == Phase.PENDING and not order.attachment_id):
        return []
    alike = (
        hold
        for hold in view.devices.where("for_vm", order.for_vm)
        if (hold.tenant_id, hold.gpu_class_id) == (order.tenant_id, order.gpu_class_id)
    )
    idle = (hold for hold in alike if hold.is_placed and not (hold.attachment_id or hold.released_at))
    return sorted(idle, key=lambda hold: hold.id)


def _holds_of(blocked: Request) -> Iterator[Request]:
    """A hold that has no node keeps its place in line while something else blocks its workload."""
    holds = [d for d in blocked.devices if d.is_held and not d.released_at] if blocked.attachment else []
    kept = tuple(device for device in holds if device.phase != Phase.PENDING)
    if any(device.phase == Phase.LOST for device in kept):
        yield Request(kept, awaited=blocked.workload)
    yield from (Request((d,), awaited=blocked.workload) for d in holds if d.phase == Phase.PENDING)


def _moves(view: Snapshot) -> list[Request]:
    moving = {device.id: device for device in view.devices.where("moving")}
    for state in (*view.node_states.where("draining"), *view.node_states.where("quarantined")):
        moving |= {
            d.id: d
            for d in view.devices.where("node", state.name)
            if d.phase == Phase.BOUND and not d.within_id
        }
    return [Request((device,), is_move=True) for device in moving.values()]


def _classes_for(view: Snapshot, request: Request, device: Device) -> list[Device]:
    workload, attachment, resource = request.workload, request.attachment, view.offer(device).resource
    if (
        not (view.offers.share_a_resource and workload and attachment)
        or attachment.started_at
        or device.is_held
    ):
        return [device]
    subject = view.subject(attachment) or workload
    is_alone = sum(view.offer(other).resource == resource for other in request.devices) == 1
    if asks.is_annotated(subject) or not is_alone or subject.requests.get(resource) != device.count:
        return [device]
    shared = (hold.gpu_class_id for hold in view.devices.where("shared_in", attachment.namespace))
    known = view.offers.seen_by(device.tenant_id, keeping=[device.gpu_class_id, *shared])
    return [
        device
        if offer.id == device.gpu_class_id
        else structs.replace(device, gpu_class_id=offer.id, phase=Phase.PENDING, node="")
        for offer in class_options.sellable(resource, subject, known)
    ]


def _class_blocker(view: Snapshot, request: Request) -> Wait | None:
    """What admission checked of the classes, for the hoster may have changed them while the request waited."""
    counts, subject = counts_of(view, request), request.attachment and view.subject(request.attachment)
    for device in request.devices:
        offer = view.offer(device)
        if offer.deleted and device.phase == Phase.PENDING and not _is_shared(view, request, device):
            return offers.deleted(offer)
        if fault := view.fault(offer) or (offers.without_spot(offer) if device.spot else None):
            return fault
        is_new = request.workload or device.phase == Phase.PENDING
        if is_new and offer.mode == ClassMode.VGPU and device.tenant_id not in view.settings.vgpu_entitled:
            return NOT_ENTITLED
        if not device.is_held and (too_many := offer.above_max_count(device.count)):
            return Wait(Reason.INVALID_REQUEST, too_many)
    too_much = subject and view.offers.have_caps and offers.excess(counts, subject.requests)
    return Wait(Reason.INVALID_REQUEST, too_much) if too_much else None


def _is_shared(view: Snapshot, request: Request, device: Device) -> bool:
    shared = view.devices.where("shared_in", request.namespace)
    return not device.spot and any(hold.gpu_class_id == device.gpu_class_id for hold in shared)


def counts_of(view: Snapshot, request: Request) -> dict[Offer, int]:
    counts: Counter[Offer] = Counter()
    for device in request.devices:
        counts[view.offer(device)] += device.count
    return dict(sorted(counts.items(), key=lambda item: item[0].name))


def _has_predecessor(view: Snapshot, attachment: Attachment) -> bool:
    # The quota counts a VM once, so two of its starts must never have GPUs together.
    return bool(view.devices.where("next_attachment", attachment.id)) or any(
        other.pod_uid for other in view.attachments.where("key", attachment.key)
    )


def pod_blocker(view: Snapshot, pod: Pod, counts: dict[Offer, int]) -> Wait | None:
    if names.GATE not in pod.gates and not strays.can_be_bound(view, pod):
        return strays.CREATE_AGAIN
    if holdup := holdup_of(pod):
        return holdup
    if others := [gate for gate in pod.gates if gate != names.GATE]:
        return Wait(Reason.OTHER_GATES, f"It gets its GPUs once its other gates open: {', '.join(others)}.")
    for resource, asked in view.offers.units_in(pod.requests).items():
        if asked > (given := sum(count for offer, count in counts.items() if offer.resource == resource)):
            message = f"It asks for {asked} of {resource} but was admitted with {given}. Create it again."
            return Wait(Reason.INVALID_REQUEST, message)
    return volumes.unready(view, pod)
