from datetime import datetime
from typing import Any

from django.http import StreamingHttpResponse
from django.utils import timezone
from django_filters import CharFilter, UUIDFilter
from drf_spectacular.utils import extend_schema, extend_schema_field, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.fields import SkipField
from rest_framework.negotiation import DefaultContentNegotiation
from rest_framework.request import Request
from rest_framework.response import Response

from gpus.billing import exports, summaries
from gpus.models import UsageRecord
from tenants.api.filtering import MomentFilter
from tenants.api.serializers import Moment, RowSerializer
from tenants.api.views import Readable

INTERVAL_FILTERS = {
    "tenant": CharFilter(method=lambda records, _, name: records.filter(summaries.of_tenant(name))),
    "tenant_id": UUIDFilter("tenant_id"),
    "cluster": "cluster",
    "gpu_class": "gpu_class",
    "device": "device",
    "currency": CharFilter("currency", "iexact"),
    "device_id": UUIDFilter("device_id"),
    "updated_since": MomentFilter("updated_at", "gte"),
    "start": MomentFilter(method=lambda records, _, at: summaries.overlapping(records, at, None)),
    "end": MomentFilter(method=lambda records, _, at: summaries.overlapping(records, None, at)),
}


def exact(**options: Any) -> serializers.DecimalField:
    return serializers.DecimalField(max_digits=30, decimal_places=summaries.PLACES, **options)


class UsageSerializer(RowSerializer):
    tenant = serializers.CharField(source="tenant_name")
    workload = serializers.SerializerMethodField(help_text="As Kind/namespace/name. Null while idle.")
    gpu_hours = serializers.SerializerMethodField(help_text="Up to now, while the record is open.")
    cost = serializers.SerializerMethodField(help_text="Null when unpriced.")

    class Meta:
        model = UsageRecord
        fields = [
            *("id", "tenant", "tenant_id", "cluster", "device", "device_id", "workload", "gpu_class"),
            *("count", "started_at", "ended_at", "estimated", "gpu_hours", "price_per_gpu_hour", "cost"),
            *("currency", "kind", "updated_at"),
        ]

    def get_workload(self, record: UsageRecord) -> str | None:
        return record.workload or None

    @extend_schema_field(exact())
    def get_gpu_hours(self, record: UsageRecord) -> str:
        return f"{self._total(record).gpu_hours:f}"

    @extend_schema_field(exact(allow_null=True))
    def get_cost(self, record: UsageRecord) -> str | None:
        return None if record.price_per_gpu_hour is None else f"{self._total(record).cost:f}"

    def _total(self, record: UsageRecord) -> summaries.Total:
        return summaries.total_of(record, self.context.setdefault("now", timezone.now()))


class Groups(serializers.CharField):
    def to_internal_value(self, data: Any) -> Any:
        groups = [{"class": "gpu_class"}.get(name.strip(), name.strip()) for name in str(data).split(",")]
        if unknown := [group for group in groups if group and group not in summaries.GROUPS]:
            raise serializers.ValidationError(
                f"Can't group by {unknown[0]!r}. Use {', '.join(summaries.GROUPS)}."
            )
        return list(dict.fromkeys(filter(None, groups)))


class WindowQuery(serializers.Serializer[Any]):
    start = Moment(required=False, help_text="Included. The first of the month, if left out.")
    end = Moment(required=False, help_text="Excluded. Now, if left out.")

    def window(self, now: datetime) -> tuple[datetime, datetime]:
        self.is_valid(raise_exception=True)
        return summaries.window(self.validated_data.get("start"), self.validated_data.get("end"), now)


class SummaryQuery(WindowQuery):
    group_by = Groups(required=False, help_text=f"Any of {', '.join(summaries.GROUPS)}, separated by commas.")


class ClipQuery(serializers.Serializer[Any]):
    clip = serializers.BooleanField(
        required=False,
        help_text="Cut each record to `start` and `end`, so that the records add up to the summary.",
    )


class Cost(serializers.DecimalField):
    """A total's cost in `context["currency"]`."""

    def __init__(self, source: str) -> None:
        said = (
            "In the summary's `currency`. Null when it is all unpriced, or when any is in another currency."
        )
        super().__init__(30, summaries.PLACES, source=source, allow_null=True, help_text=said)

    def get_attribute(self, instance: Any) -> Any:
        total: Any = super().get_attribute(instance)
        return total.cost_in(self.context["currency"])


class Costs(serializers.DictField):
    """Left out while `cost` says it all."""

    def __init__(self, **options: Any) -> None:
        said = "The cost in each currency. Only in a summary whose records have several."
        super().__init__(child=exact(), required=False, help_text=said, **options)

    def get_attribute(self, instance: Any) -> Any:
        if not self.context["has_several_currencies"]:
            raise SkipField
        return super().get_attribute(instance)


