"""Setting quotas, and how each stands. Use is derived from rows, never kept as a counter."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from fractions import Fraction
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from core.compiled_queries import compiled
from gpus.allocation.quota_lines import lines_of
from gpus.domain import quota_arithmetic
from gpus.domain.cards import Cards
from gpus.domain.ledger_rows import Device
from gpus.domain.quota_arithmetic import Line, Used
from gpus.domain.wording import gpus
from gpus.models import Budget, GPUClass, Quota
from gpus.planner.state.charges import Headroom
from tenants import events, family, records
from tenants.models import Tenant


@dataclass(frozen=True)
class Standing:
    """In units of the quota's class, or in cards if it is for all. Only parts of cards make a `Fraction`."""

    quota: Quota
    used: Cards
    # How many more it will be at the most, as bookings start.
    booked: Cards = 0
    # By class, what one unit counts as in this quota, where that isn't 1.
    fractions: Mapping[UUID, Fraction] = field(default_factory=dict, compare=False)

    @property
    def remaining(self) -> Cards:
        """For what has no firm end."""
        return max(0, self.quota.limit - self.used - self.booked)

    @property
    def is_over(self) -> bool:
        return self.used > self.quota.limit

    def caps(self, class_id: UUID) -> bool:
        return self.quota.gpu_class_id in (None, class_id)

    def weight_of(self, class_id: UUID) -> Cards:
        return self.fractions.get(class_id, 1)


@transaction.atomic
def create_quota(tenant: Tenant, gpu_class: GPUClass | None, limit: int, *, actor: str) -> Quota:
    family.lock(tenant.pk)
    quota = Quota(tenant=tenant, gpu_class=gpu_class, limit=limit)
    return records.create(quota, actor=actor, message=f"Set to {gpus(limit)}.", unique="gpu_class")


@transaction.atomic
def update_quota(quota: Quota, values: dict[str, Any], *, actor: str) -> Quota:
    """Lowering a quota evicts nothing."""
    family.lock(quota.tenant_id)
    return records.update(quota, values, actor=actor, fixed=["tenant", "gpu_class"])


def set_default_quota(tenant: Tenant) -> None:
    if settings.GPUPLANE_DEFAULT_QUOTA is not None:
        create_quota(tenant, None, settings.GPUPLANE_DEFAULT_QUOTA, actor=events.SYSTEM)


def applying_to(lineage: list[Tenant]) -> list[Quota]:
    """The quotas that cap the first tenant of the lineage, the lowest first."""
    return sorted((quota for tenant in lineage for quota in _set_for(tenant.pk)), key=lambda q: q.limit)


def highest_capping(tenant_id: UUID) -> UUID:
    """Its highest ancestor that has a quota, or else the tenant itself."""
    ancestors = reversed(family.lineage(tenant_id)[1:])
    return next((ancestor.pk for ancestor in ancestors if _set_for(ancestor.pk)), tenant_id)


def known_to(tenant: Tenant) -> list[Quota]:
    """Those that apply to it, less those of a class that is hidden from it."""
    known = {None, *GPUClass.objects.known_to([tenant.pk]).values_list("pk", flat=True)}
    return [quota for quota in applying_to(family.lineage(tenant.pk)) if quota.gpu_class_id in known]


def used_by(tenant_ids: Collection[UUID]) -> Used:
    """What counts for each of these tenants itself, without its children."""
    return quota_arithmetic.used_at(lines_of(tenant_ids), timezone.now())


def standings(quotas: Collection[Quota], used: Used | None = None) -> list[Standing]:
    """In five queries, for any number of quotas. A caller that has what every tenant uses gets no `booked`."""
    subtrees, fractions = subtrees_of(quotas), fractions_for(quotas)
    if used is not None:
        return standings_given(quotas, subtrees, fractions, used)
    by_tenant: dict[UUID, list[Line]] = defaultdict(list)
    for line in lines_of(set().union(*subtrees.values())):
        by_tenant[line.tenant_id].append(line)

    def standing_of(quota: Quota) -> Standing:
        # From its own lines alone, or every booking in the fleet would be an instant to look at for every quota.
        lines = [line for tenant_id in subtrees[quota.tenant_id] for line in by_tenant[tenant_id]]
        first, *later = (
            standings_given([quota], subtrees, fractions, quota_arithmetic.used_at(lines, at))[0]
            for at in quota_arithmetic.rises(lines, now)
        )
        return replace(first, booked=max(each.used for each in (first, *later)) - first.used)

    now = timezone.now()
    return list(map(standing_of, quotas))


