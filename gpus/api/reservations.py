from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.db.models import Prefetch
from drf_spectacular.utils import extend_schema, extend_schema_field
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from clusters.models import Cluster
from core import money
from core.errors import Forbidden
from gpus.allocation import booking_terms, queue, reservations, slots
from gpus.domain.offers import MAX_COUNT
from gpus.inventory import spot_terms
from gpus.models import GPUClass, GPUDevice, Reservation
from gpus.models.reservations import MAX_NODES
from tenants import default_cluster
from tenants.api.serializers import Moment, Money, Reference, RowSerializer, Strict
from tenants.api.views import Managed
from tenants.models import Tenant


class ReservationSerializer(RowSerializer):
    cost = serializers.SerializerMethodField(help_text="Of a commitment's whole window.")
    devices: Any = serializers.SlugRelatedField(
        slug_field="name", many=True, read_only=True, help_text="Its holds, one for each node, while it runs."
    )
    queue_position = serializers.SerializerMethodField(help_text="From 1, while it waits for capacity.")
    booked_nodes = serializers.ListField(
        child=serializers.CharField(), read_only=True, help_text="Until it starts."
    )

    class Meta:
        model = Reservation
        hoster_fields = ["fabric", "booked_nodes"]
        fields = [
            *("id", "name", "tenant", "cluster", "gpu_class", "namespace", "nodes", "gpus_per_node"),
            *("same_fabric", "overflow", "lend", "starts_at", "ends_at", "price_per_gpu_hour", "cost"),
            *("phase", "reason"),
            *("message", "at_risk", "earliest_start", "queue_position", "devices", "created_at", "ended_at"),
            *hoster_fields,
        ]
        extra_kwargs = {"tenant": {"required": False}, "cluster": {"required": False}}

    def create(self, values: dict[str, Any]) -> Reservation:
        tenant, by_hoster = self.pop_tenant(values), self.caller.sees_fleet
        if values.get("price_per_gpu_hour") is not None and not by_hoster:
            raise Forbidden("permission_denied", "Only the hoster can name a price.", "price_per_gpu_hour")
        cluster = default_cluster.choose(tenant, values.pop("cluster", None))
        made = reservations.create(tenant, cluster, **values, actor=self.caller.actor, by_hoster=by_hoster)
        return slots.outlook(made) if self.context.get("dry_run") else made

    def update(self, reservation: Reservation, values: dict[str, Any]) -> Reservation:
        return reservations.update(
            reservation, values, actor=self.caller.actor, by_hoster=self.caller.sees_fleet
        )

    @extend_schema_field(Money(20, 6, allow_null=True))
    def get_cost(self, reservation: Reservation) -> str | None:
        cost = booking_terms.cost_of(reservation)
        return None if cost is None else money.exact(cost)

    def get_queue_position(self, reservation: Reservation) -> int | None:
        first = next(iter(reservation.devices.all()), None)
        return self.context.setdefault("places", queue.Places()).of(first) if first else None


class SlotQuery(Strict):
    gpu_class = Reference(queryset=GPUClass.objects.all())
    nodes = serializers.IntegerField(min_value=1, max_value=MAX_NODES)
    gpus_per_node = serializers.IntegerField(min_value=1, max_value=MAX_COUNT)
    hours = serializers.DecimalField(None, None, min_value=Decimal(0), max_value=Decimal(10**6))
    same_fabric = serializers.BooleanField(default=False)
    not_before = Moment(required=False, help_text="Now, if left out.")
    cluster = Reference(queryset=Cluster.objects.all(), required=False)
    tenant = Reference(
        queryset=Tenant.objects.all(), required=False, help_text="Whose quotas and price count."
    )


class SlotSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    starts_at = Moment()
    ends_at = Moment()
    cost = Money(20, 6, allow_null=True)


class SlotMissSerializer(serializers.Serializer[Any]):
    cluster = serializers.CharField()
    reason = serializers.CharField()
    message = serializers.CharField()


class Slots(serializers.Serializer[Any]):
    results = SlotSerializer(many=True)
    misses = SlotMissSerializer(many=True, help_text="Why each of the other clusters has no slot.")


class Reservations(Managed):
    """Several nodes' GPUs for one namespace, all or nothing. With an end, it is a commitment."""

    queryset = Reservation.objects.select_related("tenant", "cluster", "gpu_class").prefetch_related(
        Prefetch("devices", GPUDevice.objects.order_by("pk"))
    )
    serializer_class = ReservationSerializer
    tenants_may = "write"
    filters = {
        "name": "name",
        "tenant": "tenant__name",
        "cluster": "cluster__name",
        "gpu_class": "gpu_class__name",
        "namespace": "namespace",
        "phase": "phase",
        "at_risk": "at_risk",
    }

    def warnings_about(self, created: Reservation) -> list[str]:
        return spot_terms.warnings_for(created)

    def perform_update(self, serializer: Any) -> None:
        reservation = serializer.save()
        self.warnings += spot_terms.warnings_for(reservation) if "lend" in serializer.validated_data else []

    def perform_destroy(self, reservation: Reservation) -> None:
        reservations.release(reservation, actor=self.caller.actor, by_hoster=self.caller.sees_fleet)

    @extend_schema(parameters=[SlotQuery], responses=Slots)
    @action(["GET"], detail=False, filter_backends=[], pagination_class=None)
    def slots(self, request: Request) -> Response:
        """The earliest start that could be booked in each cluster, and its cost."""
        self.refuse_parameters_but(*SlotQuery().fields)
        query = SlotQuery(data=request.query_params.dict(), context=self.get_serializer_context())
        query.is_valid(raise_exception=True)
        asked = {"tenant": self.caller.tenant, **query.validated_data}
        length = timedelta(seconds=round(asked.pop("hours") * 3600))
        found = slots.search(**asked, length=length, by_hoster=self.caller.sees_fleet)
        return Response(Slots(found).data)