class TotalSerializer(serializers.Serializer[Any]):
    gpu_hours = exact()
    cost = Cost(source="*")
    costs = Costs()


class SumSerializer(serializers.Serializer[Any]):
    gpu_seconds = exact(source="total.gpu_seconds", help_text="Exact.")
    gpu_hours = exact(source="total.gpu_hours")
    unpriced_gpu_hours = exact(
        source="total.unpriced_gpu_hours", help_text="The part that `cost` leaves out."
    )
    cost = Cost(source="total")
    costs = Costs(source="total.costs")
    in_use = TotalSerializer()
    held_idle = TotalSerializer()


class Kind(serializers.CharField):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_null=True, **options)

    def get_attribute(self, instance: Any) -> Any:
        if "kind" not in instance.group:
            raise SkipField
        return instance.group["kind"]


class GroupSerializer(SumSerializer):
    tenant = serializers.CharField(source="group.tenant", required=False)
    tenant_id = serializers.UUIDField(source="group.tenant_id", required=False)
    gpu_class = serializers.CharField(source="group.gpu_class", required=False)
    cluster = serializers.CharField(source="group.cluster", required=False)
    kind = Kind(
        source="group.kind", required=False, help_text="Null for records from before there were kinds."
    )
    day = serializers.CharField(source="group.day", required=False)
    month = serializers.CharField(source="group.month", required=False)


class SummarySerializer(serializers.Serializer[Any]):
    start = serializers.DateTimeField()
    end = serializers.DateTimeField()
    currency = serializers.CharField(help_text="That of its records or, if they have several, today's.")
    total = SumSerializer()
    results = GroupSerializer(many=True)


class AnyAccept(DefaultContentNegotiation):
    """Lets a client ask for text/csv, while errors stay JSON."""

    def select_renderer(self, request: Request, renderers: Any, format_suffix: str | None = None) -> Any:
        return renderers[0], renderers[0].media_type


@extend_schema_view(list=extend_schema(parameters=[ClipQuery]))
class Usage(Readable):
    """Exact intervals of GPU time, each with the price then in force."""

    queryset = UsageRecord.objects.all()
    serializer_class = UsageSerializer
    tenants_may = "read"
    tenant_field = "tenant_id"
    filters = INTERVAL_FILTERS | {"workload": "workload", "kind": "kind"}
    listings = {
        "list": (*Readable.listings["list"], "clip"),
        "summary": ("group_by", "page_size"),
        "export": ("clip",),
    }

    def paginate_queryset(self, queryset: Any) -> Any:
        page, now, window = super().paginate_queryset(queryset), timezone.now(), self._clipping()
        return page and [summaries.clipped(record, *window, now) for record in page]

    def _clipping(self) -> tuple[datetime | None, datetime | None]:
        clip, window = ClipQuery(data=self.request.query_params), SummaryQuery(data=self.request.query_params)
        if not (clip.is_valid(raise_exception=True) and clip.validated_data.get("clip")):
            return None, None
        window.is_valid(raise_exception=True)
        return window.validated_data.get("start"), window.validated_data.get("end")

    @extend_schema(parameters=[SummaryQuery], responses=SummarySerializer, filters=True)
    @action(["GET"], detail=False)
    def summary(self, request: Request) -> Response:
        """GPU-hours and cost within a window, split into in use and held idle."""
        query, now = SummaryQuery(data=request.query_params), timezone.now()
        start, end = query.window(now)
        records = self.filter_queryset(self.get_queryset())
        rows = summaries.summarise(records, start, end, query.validated_data.get("group_by", []), now)
        whole = summaries.grand_total(rows)
        asked_for = request.query_params.get("currency", "").strip().upper()
        currency = asked_for if asked_for and not whole.total.costs else whole.total.currency
        summary = {"start": start, "end": end, "currency": currency, "total": whole, "results": rows}
        context = {"currency": currency, "has_several_currencies": len(whole.total.costs) > 1}
        return Response(SummarySerializer(summary, context=context).data)

    @extend_schema(parameters=[ClipQuery], responses={(200, "text/csv"): str}, filters=True)
    @action(["GET"], detail=False, content_negotiation_class=AnyAccept)
    def export(self, request: Request) -> StreamingHttpResponse:
        """The records that the filters allow, as CSV. They are whole unless `clip` is true."""
        records, window = self.filter_queryset(self.get_queryset()), self._clipping()
        return exports.download(records, *window, picked=[f"{at:%F}" for at in window if at])