def circumstances(tenant_ids: Collection[UUID]) -> dict[UUID, Hashable]:
    """For each tenant, a value that changes when its quotas, their use, its budgets or its rights do.

    The number of queries grows only with the depth of the families.
    """
    rights: dict[UUID, tuple[Any, ...]] = {}
    wanted = set(tenant_ids)
    while wanted:
        found = list(Tenant.objects.filter(pk__in=wanted))
        rights |= {tenant.pk: (tenant.parent_id, tenant.suspended, tenant.vgpu_entitled) for tenant in found}
        wanted = {tenant.parent_id for tenant in found if tenant.parent_id} - rights.keys()
    limits: dict[UUID, set[Hashable]] = defaultdict(set)
    for budget in Budget.objects.filter(tenant__in=rights):
        limits[budget.tenant_id].add((budget.pk, budget.amount, budget.action, budget.is_spent))
    if set_for_them := list(Quota.objects.filter(tenant__in=rights)):
        for standing in standings(set_for_them):
            quota, fractions = standing.quota, frozenset(standing.fractions.items())
            limits[quota.tenant_id].add(
                (quota.gpu_class_id, quota.limit, standing.used, standing.booked, fractions)
            )

    def of(tenant_id: UUID) -> Hashable:
        own = rights.get(tenant_id)
        return own and (own, frozenset(limits[tenant_id]), of(own[0]))

    return {tenant_id: of(tenant_id) for tenant_id in tenant_ids}


def headroom(found: Iterable[Standing], class_id: UUID) -> int | None:
    """How many more units of the class these quotas allow. None means that none of them caps it."""
    return min((s.remaining // s.weight_of(class_id) for s in found if s.caps(class_id)), default=None)


def headroom_for(devices: Iterable[Device], class_ids: Collection[UUID]) -> Headroom:
    """Of the tenants that have provisional devices among these."""
    tenant_ids = {device.tenant_id for device in devices if device.provisional}
    applying = {tenant_id: applying_to(family.lineage(tenant_id)) for tenant_id in tenant_ids}
    everyones = {quota for own in applying.values() for quota in own}
    found = {each.quota: each for each in (standings(everyones) if everyones else ())}
    return Headroom(
        {
            (tenant_id, class_id): {
                q.pk: found[q].weight_of(class_id) for q in own if found[q].caps(class_id)
            }
            for tenant_id, own in applying.items()
            for class_id in class_ids
        },
        {quota.pk: each.remaining for quota, each in found.items()},
    )


@compiled
def _set_for(tenant_id: UUID) -> QuerySet[Quota]:
    return Quota.objects.filter(tenant=tenant_id)


def subtrees_of(quotas: Iterable[Quota]) -> dict[UUID, set[UUID]]:
    children = family.children_by_parent()
    return {quota.tenant_id: family.subtree([quota.tenant_id], children) for quota in quotas}


def fractions_for(quotas: Iterable[Quota]) -> dict[UUID, Fraction]:
    """Admission waits for this query, so it runs only if a quota counts cards."""
    return GPUClass.objects.fractions() if any(quota.gpu_class_id is None for quota in quotas) else {}


def standings_given(
    quotas: Iterable[Quota], subtrees: dict[UUID, set[UUID]], fractions: dict[UUID, Fraction], used: Used
) -> list[Standing]:
    return [
        Standing(
            quota,
            quota_arithmetic.total(used, subtrees[quota.tenant_id], quota.gpu_class_id, fractions),
            fractions={} if quota.gpu_class_id else fractions,
        )
        for quota in quotas
    ]
