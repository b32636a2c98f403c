"""Whether a tenant's quotas allow a change, now and as its bookings start."""

from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from itertools import pairwise
from uuid import UUID

from django.utils import timezone

from core.errors import Conflict
from core.wording import moment
from gpus.allocation.quota_lines import MANY_TENANTS, ceilings, lines_of
from gpus.allocation.quotas import applying_to, fractions_for, standings_given, subtrees_of
from gpus.domain import cards, quota_arithmetic
from gpus.domain.cards import Cards
from gpus.domain.quota_arithmetic import Line
from gpus.domain.reasons import Reason
from gpus.domain.timelines import NEVER, Window
from gpus.domain.wording import gpus
from gpus.models import GPUClass, Quota
from tenants.models import Tenant


def check(lineage: list[Tenant], changes: list[Line]) -> None:
    """Refuses changes that grow past a quota, now or once a booking has started.

    To write what it allows, call it under `family.lock` and write in that transaction.
    """
    added = [line for line in changes if line.gpus > 0]
    if not added or not (applying := applying_to(lineage)) or _have_plenty_of_room(applying, added):
        return
    caps, now = _Caps.of(applying), timezone.now()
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
            advice = (
                "That is more than the whole quota, so ask for a higher one."
                if wanted - used > quota.limit
                else "Release some, or ask for a higher quota."
            )
            raise Conflict(
                Reason.QUOTA_EXCEEDED.code,
                f"{whose} for {quota.gpu_class or 'all classes'} is {gpus(quota.limit)}: "
                f"{cards.shown(used)} used{later * (at > now)}, and "
                f"{cards.shown(wanted - used)} more{of_classes} asked for. "
                f"{_about_parts(asked, used)}{advice}",
            )


def openings(lineage: list[Tenant], wanted: Line) -> list[Window]:
    """The longest windows from now on in which the quotas allow it."""
    now = timezone.now()
    if not (applying := applying_to(lineage)):
        return [(now, NEVER)]
    caps = _Caps.of(applying)
    edges = {at for line in caps.lines for at in (line.begins_at, line.ends_at) if at > now}
    found: list[Window] = []
    for start, end in pairwise(sorted({now, NEVER, *edges})):
        if not caps.passed([wanted], start):
            found.append((found.pop()[0] if found and found[-1][1] == start else start, end))
    return found


def _have_plenty_of_room(quotas: list[Quota], added: list[Line]) -> bool:
    """Even if no two rows spoke of the same GPUs, and each unit were a whole card. Most starts need no more."""
    for tenant_id, subtree in subtrees_of(quotas).items():
        if len(subtree) > MANY_TENANTS:
            return False
        most = ceilings(subtree)
        for line in added:
            most[line.gpu_class_id] += line.gpus
        for quota in (each for each in quotas if each.tenant_id == tenant_id):
            if (most[quota.gpu_class_id] if quota.gpu_class_id else most.total()) > quota.limit:
                return False
    return True


@dataclass(frozen=True)
class _Caps:
    quotas: list[Quota]
    subtrees: dict[UUID, set[UUID]]
    fractions: dict[UUID, Fraction]
    # Read once: a pass may end a device at any moment, and that must not look like room we made.
    lines: list[Line]

    @classmethod
    def of(cls, quotas: list[Quota]) -> "_Caps":
        subtrees = subtrees_of(quotas)
        return cls(quotas, subtrees, fractions_for(quotas), lines_of(set().union(*subtrees.values())))

    def passed(self, changes: list[Line], at: datetime) -> tuple[Quota, Cards, Cards] | None:
        """A quota that the changes grow past at that instant, with its use before and after."""
        before, after = (
            standings_given(self.quotas, self.subtrees, self.fractions, quota_arithmetic.used_at(each, at))
            for each in (self.lines, [*self.lines, *changes])
        )
        grown = ((old, new) for old, new in zip(before, after, strict=True) if new.used > old.used)
        return next(((old.quota, old.used, new.used) for old, new in grown if new.is_over), None)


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
