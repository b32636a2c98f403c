"""What the home page and the metrics need from the large tables, kept small by a beat task."""

from collections import Counter
from datetime import datetime, timedelta
from decimal import Decimal
from typing import TypeVar
from uuid import UUID

import msgspec
from django.conf import settings
from django.db import transaction
from django.db.models import Min, QuerySet
from django.utils import timezone
from msgspec import Struct

from controlplane import earmarks
from controlplane.models import Rollup
from gpus.allocation import quotas
from gpus.billing import closing, earnings, summaries
from gpus.domain import cards
from gpus.domain.phases import UsageKind
from gpus.models import Earning, GPUClass, Quota, UsageRecord
from tenants.models import Tenant

DAYS = 30
WORST_QUOTAS = 5
# A record is stamped before its transaction commits, so each refresh looks back this far for changes.
COMMIT_DELAY = timedelta(seconds=30)
# Usage is summed once it is this old, by when it seldom changes.
SETTLING = timedelta(seconds=60)

S = TypeVar("S", bound=Struct)


class Day(Struct):
    in_use: Decimal = Decimal(0)
    held_idle: Decimal = Decimal(0)
    # In the currency of its `DailyUsage`, and in each other one.
    revenue: Decimal = Decimal(0)
    other_revenue: dict[str, Decimal] = {}
    # The GPU-hours that revenue leaves out. None in a day that was stored without them, which is summed again.
    unpriced: Decimal | None = None
    # The part of `revenue` that is spot, and what lenders were credited.
    spot: Decimal = Decimal(0)
    credited: Decimal = Decimal(0)


class DailyUsage(Struct):
    """GPU-hours and revenue for each of the last days, by ISO date."""

    days: dict[str, Day] = {}
    until: datetime | None = None
    # The setting when the days were summed. Days that were stored without one are summed again.
    currency: str = ""


class GPUSeconds(Struct):
    """By tenant id, then by "class/state". It only grows, so a late correction to a record passes it by."""

    totals: dict[UUID, dict[str, float]] = {}


class Excess(Struct):
    quota_id: UUID
    tenant: str
    gpu_class: str
    used: Decimal
    limit: int


class OverQuota(Struct):
    worst: list[Excess] = []
    count: int = 0


class Earmarked(Struct):
    # In cards.
    gpus: Decimal = Decimal(0)


class MonthToClose(Struct):
    month: str = ""
    unpriced_classes: list[str] = []


def read(kind: type[S]) -> S:
    data = Rollup.objects.filter(name=kind.__name__).values_list("data", flat=True).first()
    return msgspec.json.decode(data, type=kind) if data else kind()


def refresh(now: datetime | None = None) -> None:
    now = now or timezone.now()
    _store(_over_quota(), now)
    _store(_earmarked(), now)
    month = closing.due(now)
    _store(MonthToClose(str(month), closing.unpriced_classes(month)) if month else MonthToClose(), now)
    _refresh_usage(now)


def first_day(now: datetime) -> datetime:
    return _midnight(now) - timedelta(days=DAYS - 1)


def first_id_at(moment: datetime) -> UUID:
    """A version 7 id begins with the millisecond in which it was made."""
    return UUID(int=int(moment.timestamp() * 1000) << 80)


def add_days(
    days: dict[str, Day],
    records: QuerySet[UsageRecord],
    earned: QuerySet[Earning],
    start: datetime,
    end: datetime,
) -> dict[str, Day]:
    for row in earnings.summarise(earned, start, end, ["day"], end):
        day = days.setdefault(row.group["day"], Day(unpriced=Decimal(0)))
        day.credited += row.total.costs.get(settings.GPUPLANE_CURRENCY, 0)
    for row in summaries.summarise(records, start, end, ["day", "kind"], end):
        day = days.setdefault(row.group["day"], Day())
        day.in_use += row.in_use.gpu_hours
        day.held_idle += row.held_idle.gpu_hours
        day.unpriced = (day.unpriced or Decimal(0)) + row.total.unpriced_gpu_hours
        for currency, cost in row.total.costs.items():
            if currency == settings.GPUPLANE_CURRENCY:
                day.revenue += cost
                day.spot += cost if row.group["kind"] == UsageKind.SPOT else 0
            else:
                day.other_revenue[currency] = day.other_revenue.get(currency, Decimal(0)) + cost
    return days


