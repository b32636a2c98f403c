"""Setting and checking quotas. Use is derived from rows, never kept as a counter."""

from collections import defaultdict
from collections.abc import Collection, Hashable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from fractions import Fraction
from itertools import pairwise
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from core.compiled_queries import compiled
from core.errors import Conflict
from gpus.allocation.quota_lines import lines_of
from gpus.domain import cards, quota_arithmetic
from gpus.domain.cards import Cards
from gpus.domain.ledger_rows import Device
from gpus.domain.quota_arithmetic import Line, Used
from gpus.domain.reasons import Reason
from gpus.domain.timelines import NEVER, Window
from gpus.domain.wording import gpus, moment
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


def known_to(tenant: Tenant) -> list[Quota]:
    """Those that apply to it, less those of a class that is hidden from it."""
    known = {None, *GPUClass.objects.known_to([tenant.pk]).values_list("pk", flat=True)}
    return [quota for quota in applying_to(family.lineage(tenant.pk)) if quota.gpu_class_id in known]


def used_by(tenant_ids: Collection[UUID]) -> Used:
    """What counts for each of these tenants itself, without its children."""
    return quota_arithmetic.used_at(lines_of(tenant_ids), timezone.now())


def standings(quotas: Collection[Quota], used: Used | None = None) -> list[Standing]:
    """In five queries, for any number of quotas. A caller that has what every tenant uses gets no `booked`."""
    subtrees, fractions = _subtrees(quotas), _fractions(quotas)
    if used is not None:
        return _standings(quotas, subtrees, fractions, used)
    lines = lines_of(set().union(*subtrees.values()))
    instants = quota_arithmetic.rises(lines, timezone.now())
    over_time = (
        _standings(quotas, subtrees, fractions, quota_arithmetic.used_at(lines, at)) for at in instants
    )
    return [
        replace(now, booked=max(each.used for each in (now, *later)) - now.used)
        for now, *later in zip(*over_time, strict=True)
    ]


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


def check(lineage: list[Tenant], changes: list[Line]) -> None:
    """Refuses changes that grow past a quota, now or once a booking has started.

    Call it under `family.lock`, and write in that transaction.
    """
    if not any(line.gpus > 0 for line in changes) or not (caps := _Caps.of(lineage)):
        return
    now = timezone.now()
    # A line that takes away makes use rise when it ends.
    ends = (line.ends_at for line in changes if line.gpus < 0 and now < line.ends_at < NEVER)
    for at in sorted({*quota_arithmetic.rises([*caps.lines, *changes], now), *ends}):
        if passed := caps.passed(changes, at):
            quota, used, wanted = passed
            asked = _classes_asked_for(quota, changes)
            of_classes = f" of {', '.join(map(str, asked))}" if asked else ""
            whose = f"The quota of {lineage[0] if quota.tenant_id == lineage[0].pk else 'a parent tenant'}"
            # When a sibling's booking starts is none of the tenant's business.
            later = (
                f" or booked at {moment(at)}"
                if caps.subtrees[quota.tenant_id] == {lineage[0].pk}
                else " or booked"
            )
            raise Conflict(
                Reason.QUOTA_EXCEEDED.code,
                f"{whose} for {quota.gpu_class or 'all classes'} is {gpus(quota.limit)}: "
                f"{cards.shown(used)} used{later * (at > now)}, and "
                f"{cards.shown(wanted - used)} more{of_classes} asked for. "
                f"{_about_parts(asked, used)}Release some, or ask for more.",
            )


def openings(lineage: list[Tenant], wanted: Line) -> list[Window]:
    """The longest windows from now on in which the quotas allow it."""
    now = timezone.now()
    if not (caps := _Caps.of(lineage)):
        return [(now, NEVER)]
    edges = {at for line in caps.lines for at in (line.begins_at, line.ends_at) if at > now}
    found: list[Window] = []
    for start, end in pairwise(sorted({now, NEVER, *edges})):
        if not caps.passed([wanted], start):
            found.append((found.pop()[0] if found and found[-1][1] == start else start, end))
    return found


@dataclass(frozen=True)
class _Caps:
    quotas: list[Quota]
    subtrees: dict[UUID, set[UUID]]
    fractions: dict[UUID, Fraction]
    # Read once: a pass may end a device at any moment, and that must not look like room we made.
    lines: list[Line]

    @classmethod
    def of(cls, lineage: list[Tenant]) -> "_Caps | None":
        if not (quotas := applying_to(lineage)):
            return None
        subtrees = _subtrees(quotas)
        return cls(quotas, subtrees, _fractions(quotas), lines_of(set().union(*subtrees.values())))

    def passed(self, changes: list[Line], at: datetime) -> tuple[Quota, Cards, Cards] | None:
        """A quota that the changes grow past at that instant, with its use before and after."""
        before, after = (
            _standings(self.quotas, self.subtrees, self.fractions, quota_arithmetic.used_at(each, at))
            for each in (self.lines, [*self.lines, *changes])
        )
        grown = ((old, new) for old, new in zip(before, after, strict=True) if new.used > old.used)
        return next(((old.quota, old.used, new.used) for old, new in grown if new.is_over), None)


@compiled
def _set_for(tenant_id: UUID) -> QuerySet[Quota]:
    return Quota.objects.filter(tenant=tenant_id)


def _subtrees(quotas: Iterable[Quota]) -> dict[UUID, set[UUID]]:
    children = family.children_by_parent()
    return {quota.tenant_id: family.subtree([quota.tenant_id], children) for quota in quotas}


def _fractions(quotas: Iterable[Quota]) -> dict[UUID, Fraction]:
    """Admission waits for this query, so it runs only if a quota counts cards."""
    return GPUClass.objects.fractions() if any(quota.gpu_class_id is None for quota in quotas) else {}


def _standings(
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


def _classes_asked_for(quota: Quota, changes: list[Line]) -> list[GPUClass]:
    """Empty for the quota of one class, whose refusal names it already."""
    if quota.gpu_class_id:
        return []
    return list(GPUClass.objects.filter(pk__in=[line.gpu_class_id for line in changes if line.gpus > 0]))


def _about_parts(asked: list[GPUClass], used: Cards) -> str:
    """It names no class that is only in use: that may be a sibling's, and hidden from this tenant."""
    parts = [f"{gpus(1, c)} is {c.part_of_card}" for c in asked if c.part_of_card]
    if parts:
        return f"It counts cards, and {' and '.join(parts)}. "
    return "It counts cards, and some GPUs in use are parts of one. " if used % 1 else ""
