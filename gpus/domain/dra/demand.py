"""What a workload's claims ask for, as units of the resources that classes sell."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from typing import TypeVar

from msgspec.structs import replace

from clusters import matching
from clusters.objects.facts import Node, Pod, Runnable
from clusters.objects.facts.devices import (
    Allocated,
    ClaimEntry,
    DeviceAsk,
    DeviceRequest,
    ResourceClaim,
    Selection,
)
from clusters.objects.facts.workloads import Trouble
from core.errors import Refusal
from gpus.domain import asks
from gpus.domain.dra import own_claims
from gpus.domain.dra.catalogue import Catalogue
from gpus.domain.dra_source import is_from_dra, is_like
from gpus.domain.offers import MAX_COUNT, allows
from gpus.domain.reasons import Reason, Wait

W = TypeVar("W", bound=Runnable)
# An entry's claim, or for admission its template.
FindClaim = Callable[[ClaimEntry], ResourceClaim | None]

NOT_FOR_VMS = "is for GPUs that are sold only to pods. For a VM, choose a passthrough or vGPU class"
HANDED_ON = (
    "is in an init container and in another. From DRA, each may get cards of its own, so they can't be counted. "
    "Ask in one of them, or let them share a ResourceClaim"
)


def before_start(
    workload: W, find: FindClaim, catalogue: Catalogue, nodes: Callable[[], Iterable[Node]]
) -> W:
    """A workload that has no node yet. If some of it can't be counted, it has a holdup."""
    found: list[DeviceAsk] = []
    holdups: list[Trouble] = []
    for entry in _distinct(workload):
        try:
            found += _of_entry(workload, entry, find(entry), catalogue)
        except Refusal as refusal:
            holdups.append(_holdup(f"Its resource claim {entry.name}", refusal))
    served_from_dra = []
    for name in _extended_names(workload, catalogue):
        try:
            ask = _of_extended(workload, name, catalogue)
            if isinstance(workload, Pod) and name in workload.handed_on:
                raise asks.invalid(HANDED_ON)
        except Refusal as refusal:
            if name not in catalogue.offers.resources:
                holdups.append(_holdup(f"Its request for {name}", refusal))
            continue
        if not _is_left_to_a_plugin(workload, name, ask, catalogue, nodes):
            found.append(ask)
            served_from_dra.append(name)
    if holdups:
        # What is wrong for good comes before what may pass.
        worst = min(holdups, key=lambda each: each.reason == Reason.CLAIM_NOT_READY)
        workload = replace(workload, claim_holdup=worst)
    return _asking(workload, found, served_from_dra)


def on_node(
    pod: Pod, find: FindClaim, catalogue: Catalogue, node: Node | None, known: Collection[str]
) -> Pod:
    """A bound pod has what was allocated, however it asked. `known` are the keys of the node's published devices."""

    def allocated(entry: ClaimEntry) -> list[DeviceAsk] | None:
        claim = find(entry)
        is_its_own = claim and claim.allocated and pod.uid in claim.reserved_for
        return list(_allocated(claim, catalogue, node, known)) if claim and is_its_own else None

    found: list[DeviceAsk] = []
    for entry in _distinct(pod):
        with suppress(Refusal):
            given = allocated(entry)
            found += _of_entry(pod, entry, find(entry), catalogue) if given is None else given
    if given := allocated(ClaimEntry(name="", claim=pod.schedulers_claim)):
        return _asking(pod, found + given, _extended_names(pod, catalogue))
    served_from_dra = []
    for name in _extended_names(pod, catalogue):
        with suppress(Refusal):
            ask = _of_extended(pod, name, catalogue)
            # The scheduler prefers a device plugin, on a node that has one.
            could_only_be_dra = node and ask.resource in node.stocks and not node.allocatable.get(name)
            if name in pod.served_from_dra or could_only_be_dra:
                found.append(replace(ask, is_allocated=True))
                served_from_dra.append(name)
    return _asking(pod, found, served_from_dra)


def holdup_of(workload: Runnable) -> Wait | None:
    holdup = workload.claim_holdup
    return Wait(Reason(holdup.reason), holdup.message) if holdup else None


def units_of(found: Iterable[DeviceAsk]) -> Counter[str]:
    units = Counter[str]()
    for ask in found:
        units[ask.resource] += ask.count
    return units


def anonymous(found: Iterable[DeviceAsk]) -> tuple[DeviceAsk, ...]:
    """Equal for pods that ask alike."""
    return tuple(replace(ask, claim="", claim_uid="") for ask in found)


def with_units(workload: W, units: Counter[str]) -> W:
    """In place of all that it asks of DRA."""
    others = {name: amount for name, amount in workload.requests.items() if not is_from_dra(name)}
    return replace(workload, requests=others | units)


def without_devices(pod: Pod) -> Pod:
    return replace(with_units(pod, Counter()), device_asks=())


def claims_of(workload: Runnable) -> set[str]:
    """The keys of its claims for GPUs."""
    return {f"{workload.namespace}/{ask.claim}" for ask in workload.device_asks if ask.claim}


def suit(found: Iterable[DeviceAsk], node: Node) -> bool:
    """Whether the scheduler would give these the devices of the node's classes, and no others."""
    return all(_finds_enough(ask, node) and not reaches_others(ask, node) for ask in found)


