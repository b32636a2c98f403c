"""Which devices a starting workload would get, or why it would get none."""

from collections import Counter
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from uuid import UUID

from django.db.models import Q, QuerySet
from django.utils import timezone

from clusters import mirror, namespaces
from clusters.models import Cluster
from clusters.objects import Json, names
from clusters.objects.facts import KubeVirt, Pod, Runnable
from core.compiled_queries import compiled
from core.errors import Refusal
from gpus.allocation import translated
from gpus.domain import asks, class_options, groups, holds
from gpus.domain.holds import Holds
from gpus.domain.ledger_rows import Device
from gpus.domain.offers import Offer, Offers, deleted, excess, without_spot
from gpus.domain.phases import ClassMode, DeviceType
from gpus.domain.reasons import Reason, Wait
from gpus.domain.tolerations import tolerations_of
from gpus.models import Claim, GPUClass, GPUDevice, Reservation, SpotChange


@dataclass(frozen=True)
class Grant:
    tenant_id: UUID
    held: list[Device]
    on_demand: dict[Offer, int]
    # What the workload uses of each class. Of a hold for its VM, that may be a part.
    counts: dict[Offer, int]
    # The same in dearer classes of its resource names, for when the tenant may not have these.
    fallbacks: tuple["Grant", ...] = ()
    # The on-demand GPUs wait outside the quota: for a group's other members, or for room in a shared hold.
    is_provisional: bool = False
    # The classes that its namespace has shared holds or a booking of.
    shared: frozenset[Offer] = frozenset()

    @property
    def units(self) -> dict[str, int]:
        units: Counter[str] = Counter()
        for offer, count in self.counts.items():
            units[offer.resource] += count
        return dict(units)

    @property
    def tolerations(self) -> list[Json]:
        return tolerations_of(self.counts)


def resolve(cluster: Cluster, workload: Runnable, offers: Offers) -> Grant:
    """Reads only. `attaching.attach` checks again, under the locks, what can change meanwhile."""
    tenant_id = tenant_for(cluster, workload)
    groups.refuse_malformed(workload)
    names_given = asks.device_names(workload)
    stored = _devices_for(cluster, workload, tenant_id)
    own = _usable(cluster, workload, tenant_id, stored)
    _refuse_spot_in_holds(workload, names_given, own)
    shared = shared_classes(cluster, workload, tenant_id, offers)
    options = options_of(cluster, workload, offers, tenant_id, own, shared)
    for name in names_given:
        require_usable(cluster, workload, tenant_id, name, stored.get(name))

    def grant_of(wanted: Counter[Offer]) -> Grant:
        counts = wanted.copy()
        for hold in own.named:
            counts[offers.by_id[hold.gpu_class_id]] += hold.count
        taken, left = holds.cover(Counter({offer.id: count for offer, count in wanted.items()}), own.for_vm)
        on_demand = {offers.by_id[class_id]: count for class_id, count in left.items()}
        check_classes(cluster, workload, offers, counts, new=on_demand.keys() - shared)
        refuse_excess(workload, counts)
        is_provisional = bool(groups.key_of(workload) or on_demand.keys() & shared)
        return Grant(
            tenant_id, [*own.named, *taken], on_demand, dict(counts), (), is_provisional, frozenset(shared)
        )

    grant, fallbacks = grant_of(options[0]), []
    for option in options[1:]:
        with suppress(Refusal):
            fallbacks.append(grant_of(option))
    asked = offers.units_in(workload.requests)
    if asked and asked != grant.units:
        raise asks.invalid(
            f"It asks for {_listed(asked)}, but its gpuplane.io annotations give {_listed(grant.units)}. "
            "Make them agree, or leave the request out and gpuplane adds it."
        )
    return replace(grant, fallbacks=tuple(fallbacks))


def tenant_for(cluster: Cluster, workload: Runnable) -> UUID:
    if tenant_id := namespaces.tenant_of(cluster, workload.namespace):
        return tenant_id
    raise Refusal(
        Reason.NO_TENANT.code,
        f"The namespace {workload.namespace} belongs to no tenant, so it can't use GPUs. Ask the hoster to "
        "assign it to a tenant, to exempt it, or to give the cluster a default tenant.",
    )


def holds_of(cluster: Cluster, workload: Runnable, tenant_id: UUID) -> Holds:
    return _usable(cluster, workload, tenant_id, _devices_for(cluster, workload, tenant_id))


def shared_classes(cluster: Cluster, workload: Runnable, tenant_id: UUID, offers: Offers) -> list[Offer]:
    if asks.is_spot(workload):
        return []
    found = {each.pk for each in _shared_in(cluster.pk, tenant_id, workload.namespace)}
    return [offer for offer in offers.all if offer.id in found]


@compiled
def _shared_in(cluster_id: UUID, tenant_id: UUID, namespace: str) -> QuerySet[GPUClass]:
    own = Q(cluster=cluster_id, tenant=tenant_id)
    held = GPUDevice.objects.filter(own, for_namespace=namespace, released_at=None).values("gpu_class")
    booked = Reservation.objects.filter(own, namespace=namespace, ended_at=None).values("gpu_class")
    return GPUClass.objects.filter(Q(pk__in=held) | Q(pk__in=booked)).only("pk").order_by()


