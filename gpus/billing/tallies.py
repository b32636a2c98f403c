"""GPU time by tenant and rate, summed by the database, so that no record has to be read."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import CharField, DurationField, F, Q, QuerySet, Sum, Value
from django.db.models.functions import Coalesce, Greatest, Least

from gpus.billing import summaries
from gpus.domain.statement_lines import Rate
from gpus.models import Earning, UsageRecord


class Payer(NamedTuple):
    tenant_id: UUID
    currency: str


# Whole GPU-microseconds.
Tally = dict[Payer, Counter[Rate]]


def of_window(whose: Q, start: datetime, end: datetime) -> Tally:
    """Usage and earnings within [start, end). An open record counts up to the end, so that can't be ahead."""
    tally: Tally = defaultdict(Counter)
    span = Least(Coalesce("ended_at", Value(end)), Value(end)) - Greatest("started_at", Value(start))
    for rows, is_earning in sources(whose & summaries.during(start, end)) if start < end else ():
        sums = rows.values_list("tenant_id", "currency", "count", "gpu_class", "line_kind", "price").annotate(
            span=Sum(span, output_field=DurationField())
        )
        for tenant_id, currency, count, gpu_class, kind, price, length in sums:
            rate = Rate(gpu_class, kind, price, is_earning)
            tally[Payer(tenant_id, currency)][rate] += count * (length // summaries.MICROSECOND)
    return tally


def sources(which: Q) -> Iterator[tuple[QuerySet[Any], bool]]:
    """Usage and then earnings, each with a `line_kind` and a `price`, and whether they are earnings."""
    yield (
        UsageRecord.objects.filter(which).annotate(line_kind=F("kind"), price=F("price_per_gpu_hour")),
        False,
    )
    no_kind = Value(None, CharField())
    yield Earning.objects.filter(which).annotate(line_kind=no_kind, price=F("credit_per_gpu_hour")), True