def reaches_others(ask: DeviceAsk, node: Node) -> bool:
    others = node.stocks[ask.resource].others if ask.resource in node.stocks else ()
    return any(_may_get(ask, other) for other in others)


def _finds_enough(ask: DeviceAsk, node: Node) -> bool:
    own = node.stocks[ask.resource].devices.values() if ask.resource in node.stocks else ()
    return sum(_may_get(ask, each) for each in own) >= ask.count


def _may_get(ask: DeviceAsk, attributes: Selection) -> bool:
    return matching.has_labels(attributes, ask.selection) and is_like(attributes, ask.likenesses)


def _distinct(workload: Runnable) -> Iterable[ClaimEntry]:
    """A claim that is named twice is allocated once."""
    return {entry.claim or entry: entry for entry in workload.resource_claims}.values()


def _of_entry(
    workload: Runnable, entry: ClaimEntry, claim: ResourceClaim | None, catalogue: Catalogue
) -> list[DeviceAsk]:
    is_bound = isinstance(workload, Pod) and bool(workload.node)
    if claim is None or (claim.gone and not is_bound):
        if own := own_claims.ask_of(entry, catalogue.offers):
            return [own]
        if not catalogue.drivers:
            return []
        awaited = f"the ResourceClaim {entry.claim}" if entry.claim else f"the template {entry.template}"
        outlook = (
            "which doesn't exist" if entry.claim else "of which Kubernetes has made no claim. Does it exist?"
        )
        raise Refusal(Reason.CLAIM_NOT_READY.code, f"waits for {awaited}, {outlook}")
    is_shareable = not (entry.template or own_claims.is_ours(entry.name))
    found = [
        replace(ask, claim=entry.claim, claim_uid=claim.uid, is_shareable=is_shareable)
        for request in claim.requests
        if (ask := _ask(request, catalogue)).resource
    ]
    if found and not (isinstance(workload, Pod) and not workload.vmi_uid):
        raise asks.invalid(NOT_FOR_VMS)
    if found and claim.terminating and not is_bound:
        raise Refusal(
            Reason.CLAIM_NOT_READY.code, f"waits for the ResourceClaim {entry.claim}, which is being deleted"
        )
    return found


def _ask(request: DeviceRequest, catalogue: Catalogue) -> DeviceAsk:
    request = catalogue.narrowed(request)
    return DeviceAsk(
        resource=catalogue.resource_for(request),
        count=min(request.count, MAX_COUNT + 1),
        selection=request.selection,
        likenesses=request.likenesses,
    )


def _allocated(
    claim: ResourceClaim, catalogue: Catalogue, node: Node | None, known: Collection[str]
) -> Iterator[DeviceAsk]:
    stocks = node.stocks if node else {}
    sold = {key: resource for resource, own in stocks.items() for key in own.devices}
    asked: dict[str, str] = {}
    for request in claim.requests:
        with suppress(Refusal):
            asked[request.name] = _ask(request, catalogue).resource

    def resource_of(given: Allocated) -> str:
        """A device that has left its slice is still what it was asked for as."""
        expected = asked.get(given.request, "")
        is_unsold = given.device in known and expected in stocks
        return sold.get(given.device, "" if is_unsold else expected)

    for resource in sorted(set(map(resource_of, claim.allocated)) - {""}):
        own = [each.device for each in claim.allocated if resource_of(each) == resource]
        yield DeviceAsk(
            resource=resource,
            count=len(own),
            claim=claim.name,
            claim_uid=claim.uid,
            is_allocated=True,
            unhealthy=sum(key not in sold or key in stocks[resource].tainted for key in own),
        )


def _extended_names(workload: Runnable, catalogue: Catalogue) -> list[str]:
    return [name for name, count in workload.requests.items() if count and name in catalogue.behind_names]


def _of_extended(workload: Runnable, name: str, catalogue: Catalogue) -> DeviceAsk:
    request = DeviceRequest(device_class=catalogue.behind_names[name], count=workload.requests[name])
    ask = _ask(request, catalogue)
    if not isinstance(workload, Pod) or workload.vmi_uid:
        raise asks.invalid(NOT_FOR_VMS)
    return ask


def _is_left_to_a_plugin(
    workload: Runnable, name: str, ask: DeviceAsk, catalogue: Catalogue, nodes: Callable[[], Iterable[Node]]
) -> bool:
    """Where a device plugin's class has the same name, DRA serves only a pod that can go to none of its nodes."""
    if not (plugins := [offer for offer in catalogue.offers.all if offer.resource == name]):
        return False
    has_dra = False
    for node in (each for each in nodes() if allows(workload.scheduling, each)):
        if any(offer.is_served_by(node) for offer in plugins):
            return True
        has_dra |= ask.resource in node.stocks
    return not has_dra


def _holdup(subject: str, refusal: Refusal) -> Trouble:
    sentence = f"{subject} {refusal.message}"
    return Trouble(Reason.for_code(refusal.code), sentence if sentence.endswith("?") else f"{sentence}.")


def _asking(workload: W, found: list[DeviceAsk], in_place_of: Collection[str]) -> W:
    if not found:
        return workload
    found = own_claims.giving_way(found, workload.resource_claims)
    requests = {name: amount for name, amount in workload.requests.items() if name not in in_place_of}
    workload = replace(workload, requests=requests | units_of(found), device_asks=tuple(found))
    return replace(workload, needs_scheduler=True) if isinstance(workload, Pod) else workload