def _earmarked() -> Earmarked:
    units = Counter[str]()
    for (_, gpu_class), count in earmarks.by_class().items():
        units[gpu_class] += count
    return Earmarked(cards.as_stored(cards.total(units, GPUClass.objects.fractions("name"))))


def _over_quota() -> OverQuota:
    standings = quotas.standings(list(Quota.objects.select_related("tenant", "gpu_class")))
    over = sorted((s for s in standings if s.is_over), key=lambda s: s.quota.limit - s.used)
    worst = [
        Excess(
            s.quota.pk,
            s.quota.tenant.name,
            str(s.quota.gpu_class or ""),
            cards.as_stored(s.used),
            s.quota.limit,
        )
        for s in over[:WORST_QUOTAS]
    ]
    return OverQuota(worst, len(over))


def _refresh_usage(now: datetime) -> None:
    """Adds the time since the last refresh. Days that a record has changed since are summed again."""
    row, is_first = Rollup.objects.get_or_create(
        name=DailyUsage.__name__, defaults={"data": "{}", "refreshed_at": now}
    )
    usage, counters = msgspec.json.decode(row.data, type=DailyUsage), read(GPUSeconds)
    oldest, until, records = first_day(now), now - SETTLING, UsageRecord.objects.all()
    start = max(usage.until or oldest, oldest)
    if until <= start:
        return
    changed = None if is_first else _earliest_change(row.refreshed_at - COMMIT_DELAY)
    redo = max(_midnight(changed), oldest) if changed and changed < start else None
    if usage.currency != settings.GPUPLANE_CURRENCY or any(
        day.unpriced is None for day in usage.days.values()
    ):
        redo = oldest
    kept = {
        date: day
        for date, day in usage.days.items()
        if date >= f"{oldest:%F}" and not (redo and date >= f"{redo:%F}")
    }
    days = add_days(kept, records, Earning.objects.all(), redo or start, until)
    _count(counters, summaries.summarise(records, start, until, ["tenant", "gpu_class"], now))
    with transaction.atomic():
        # Of two workers that summed the same stretch, only one may add it.
        unchanged = Rollup.objects.filter(name=row.name, refreshed_at=row.refreshed_at, data=row.data)
        if unchanged.update(
            data=_encode(DailyUsage(days, until, settings.GPUPLANE_CURRENCY)), refreshed_at=now
        ):
            _store(counters, now)


def _earliest_change(since: datetime) -> datetime | None:
    """A new record changes the sums from its start, and an older one from where it now ends."""
    new = UsageRecord.objects.filter(pk__gte=first_id_at(since))
    moments = (
        new.aggregate(at=Min("started_at"))["at"],
        # Taken here: the database would walk its index of all ends in search of the least.
        *UsageRecord.objects.filter(updated_at__gte=since).values_list("ended_at", flat=True).iterator(),
    )
    return min(filter(None, moments), default=None)


def _count(counters: GPUSeconds, rows: list[summaries.Row]) -> None:
    totals = {pk: Counter(counters.totals.get(pk, {})) for pk in Tenant.objects.values_list("pk", flat=True)}
    for row in rows:
        if (total := totals.get(row.group["tenant_id"])) is not None:
            for state, part in (("in_use", row.in_use), ("held_idle", row.held_idle)):
                total.update({f"{row.group['gpu_class']}/{state}": part.time / 1e6})
    counters.totals = {pk: dict(total) for pk, total in totals.items() if total}


def _store(value: Struct, now: datetime) -> None:
    Rollup.objects.update_or_create(
        name=type(value).__name__, defaults={"data": _encode(value), "refreshed_at": now}
    )


def _encode(value: Struct) -> str:
    return msgspec.json.encode(value).decode()


def _midnight(moment: datetime) -> datetime:
    return moment.replace(hour=0, minute=0, second=0, microsecond=0)
