"""What stops a request on every node, and the classes in which nothing does."""

from dataclasses import replace
from itertools import islice, product

from msgspec import structs

from clusters.objects import names
from clusters.objects.facts import Pod
from gpus.domain import asks, class_options, offers
from gpus.domain.dra.demand import holdup_of
from gpus.domain.ledger_rows import Attachment, Device
from gpus.domain.offers import Offer
from gpus.domain.phases import ClassMode, Phase
from gpus.domain.reasons import NOT_ENFORCED, OVER_BUDGET, Reason, Wait
from gpus.planner.placing import strays, term_limits, volumes
from gpus.planner.placing.requests import Request, counts_of
from gpus.planner.state.snapshot import Snapshot

NOT_ENTITLED = Wait(Reason.NOT_ENTITLED, "The tenant no longer has the vGPU entitlement. Ask your hoster.")
PREVIOUS_WORKLOAD_ENDING = Wait(
    Reason.PREVIOUS_WORKLOAD_ENDING,
    "The previous workload still has these GPUs. This one starts as soon as that has gone.",
)
NO_LAUNCHER_YET = Wait(Reason.WAITING_FOR_WORKLOAD, "A spot VM gets its GPUs once KubeVirt has made its pod.")


def blocker(view: Snapshot, request: Request) -> Wait | None:
    """What stops the request wherever it might go."""
    if request.attachment and has_predecessor(view, request.attachment):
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


def in_each_class(view: Snapshot, request: Request) -> list[Request]:
    """The request in each of the classes that its workload could be sold, cheapest first."""
    choices = [_classes_for(view, request, device) for device in request.devices]
    variants = (
        replace(request, devices=devices) if devices != request.devices else request
        for devices in islice(product(*choices), class_options.MOST_OPTIONS)
    )
    return [variant for variant in variants if not _class_blocker(view, variant)]


def has_predecessor(view: Snapshot, attachment: Attachment) -> bool:
    # The quota counts a VM once, so two of its starts must never have GPUs together.
    return bool(view.devices.where("next_attachment", attachment.id)) or any(
        other.pod_uid for other in view.attachments.where("key", attachment.key)
    )


def needs_no_budget(device: Device) -> bool:
    """It is a commitment's, or inside a shared hold, or may get inside one and is charged otherwise."""
    return bool((device.reservation_id and device.expires_at) or device.within_id or device.provisional)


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
