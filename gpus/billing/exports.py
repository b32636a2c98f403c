"""Usage as CSV, streamed."""

import csv
import io
import itertools
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import Any

from django.db.models import QuerySet
from django.http import StreamingHttpResponse
from django.utils import timezone
from django.utils.text import slugify

from core import money
from gpus.billing import summaries
from gpus.models import UsageRecord

COLUMNS = (
    *("id", "tenant", "tenant_id", "cluster", "device", "device_id", "workload", "gpu_class", "count"),
    *("started_at", "ended_at", "estimated", "gpu_hours", "price_per_gpu_hour", "cost", "currency"),
    "kind",
)
SUMMARY_COLUMNS = (
    *("month", "tenant", "tenant_id", "gpu_class", "in_use_gpu_hours", "held_idle_gpu_hours", "gpu_hours"),
    *("unpriced_gpu_hours", "cost", "currency"),
)
_BATCH = 1000
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]{0,6}"
_LOOKS_ACTIVE = re.compile(
    rf"[\t\r\n]|\s*[=+\-@]|([0-9][-0-9e]*|true|false|{_MONTH}-?[0-9][-0-9]*|[0-9]+-?{_MONTH}[-0-9]*)\Z",
    re.IGNORECASE,
)


def download(
    records: QuerySet[UsageRecord],
    start: datetime | None = None,
    end: datetime | None = None,
    picked: Iterable[str] = (),
) -> StreamingHttpResponse:
    """The records are clipped to [start, end). What was `picked`, such as a month and a tenant, names the file."""
    now = timezone.now()
    parts = (
        summaries.clipped(record, start, end, now)
        for record in records.order_by("pk").iterator(chunk_size=_BATCH)
    )
    return attachment(COLUMNS, (_cells(part, now) for part in parts), ["usage", *picked])


def download_summary(
    rows: Iterable[summaries.Row], month: str, picked: Iterable[str]
) -> StreamingHttpResponse:
    """`rows` are by tenant, class and currency."""
    lines = (
        (
            *(month, text(row.group["tenant"]), row.group["tenant_id"], text(row.group["gpu_class"])),
            *(f"{part.gpu_hours:f}" for part in (row.in_use, row.held_idle, row.total)),
            f"{row.total.unpriced_gpu_hours:f}",
            None if row.total.cost is None else f"{row.total.cost:f}",
            text(row.group["currency"]),
        )
        for row in rows
    )
    return attachment(SUMMARY_COLUMNS, lines, ["usage-summary", *picked])


def text(value: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, and turns one like 007 or mar-1 into a number."""
    return f"'{value}" if _LOOKS_ACTIVE.match(value) else value


def attachment(
    columns: tuple[str, ...], rows: Iterator[tuple[Any, ...]], words: list[str]
) -> StreamingHttpResponse:
    headers = {"Content-Disposition": f'attachment; filename="{slugify(" ".join(words))[:200]}.csv"'}
    return StreamingHttpResponse(
        _chunks(columns, rows), content_type="text/csv; charset=utf-8", headers=headers
    )


def _chunks(columns: tuple[str, ...], rows: Iterator[tuple[Any, ...]]) -> Iterator[str]:
    yield _csv([columns])
    while chunk := _csv(itertools.islice(rows, _BATCH)):
        yield chunk


def _cells(record: UsageRecord, now: datetime) -> tuple[Any, ...]:
    total, price = summaries.total_of(record, now), record.price_per_gpu_hour
    return (
        record.pk,
        text(record.tenant_name),
        record.tenant_id,
        text(record.cluster),
        text(record.device),
        record.device_id,
        text(record.workload),
        text(record.gpu_class),
        record.count,
        record.started_at.isoformat(),
        record.ended_at and record.ended_at.isoformat(),
        str(record.estimated).lower(),
        f"{total.gpu_hours:f}",
        None if price is None else money.exact(price),
        None if price is None else f"{total.cost:f}",
        text(record.currency),
        record.kind,
    )


def _csv(rows: Iterable[tuple[Any, ...]]) -> str:
    lines = io.StringIO()
    csv.writer(lines).writerows(rows)
    return lines.getvalue()