def options_of(
    cluster: Cluster, workload: Runnable, offers: Offers, tenant_id: UUID, own: Holds, shared: list[Offer]
) -> list[Counter[Offer]]:
    held, had = [offers.by_id[hold.gpu_class_id] for hold in own.for_vm], shared
    if offers.share_a_resource and not isinstance(workload, Pod):
        # A start in another class than its VM's claim would count twice in a quota for all classes.
        claims = Claim.objects.filter(cluster=cluster, owner=asks.claim_owner(workload))
        claimed = set(claims.values_list("gpu_class", flat=True))
        had = [offer for offer in offers.all if offer.id in claimed] or shared
    seen = offers.seen_by(
        tenant_id, keeping=[*(hold.gpu_class_id for hold in own.all), *(o.id for o in shared)]
    )
    return class_options.options(
        workload, seen, lambda: translated.nodes(cluster.pk, offers), held=held, had=had
    )


def check_classes(
    cluster: Cluster, workload: Runnable, offers: Offers, counts: dict[Offer, int], *, new: Collection[Offer]
) -> None:
    """A withdrawn class gives no `new` GPUs, but those that are held can still be used."""
    is_vm = not isinstance(workload, Pod)
    permitted = (
        next((kubevirt.permitted for kubevirt in mirror.live(cluster.pk, KubeVirt)), None) if is_vm else None
    )
    is_spot = asks.truth_of(names.SPOT, workload.annotations.get(names.SPOT, ""))
    for offer, count in counts.items():
        if offer.is_for_vms != is_vm:
            raise asks.invalid(f"The class {offer.name} is for {'VMs' if offer.is_for_vms else 'pods'} only.")
        if wait := deleted(offer) if offer.deleted and offer in new else offers.fault(offer, permitted):
            raise refusal(wait)
        if is_spot and (wait := without_spot(offer)) and not _may_await_a_price(workload, offer):
            raise refusal(
                wait._replace(message=f"{wait.message} Remove {names.SPOT}, or choose another class.")
            )
        offer.refuse_above_max_count(count)
    if len(vgpus := sorted(offer.name for offer in counts if offer.mode == ClassMode.VGPU)) > 1:
        raise asks.invalid(f"A VM can use one vGPU class, and this asks for {' and '.join(vgpus)}.")


def refuse_excess(workload: Runnable, counts: dict[Offer, int]) -> None:
    if too_much := excess(counts, workload.requests):
        raise asks.invalid(too_much)


def require_usable(
    cluster: Cluster, workload: Runnable, tenant_id: UUID, name: str, device: GPUDevice | None
) -> GPUDevice:
    if device is None:
        problem = holds.MISSING
    elif device.cluster_id != cluster.pk:
        problem = f"is in the cluster {device.cluster}, not in {cluster}"
    elif not (problem := holds.objection(device.as_plain(), workload, tenant_id, timezone.now())):
        return device
    raise Refusal(Reason.DEVICE_UNAVAILABLE.code, f"{names.DEVICES}: the held device {name!r} {problem}.")


def refusal(wait: Wait) -> Refusal:
    return Refusal(wait.reason.code, wait.message)


def _may_await_a_price(workload: Runnable, offer: Offer) -> bool:
    """Clearing the price reclaims, and refusing the replacements would send their controllers into backoff."""
    earlier_prices = SpotChange.objects.filter(gpu_class=offer.id).exclude(price=None)
    return workload.owner is not None and earlier_prices.exists()


def _refuse_spot_in_holds(workload: Runnable, names_given: list[str], own: Holds) -> None:
    """Its tenant would pay for both."""
    if asks.is_spot(workload) and (held := names_given or [hold.name for hold in own.for_vm]):
        raise asks.invalid(
            f"Spot work uses no hold, and it has the hold {held[0]}. Remove {names.SPOT}, or do without the hold."
        )


def _devices_for(cluster: Cluster, workload: Runnable, tenant_id: UUID) -> dict[str, GPUDevice]:
    """By name, the holds that it could mean. One that it names may be in another cluster."""
    names_given, vm = holds.names_in(workload), holds.vm_of(workload)
    if not (names_given or vm):
        return {}
    meant = Q(name__in=names_given) | (Q(for_vm=vm, cluster=cluster) if vm else Q())
    return {d.name: d for d in GPUDevice.objects.filter(meant, tenant=tenant_id, type=DeviceType.HELD)}


def _usable(cluster: Cluster, workload: Runnable, tenant_id: UUID, stored: dict[str, GPUDevice]) -> Holds:
    here = (device.as_plain() for device in stored.values() if device.cluster_id == cluster.pk)
    return holds.usable(workload, tenant_id, here, timezone.now())


def _listed(units: dict[str, int]) -> str:
    return " and ".join(f"{count} of {resource}" for resource, count in sorted(units.items()))
