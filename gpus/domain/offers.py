"""GPU classes as plain data, and which of them owns a resource name."""

import copy
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from fractions import Fraction
from uuid import UUID

from clusters import matching
from clusters.objects import Json
from clusters.objects.facts import Node, Scheduling
from clusters.objects.facts.devices import DeviceAsk, DeviceRequest
from clusters.objects.quantities import CPU, MEMORY, Amounts
from core.errors import Invalid
from gpus.domain.dra_source import DraSource, is_like
from gpus.domain.phases import ClassMode
from gpus.domain.reasons import Reason, Wait
from gpus.domain.timelines import Load
from gpus.domain.wording import gpus

# The most GPUs of one class that a device or a workload can have, whatever its `max_count`.
MAX_COUNT = 1024
_UNITS = (("Gi", 2**30), ("Mi", 2**20), ("G", 10**9), ("M", 10**6), (" bytes", 1))


@dataclass(frozen=True)
class Offer:
    """A GPU class as plain data."""

    id: UUID
    name: str
    resource: str
    mode: str = ClassMode.CONTAINER
    node_selector: dict[str, str] = field(default_factory=dict)
    tolerations: tuple[Json, ...] = ()
    max_count: int | None = None
    cpu_per_gpu: int = 0
    memory_per_gpu: int = 0
    price: Decimal | None = None
    deleted: bool = False
    # 0 is no cap.
    max_cpu_per_gpu: int = 0
    max_memory_per_gpu: int = 0
    # Where and to whom it is offered. None is all, and empty is none.
    cluster_ids: frozenset[UUID] | None = None
    tenant_ids: frozenset[UUID] | None = None
    # In one cluster's `Offers`: it isn't offered there and has no device left there. Its resource stays guarded.
    absent: bool = False
    fabric_label: str = ""
    # None means that it isn't sold as spot.
    spot_price: Decimal | None = None
    # None means that a device plugin advertises `resource`.
    dra: DraSource | None = None
    # The part of a card that one unit is.
    fraction: Fraction = Fraction(1)

    def __hash__(self) -> int:
        return hash(self.name)

    @property
    def is_for_vms(self) -> bool:
        return self.mode != ClassMode.CONTAINER

    def is_offered_in(self, cluster_id: UUID) -> bool:
        return self.cluster_ids is None or cluster_id in self.cluster_ids

    def is_offered_to(self, lineage_ids: Iterable[UUID]) -> bool:
        """`lineage_ids` are a tenant's and its ancestors'."""
        return self.tenant_ids is None or not self.tenant_ids.isdisjoint(lineage_ids)

    def above_max_count(self, count: int) -> str:
        if count > (most := self.max_count or MAX_COUNT):
            return f"One workload can have at most {gpus(most, self.name)} (max_count), not {count}."
        return ""

    def refuse_above_max_count(self, count: int, attr: str | None = None) -> None:
        if message := self.above_max_count(count):
            raise Invalid(attr, message, "max_count")

    def set_aside(self, count: int) -> Load:
        """What an idle hold of this size takes of its node."""
        return Load(count, self.cpu_per_gpu * count, self.memory_per_gpu * count)

    def fabric_of(self, node: Node) -> str:
        """Empty for a node that is on none."""
        return node.labels.get(self.fabric_label, "")

    def is_served_by(self, node: Node) -> bool:
        has_resource = not self.absent and self.resource in node.allocatable
        if has_resource and self.dra:
            has_resource = self.resource in node.stocks and node.stocks[self.resource].gpu_class == self.name
        return has_resource and matching.has_labels(node.labels, self.node_selector)

    def could_give(self, wish: DeviceRequest | DeviceAsk) -> bool:
        """Whether a device of this class could be one that it selects."""
        own = self.dra.selection if self.dra else {}
        return matching.can_overlap(own, wish.selection) and is_like(own, wish.likenesses)

    def overlaps(self, other: "Offer") -> bool:
        """Whether one GPU could be of both classes."""
        return (
            self.resource == other.resource
            and not (self.absent or other.absent)
            and matching.can_overlap(self.node_selector, other.node_selector)
            and (
                not (self.dra and other.dra) or matching.can_overlap(self.dra.selection, other.dra.selection)
            )
        )


