from functools import partial
from typing import Any

from django_filters import BooleanFilter
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from gpus.api.adjustments import AdjustmentSerializer
from gpus.api.usage import exact
from gpus.billing import credits
from gpus.billing.summaries import Total
from gpus.inventory import incidents
from gpus.models import Adjustment, Incident
from tenants.api.filtering import MomentFilter
from tenants.api.schema import IDEMPOTENCY_KEY
from tenants.api.serializers import Reference, RowSerializer, Strict
from tenants.api.views import Readable
from tenants.models import Tenant

CREDIT = (
    "What running work was charged during the fault. Null when that was unpriced, or in several currencies."
)


class AffectedDeviceSerializer(serializers.Serializer[Any]):
    id = serializers.UUIDField(source="stay.device_id")
    name = serializers.CharField(source="stay.name")
    tenant = serializers.CharField(
        source="stay.tenant", allow_null=True, help_text="Null once it is deleted."
    )
    tenant_id = serializers.UUIDField(source="stay.tenant_id")
    gpu_class = serializers.CharField(source="stay.gpu_class")
    count = serializers.IntegerField(source="stay.count")
    started_at = serializers.DateTimeField(source="stay.started_at")
    ended_at = serializers.DateTimeField(source="stay.ended_at", allow_null=True)
    gpu_hours = exact(source="total.gpu_hours", help_text="Of running work.")
    proposed_credit = exact(source="total.cost", allow_null=True, help_text=CREDIT)


class IncidentSerializer(RowSerializer):
    message = serializers.CharField(source="summary", read_only=True)
    devices = serializers.SerializerMethodField(help_text="Those that it touched. A tenant sees its own.")
    proposed_credit = serializers.SerializerMethodField(help_text=CREDIT)
    unpriced_gpu_hours = serializers.SerializerMethodField(help_text="What `proposed_credit` leaves out.")
    currency = serializers.SerializerMethodField()
    credits = serializers.SerializerMethodField(help_text="The adjustments that were booked for it.")

    class Meta:
        model = Incident
        hoster_fields = ["node", "detail"]
        fields = [
            *("id", "cluster", "node", "cause", "message", "detail", "started_at", "ended_at", "devices"),
            *("proposed_credit", "unpriced_gpu_hours", "currency", "credits"),
        ]

    @extend_schema_field(AffectedDeviceSerializer(many=True))
    def get_devices(self, incident: Incident) -> Any:
        stays = [{"stay": stay, "total": total} for stay, total in self._impact(incident).stays]
        return AffectedDeviceSerializer(stays, many=True).data

    @extend_schema_field(exact(allow_null=True))
    def get_proposed_credit(self, incident: Incident) -> str | None:
        return None if (cost := self._credit(incident).cost) is None else f"{cost:f}"

    @extend_schema_field(exact())
    def get_unpriced_gpu_hours(self, incident: Incident) -> str:
        return f"{self._credit(incident).unpriced_gpu_hours:f}"

    def get_currency(self, incident: Incident) -> str:
        return self._credit(incident).currency

    @extend_schema_field(AdjustmentSerializer(many=True))
    def get_credits(self, incident: Incident) -> Any:
        return AdjustmentSerializer(self._impact(incident).booked, many=True, context=self.context).data

    def _credit(self, incident: Incident) -> Total:
        return self._impact(incident).credit

    def _impact(self, incident: Incident) -> incidents.Impact:
        return self.worked_out("impacts", incident, partial(incidents.impacts, self.caller))


class CreditSerializer(Strict):
    tenant = Reference(
        queryset=Tenant.objects.all(), required=False, help_text="All that it touched, if left out."
    )


class Incidents(Readable):
    """Hardware faults, newest first. A tenant sees those that touched its devices, without the node."""

    queryset = Incident.objects.select_related("cluster")
    serializer_class = IncidentSerializer
    tenants_may = "read"
    tenant_field = None
    newest_first = True
    filters = {
        "cluster": "cluster__name",
        "node": "node",
        "cause": "cause",
        "open": BooleanFilter("ended_at", "isnull"),
        "since": MomentFilter("started_at", "gte"),
    }

    def get_queryset(self) -> Any:
        rows = super().get_queryset()
        return incidents.seen_by(self.caller, rows) if self.caller else rows

    @extend_schema(request=CreditSerializer, parameters=[IDEMPOTENCY_KEY])
    @action(["POST"], detail=True, makes=Adjustment)
    def credit(self, request: Request, id: str) -> Response:
        """Book what is left of the proposed credit, as one adjustment for each tenant."""
        self.refuse_tenants()
        incident, values = self.get_object(), self.parsed(CreditSerializer)

        def write() -> dict[str, Any]:
            self.warnings += credits.book(incident, **values, actor=self.caller.actor).warnings
            return self.shown(incident).data

        return self.once(write)
