"""The arithmetic of quotas."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import datetime
from fractions import Fraction
from typing import Literal, NamedTuple
from uuid import UUID

from gpus.domain import cards
from gpus.domain.keys import namespace_in
from gpus.domain.timelines import ALWAYS, NEVER

# GPUs by tenant, then by class.
Used = dict[UUID, Counter[UUID]]
_Key = tuple[UUID, UUID, UUID, str]


class Line(NamedTuple):
    """Some GPUs that count for a tenant. A negative count takes away from the lines like it."""

    # Held devices, shared holds, on-demand devices, or a declaration.
    kind: Literal["held", "shared", "live", "claim"]
    tenant_id: UUID
    cluster_id: UUID
    gpu_class_id: UUID
    gpus: int
    # The VM or pool that they are for, or a shared hold's namespace.
    owner: str = ""
    # Which start of a VM they belong to.
    start: UUID | None = None
    # They count from a booking's start, and until a firm end.
    begins_at: datetime = ALWAYS
    ends_at: datetime = NEVER


def used(lines: Iterable[Line]) -> Used:
    """No GPU counts twice, however many lines speak of it.

    A VM or pool counts as the larger of what it runs and what it declares beyond its holds.
    Two starts of one VM never have GPUs at once, so only the larger counts.
    A namespace's shared holds cover what is declared in it and doesn't run on demand.
    """
    totals: Used = defaultdict(Counter)
    declared, uncovered = Counter[_Key](), Counter[_Key]()
    live: dict[_Key, Counter[UUID | None]] = defaultdict(Counter)
    for line in lines:
        key = line.tenant_id, line.gpu_class_id, line.cluster_id, line.owner
        if line.kind == "live":
            live[key][line.start if line.owner else None] += line.gpus
        elif line.kind == "claim":
            declared[key] += line.gpus
        else:
            totals[line.tenant_id][line.gpu_class_id] += line.gpus
            (uncovered if line.kind == "shared" else declared)[key] -= line.gpus
    for key in declared.keys() | live.keys():
        running = max([0, *live[key].values()])
        totals[key[0]][key[1]] += running
        uncovered[(*key[:3], namespace_in(key[3]))] += max(0, declared[key] - running)
    for key, count in (+uncovered).items():
        totals[key[0]][key[1]] += count
    return totals


def used_at(lines: Iterable[Line], at: datetime) -> Used:
    return used(line for line in lines if line.begins_at <= at < line.ends_at)


def rises(lines: Collection[Line], now: datetime) -> list[datetime]:
    """Now, and each later instant at which use can grow."""
    return sorted({now, *(line.begins_at for line in lines if line.begins_at > now)})


def total(
    used: Used, tenant_ids: Iterable[UUID], class_id: UUID | None, fractions: Mapping[UUID, Fraction]
) -> cards.Cards:
    """What these tenants use together: the units of one class, or the cards of all."""
    if class_id:
        return sum(used[tenant_id][class_id] for tenant_id in tenant_ids)
    together = Counter[UUID]()
    for tenant_id in tenant_ids:
        together.update(used[tenant_id])
    return cards.total(together, fractions)
