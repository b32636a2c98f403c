"""Whether a tenant may have GPUs of a class at all. How many is for its quotas to say."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple
from uuid import UUID

from core.errors import Forbidden, Invalid, Refusal
from gpus.allocation import budget_checks
from gpus.billing.spending import LIVE_COMMITMENT
from gpus.domain.offers import Offer, deleted
from gpus.domain.phases import ClassMode
from gpus.domain.reasons import Reason
from gpus.models import GPUClass
from tenants import family
from tenants.models import Tenant

NOT_OFFERED = "not_offered"


class Place(NamedTuple):
    cluster_id: UUID
    namespace: str


def refuse_unless_allowed(
    lineage: list[Tenant], offers: Collection[Offer], inside: Place | None = None
) -> None:
    """`lineage` is the tenant, then its ancestors. `inside` is for work that could run in a shared hold there.

    A spent budget lets such work through where a commitment awaits it, and refuses it if it would overflow.
    """
    refuse_unless_entitled(lineage, offers)
    if (refusal := budget_checks.refusal(lineage)) and not (
        inside and _is_committed(lineage[0], inside, offers)
    ):
        raise refusal


def _is_committed(tenant: Tenant, place: Place, offers: Collection[Offer]) -> bool:
    there = tenant.reservations.filter(LIVE_COMMITMENT, cluster=place.cluster_id, namespace=place.namespace)
    return {offer.id for offer in offers} <= set(there.values_list("gpu_class", flat=True))


def refuse_unless_entitled(lineage: list[Tenant], offers: Iterable[Offer]) -> None:
    """Whatever it would cost. Each of the lineage must be active, and for vGPUs entitled."""
    family.refuse_if_suspended(lineage)
    for offer in offers:
        if offer.mode == ClassMode.VGPU and not all(tenant.vgpu_entitled for tenant in lineage):
            message = (
                f"{offer.name} is a vGPU class, and {lineage[0]} has no vGPU entitlement. Ask your hoster."
            )
            raise Forbidden(Reason.NOT_ENTITLED.code, message, "gpu_class")


def refuse_unless_offered(lineage: list[Tenant], cluster_id: UUID, offers: Iterable[Offer]) -> None:
    """For new GPUs only. Those that a tenant has stay usable when their class is narrowed."""
    for offer in offers:
        if not offer.is_offered_to(tenant.pk for tenant in lineage):
            raise Invalid("gpu_class", f"The class {offer.name} isn't offered to {lineage[0]}.", NOT_OFFERED)
        refuse_unless_offered_in(cluster_id, offer)


def on_offer(lineage: list[Tenant], cluster_id: UUID, gpu_class: GPUClass) -> GPUClass:
    """The class as it is now, if the tenant can order it there."""
    if (current := GPUClass.objects.filter(pk=gpu_class.pk, deleted_at=None).first()) is None:
        raise Invalid("gpu_class", deleted(gpu_class.offer).message, Reason.CLASS_DELETED.code)
    refuse_unless_offered(lineage, cluster_id, [current.offer])
    return current


def refuse_unless_offered_in(cluster_id: UUID, offer: Offer) -> None:
    if not offer.is_offered_in(cluster_id):
        raise Invalid("gpu_class", f"The class {offer.name} isn't offered in this cluster.", NOT_OFFERED)


def is_entitled(lineage: list[Tenant], offer: Offer) -> bool:
    try:
        refuse_unless_entitled(lineage, [offer])
    except Refusal:
        return False
    return True


def entitled_to_vgpus() -> set[UUID]:
    """The tenants that are entitled, as are all their ancestors."""
    children: dict[Any, list[UUID]] = defaultdict(list)
    for tenant_id, parent_id in Tenant.objects.filter(vgpu_entitled=True).values_list("pk", "parent"):
        children[parent_id].append(tenant_id)
    return family.subtree(children[None], children)
