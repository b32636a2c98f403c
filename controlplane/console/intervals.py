"""What the pages of usage and of earnings have in common."""

from datetime import UTC, datetime
from typing import Any, TypeVar
from uuid import UUID

from django.db.models import Q
from django.http import HttpRequest
from django.utils import timezone

from clusters.models import Cluster
from controlplane.console import widgets
from controlplane.console.columns import Column, by, names_of
from controlplane.console.page import Page
from controlplane.console.viewer import Viewer
from controlplane.console.widgets import url_of
from gpus.billing import former_tenants, summaries
from gpus.domain.months import Month
from gpus.models import FormerTenant, GPUClass
from gpus.models.usage import Interval

R = TypeVar("R", bound=Interval)


def months() -> list[tuple[str, str]]:
    found = [Month.of(timezone.now())]
    while len(found) < 13:
        found.append(found[-1].previous)
    return [(str(month), month.name) for month in found]


def window(month: str) -> tuple[datetime, datetime]:
    start = datetime.strptime(month, "%Y-%m").replace(tzinfo=UTC)
    return start, Month.of(start).end


def _tenants(viewer: Viewer) -> list[Any]:
    deleted = FormerTenant.objects.order_by("name", "deleted_at") if viewer.sees_fleet else ()
    return [
        *viewer.tenants.values_list("name", flat=True),
        *((f"id:{each.pk}", str(each)) for each in deleted),
    ]


def _of_tenant(picked: str) -> Q:
    return Q(tenant_id=UUID(picked[3:])) if picked.startswith("id:") else summaries.of_tenant(picked)


def picked_month(request: HttpRequest) -> tuple[datetime | None, datetime | None]:
    return window(month) if (month := request.GET.get("month")) else (None, None)


def _name(record: Any) -> str:
    name = f"{record.former_tenant or record.tenant_name}/{record.device}"
    return widgets.together(
        [widgets.link(name, url_of(record)), record.is_clipped and widgets.badge("Clipped")]
    )


RECORD = Column("Record", _name)
BY_PAYER = by("tenant", _of_tenant, _tenants)
INTERVAL_FILTERS = (
    by("month", lambda month: summaries.during(*window(month)), lambda _: months()),
    BY_PAYER,
    by("class", "gpu_class", names_of(GPUClass)),
    by("cluster", "cluster", names_of(Cluster)),
    by("device", "device_id"),
)
INTERVAL_COLUMNS = (
    Column("Started", lambda record: widgets.stamp_cell(record.started_at), "started_at"),
    Column("Ended", lambda record: widgets.stamp_cell(record.ended_at) or widgets.badge("Open"), "ended_at"),
)


class Intervals(Page[R]):
    """Usage or earnings. In a list they are clipped to the month that is picked."""

    tenant_field = "tenant_id"
    ordering = ("-id",)
    has_timeline = False

    def prepare(self, request: HttpRequest, rows: list[Any]) -> None:
        is_list = request.path == self.href
        start, end = picked_month(request) if is_list else (None, None)
        former, now = former_tenants.labels({record.tenant_id for record in rows}), timezone.now()
        for record in rows:
            part = summaries.clipped(record, start, end, now)
            record.is_clipped = (part.started_at, part.ended_at) != (record.started_at, record.ended_at)
            record.started_at, record.ended_at = part.started_at, part.ended_at
            record.former_tenant = former.get(record.tenant_id)
