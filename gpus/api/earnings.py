from typing import Any

from django.utils import timezone
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from gpus.api.usage import INTERVAL_FILTERS, WindowQuery, exact
from gpus.billing import earnings, summaries
from gpus.models import Earning
from tenants.api.serializers import RowSerializer
from tenants.api.views import Readable


class EarningSerializer(RowSerializer):
    tenant = serializers.CharField(source="tenant_name")
    gpu_hours = serializers.SerializerMethodField(help_text="Up to now, while the record is open.")
    credit = serializers.SerializerMethodField()

    class Meta:
        model = Earning
        fields = [
            *("id", "tenant", "tenant_id", "cluster", "device", "device_id", "gpu_class", "count"),
            *(
                "started_at",
                "ended_at",
                "gpu_hours",
                "credit_per_gpu_hour",
                "credit",
                "currency",
                "updated_at",
            ),
        ]

    @extend_schema_field(exact())
    def get_gpu_hours(self, earning: Earning) -> str:
        return f"{self._total(earning).gpu_hours:f}"

    @extend_schema_field(exact())
    def get_credit(self, earning: Earning) -> str:
        return f"{self._total(earning).cost:f}"

    def _total(self, earning: Earning) -> summaries.Total:
        return earnings.total_of(earning, self.context.setdefault("now", timezone.now()))


class EarnedSerializer(serializers.Serializer[Any]):
    tenant = serializers.CharField(source="group.tenant")
    tenant_id = serializers.UUIDField(source="group.tenant_id")
    gpu_class = serializers.CharField(source="group.gpu_class")
    gpu_hours = exact(source="total.gpu_hours")
    credit = exact(source="total.cost")
    currency = serializers.CharField(source="group.currency")


class EarningsSummarySerializer(serializers.Serializer[Any]):
    start = serializers.DateTimeField()
    end = serializers.DateTimeField()
    results = EarnedSerializer(many=True)


class Earnings(Readable):
    """What lenders are credited for the time that spot work ran in their holds."""

    queryset = Earning.objects.all()
    serializer_class = EarningSerializer
    tenants_may = "read"
    tenant_field = "tenant_id"
    filters = INTERVAL_FILTERS
    listings = Readable.listings | {"summary": ("page_size",)}

    @extend_schema(parameters=[WindowQuery], responses=EarningsSummarySerializer, filters=True)
    @action(["GET"], detail=False)
    def summary(self, request: Request) -> Response:
        """The credits within a window, by tenant, class and currency."""
        now = timezone.now()
        start, end = WindowQuery(data=request.query_params).window(now)
        found = self.filter_queryset(self.get_queryset())
        rows = earnings.summarise(found, start, end, ["tenant", "gpu_class", "currency"], now)
        return Response(EarningsSummarySerializer({"start": start, "end": end, "results": rows}).data)
