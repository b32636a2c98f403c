"""A month of usage, and timing its summary and its close. Run through `benchmarks.estates.inside`."""

import os
import time
from decimal import Decimal
from itertools import cycle
from typing import Any

from django.db import connection
from django.utils import timezone

from benchmarks import meters, records
from gpus.billing import closing, summaries
from gpus.domain.months import Month
from gpus.domain.phases import UsageKind
from gpus.models import GPUClass, UsageRecord
from tenants.models import Tenant

# A prime number of them, so that every tenant has a line for each.
RATES = [
    (kind, Decimal(price), count)
    for kind, price, count in (
        (UsageKind.ON_DEMAND, "2.90", 1),
        (UsageKind.ON_DEMAND, "2.75", 2),
        (UsageKind.HELD, "2.90", 4),
        (UsageKind.HELD, "2.75", 8),
        (UsageKind.RESERVED, "2.20", 8),
        (UsageKind.SPOT, "1.20", 1),
        (UsageKind.SPOT, "0.95", 2),
    )
]


def fill_month(tenant_count: int, record_count: int) -> None:
    """The month before is closed, and has a late record of every tenant's, so each gets a correction too."""
    month, gpu_class = _last_month(), GPUClass(name="gpu", price_per_gpu_hour=2)
    tenants = Tenant.objects.bulk_create(Tenant(name=f"tenant-{n:04}") for n in range(tenant_count))
    closing.close(month.previous, actor="bench")
    length = month.end - month.start - records.HOUR
    usage = records.past_usage(record_count, tenants, gpu_class, "bench", month.end, length)
    records.copy_in(
        row | {"kind": kind, "price_per_gpu_hour": price, "count": count}
        for row, (kind, price, count) in zip(usage, cycle(RATES))
    )
    late = records.past_usage(tenant_count, tenants, gpu_class, "bench", month.start, records.HOUR)
    records.copy_in(row | {"updated_at": timezone.now()} for row in late)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")


def time_summary() -> dict[str, Any]:
    month, started = _last_month(), time.monotonic()
    rows = summaries.summarise(
        UsageRecord.objects.all(), month.start, month.end, ["tenant", "gpu_class"], timezone.now()
    )
    return {"seconds": time.monotonic() - started, "time": summaries.grand_total(rows).total.time}


def time_close() -> dict[str, Any]:
    started = time.monotonic()
    statements = closing.close(_last_month(), actor="bench").statements
    return {
        "seconds": time.monotonic() - started,
        "time": sum(line.time for each in statements for line in each.lines if not line.corrects),
        "corrections": sum(bool(line.corrects) for each in statements for line in each.lines),
        "peak_mib": meters.peak_mib_of(os.getpid()),
    }


def _last_month() -> Month:
    return Month.of(timezone.now()).previous
