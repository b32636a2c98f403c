"""What lenders earn. A hold earns only for time that both it and the borrower are billed for."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models import F, Q, QuerySet, Value

from gpus.billing import intervals, summaries
from gpus.billing.price_books import SpotBook
from gpus.billing.summaries import Row, Total
from gpus.domain.timelines import NEVER
from gpus.domain.transitions import Tick
from gpus.models import Earning, UsageRecord


def apply(ticks: Sequence[Tick]) -> None:
    """Call it once the ticks' usage is written, in the same transaction."""
    ticks = [t for t in ticks if t.device.spot or (t.workload is None and (t.device.lend or t.device.lent))]
    if not ticks:
        return
    ids, later = {tick.device.id for tick in ticks}, summaries.during(min(tick.at for tick in ticks), None)
    # Each is listed under its hold and under its borrower.
    histories: dict[UUID, list[Earning]] = defaultdict(list)
    for earning in Earning.objects.filter(later, Q(device_id__in=ids) | Q(borrower_id__in=ids)):
        histories[earning.device_id].append(earning)
        histories[earning.borrower_id].append(earning)
    billed: dict[str, list[UsageRecord]] = defaultdict(list)
    if hold_ids := {key for tick in ticks if tick.workload is not None for key in tick.device.borrowed}:
        for record in UsageRecord.objects.filter(later, device_id__in=hold_ids):
            billed[str(record.device_id)].append(record)
    book, written = SpotBook() if billed else None, dict[UUID, Earning]()
    for tick in ticks:
        written |= {earning.pk: earning for earning in intervals.cut(histories[tick.device.id], tick.at)}
        for key, count in tick.device.borrowed.items() if tick.workload is not None else ():
            for earning in _earned(book, tick, billed[key], count) if book and billed[key] else ():
                histories[earning.borrower_id].append(earning)
                written[earning.pk] = earning
    intervals.save(Earning, written.values())


def total_of(earning: Earning, now: datetime) -> Total:
    return summaries.total_at(earning.credit_per_gpu_hour, earning, now)


def summarise(
    found: QuerySet[Earning], start: datetime, end: datetime, group_by: Sequence[str], now: datetime
) -> list[Row]:
    """With the arithmetic of usage, so a row's cost is its credit."""
    as_usage: Any = found.annotate(price_per_gpu_hour=F("credit_per_gpu_hour"), workload=Value(""))
    return summaries.summarise(as_usage, start, end, group_by, now)


def _earned(book: SpotBook, tick: Tick, billed: Sequence[UsageRecord], count: int) -> Iterator[Earning]:
    """`billed` are the hold's records. They name it even if it has gone by now."""
    first, hold = max(tick.at, min(record.started_at for record in billed)), billed[0]
    last = max(record.ended_at or NEVER for record in billed)
    spans = book.spans(tick.device.gpu_class_id, first)
    ends: list[datetime] = [*(at for at, _ in spans[1:]), NEVER]
    for (start, terms), end in zip(spans, ends, strict=True):
        if terms.credit is not None and start < (end := min(end, last)):
            yield Earning(
                tenant_id=hold.tenant_id,
                tenant_name=hold.tenant_name,
                cluster=hold.cluster,
                gpu_class=hold.gpu_class,
                device_id=hold.device_id,
                device=hold.device,
                borrower_id=tick.device.id,
                count=count,
                credit_per_gpu_hour=terms.credit,
                currency=settings.GPUPLANE_CURRENCY,
                started_at=start,
                ended_at=None if end == NEVER else end,
            )