class Offers:
    """Every class, in the order in which they took their resource names.

    `audiences` has, for each class that is limited to some tenants, those tenants and their descendants.
    """

    def __init__(
        self,
        offers: Iterable[Offer],
        cluster_id: UUID | None = None,
        audiences: Mapping[UUID, Collection[UUID]] | None = None,
    ) -> None:
        self.all = tuple(offers)
        self.audiences = audiences or {}
        self._elsewhere = {o.id for o in self.all if cluster_id and not o.is_offered_in(cluster_id)}
        self._for_sale = tuple(offer for offer in self.all if offer.id not in self._elsewhere)
        self.by_id = {offer.id: offer for offer in self.all}
        self.by_name = {offer.name: offer for offer in self.all}
        self.resources = frozenset(offer.resource for offer in self.all)
        self.share_a_resource = len(self.resources) < len(self.all)
        self.from_dra = {offer: offer.dra for offer in self.all if offer.dra and not offer.absent}
        self.have_spot = any(offer.spot_price is not None for offer in self.all)
        self.have_caps = any(offer.max_cpu_per_gpu or offer.max_memory_per_gpu for offer in self.all)
        self.rivals = {
            later.name: earlier.name
            for index, later in enumerate(self.all)
            for earlier in reversed(self.all[:index])
            if earlier.overlaps(later)
        }

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Offers) and (self.all, self.audiences) == (other.all, other.audiences)

    def seen_by(self, tenant_id: UUID, keeping: Iterable[UUID] = ()) -> "Offers":
        """As a tenant's workload chooses among them: what is hidden from it has no name and owns no resource.

        `keeping` are the classes of the devices that the workload has already, which it may go on using.
        """
        if not (self.audiences or self._elsewhere):
            return self
        kept = set(keeping)
        hidden = {pk for pk, audience in self.audiences.items() if tenant_id not in audience} - kept
        closed = hidden | (self._elsewhere - kept)
        seen = copy.copy(self)
        seen.by_name = {offer.name: offer for offer in self.all if offer.id not in hidden}
        seen._for_sale = tuple(offer for offer in self.all if offer.id not in closed)
        return seen

    def units_in(self, requests: dict[str, int]) -> dict[str, int]:
        return {resource: count for resource, count in requests.items() if resource in self.resources}

    def fault(self, offer: Offer, permitted: Sequence[str] | None) -> Wait | None:
        """Why nothing of this class can start. `permitted` is KubeVirt's list, if it has one."""
        if rival := self.rivals.get(offer.name):
            if any(other.name == rival and other.tenant_ids is not None for other in self.all):
                # Tenants read this, and that class may be hidden from them.
                rival = "another class"
            message = f"The class {offer.name} can't be used: {rival} has {offer.resource} on the same nodes."
            return Wait(Reason.RESOURCE_NAME_CONFLICT, f"{message} The hoster must tell their nodes apart.")
        if offer.is_for_vms and permitted is not None and offer.resource not in permitted:
            message = f"The class {offer.name} can't be used until the hoster lists {offer.resource}"
            return Wait(Reason.RESOURCE_NAME_NOT_PERMITTED, f"{message} in KubeVirt's permittedHostDevices.")
        return None

    def owners(self, resource: str, *, for_vm: bool) -> list[Offer]:
        """The classes that a workload naming this resource could get: usable ones first, then the cheapest."""
        owners = [o for o in self._for_sale if o.resource == resource and o.is_for_vms == for_vm]
        usable = [offer for offer in owners if not offer.deleted and offer.name not in self.rivals]
        return sorted(usable or owners, key=lambda offer: (offer.price is None, offer.price))


def allows(wish: Scheduling, node: Node) -> bool:
    return matching.has_labels(node.labels, wish.node_selector) and matching.matches_terms(
        node.name, node.labels, wish.node_terms
    )


def excess(counts: Mapping[Offer, int], requests: Amounts) -> str:
    """Why a workload with these GPUs may not have this much CPU or memory, if it may not."""
    for resource, caps, shown in (
        (CPU, [offer.max_cpu_per_gpu for offer in counts], _cpus),
        (MEMORY, [offer.max_memory_per_gpu for offer in counts], _bytes),
    ):
        # A GPU without a cap counts at the lowest of the others, or adding one would lift theirs.
        lowest = min(filter(None, caps), default=0)
        most = sum((cap or lowest) * count for cap, count in zip(caps, counts.values(), strict=True))
        if most and (asked := requests.get(resource, 0)) > most:
            having = " and ".join(gpus(count, offer.name) for offer, count in counts.items())
            return (
                f"It asks for {shown(asked)}, and a workload with {having} can have at most {shown(most)} "
                f"(max_{resource}_per_gpu). Ask for less, or for more GPUs."
            )
    return ""


def _cpus(thousandths: int) -> str:
    return f"{thousandths / 1000:.15g} CPU"


def _bytes(amount: int) -> str:
    unit, size = next((unit, size) for unit, size in _UNITS if amount % size == 0)
    return f"{amount // size}{unit} of memory"


def deleted(offer: Offer) -> Wait:
    return Wait(Reason.CLASS_DELETED, f"The class {offer.name} is being withdrawn. Choose another.")


def without_spot(offer: Offer) -> Wait | None:
    if offer.spot_price is not None:
        return None
    return Wait(Reason.NO_SPOT_PRICE, f"The class {offer.name} has no spot price, so it isn't sold as spot.")


def refuse_if_deleted(offer: Offer) -> None:
    """For a request that names the class in its `gpu_class`."""
    if offer.deleted:
        raise Invalid("gpu_class", deleted(offer).message, Reason.CLASS_DELETED.code)
