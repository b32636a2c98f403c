from collections.abc import Callable
from typing import Any

from django.http import HttpRequest, HttpResponse, StreamingHttpResponse
from django.template.response import TemplateResponse
from django.utils import timezone
from django.utils.html import format_html

from controlplane.console import amounts, widgets
from controlplane.console.columns import Column, by, sortable
from controlplane.console.intervals import (
    INTERVAL_COLUMNS,
    INTERVAL_FILTERS,
    RECORD,
    Intervals,
    months,
    picked_month,
    window,
)
from controlplane.console.widgets import Panel, Table, url
from gpus.billing import exports, former_tenants, summaries
from gpus.domain.phases import UsageKind
from gpus.models import UsageRecord
from gpus.models.fields import choices

TITLES = {"tenant": "Tenant", "gpu_class": "Class"}


def sums(rows: list[summaries.Row], group: str) -> Table:
    former: dict[Any, str] = (
        former_tenants.labels([row.group["tenant_id"] for row in rows]) if group == "tenant" else {}
    )

    def cells(row: summaries.Row) -> list[str]:
        hours = (f"{part.gpu_hours:,.1f}" for part in (row.in_use, row.held_idle, row.total))
        name = former.get(row.group.get("tenant_id")) or row.group.get(group, "Total")
        return [name, *hours, amounts.cost(row.total)]

    whole = (
        [[format_html("<b>{}</b>", cell) for cell in cells(summaries.grand_total(rows))]] if rows[1:] else []
    )
    headers = [TITLES[group], "Hours in use", "Hours held idle", "GPU-hours", "Cost"]
    return Table(headers, [*map(cells, rows), *whole], "Nothing was used.")


def _total(record: UsageRecord) -> summaries.Total:
    return summaries.total_of(record, timezone.now())


def _picked(request: HttpRequest) -> list[str]:
    return [value for key in ("tenant", "class", "cluster", "q") if (value := request.GET.get(key))]


class Usage(Intervals[UsageRecord]):
    icon, heading = "chart", "Usage"
    about = "Exact intervals of GPU time, at the price then in force, clipped to the month you pick. Times are UTC."
    columns = (
        RECORD,
        Column("Class", "gpu_class", "gpu_class", key="class"),
        sortable("GPUs", "count"),
        Column("Kind", lambda record: record.get_kind_display(), "kind", key="kind"),
        Column("Workload", lambda record: widgets.remark(record.workload) or "idle"),
        *INTERVAL_COLUMNS,
        Column("GPU-hours", lambda record: f"{_total(record).gpu_hours:,.2f}"),
        Column("Cost", lambda record: amounts.cost(_total(record))),
    )
    details = (
        Column("Per GPU-hour", lambda record: widgets.price(record.price_per_gpu_hour, record.currency)),
        Column("End is estimated", "estimated"),
        Column("Cluster", "cluster"),
        Column("Tenant id", lambda record: widgets.code(record.tenant_id)),
    )
    filters = (*INTERVAL_FILTERS, by("kind", "kind", choices(UsageKind)))
    search_fields = ("tenant_name", "device", "workload")

    def tools(self, request: HttpRequest) -> list[tuple[str, str]]:
        query = request.GET.dict()
        query.pop("p", None)
        return [
            ("Monthly summary", url(UsageRecord, "summary", **query)),
            ("Export CSV", url(UsageRecord, "export", **query)),
        ]

    def more_views(self) -> dict[str, Callable[[HttpRequest], Any]]:
        return {"summary": self.summary, "export": self.export, "export_summary": self.export_summary}

    def export(self, request: HttpRequest) -> StreamingHttpResponse:
        records, picked = self.narrowed(request), [request.GET.get("month", ""), *_picked(request)]
        return exports.download(records, *picked_month(request), picked)

    def export_summary(self, request: HttpRequest) -> StreamingHttpResponse:
        records, now = self.narrowed(request), timezone.now()
        month = request.GET.get("month") or f"{now:%Y-%m}"
        rows = summaries.summarise(records, *window(month), ["tenant", "gpu_class", "currency"], now)
        return exports.download_summary(rows, month, [month, *_picked(request)])

    def summary(self, request: HttpRequest) -> HttpResponse:
        records, now = self.narrowed(request), timezone.now()
        start, end = window(month := request.GET.get("month") or f"{now:%Y-%m}")
        query = request.GET.dict() | {"month": month}
        context = {
            "links": [
                ("Records", url(UsageRecord, **query)),
                ("Export CSV", url(UsageRecord, "export_summary", **query)),
            ],
            "about": "Clipped to the month in UTC, with open records counted up to now.",
            "title": f"Usage in {start:%B %Y}",
            "panels": [
                Panel(
                    f"By {title.lower()}", sums(summaries.summarise(records, start, end, [group], now), group)
                )
                for group, title in TITLES.items()
            ],
            "months": months(),
            "month": month,
            "narrowed": [(key, value) for key, value in request.GET.items() if key not in ("month", "o")],
        }
        return TemplateResponse(request, "admin/by_month.html", self.context(request) | context)
