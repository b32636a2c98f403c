from collections.abc import Callable
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from gpus.api.devices import DeviceSerializer
from gpus.api.reservations import ReservationSerializer
from gpus.inventory import drains, health, maintenance
from gpus.models import Node
from tenants.api.serializers import RowSerializer, Strict
from tenants.api.views import Readable


class NodeSerializer(RowSerializer):
    gpus = serializers.DictField(
        child=serializers.DictField(child=serializers.IntegerField()),
        read_only=True,
        help_text="By class: allocatable, in_use, held_idle, used_by_others, free and unavailable, and the "
        "unhealthy ones, which are not allocatable.",
    )
    earmarked = serializers.DictField(
        child=serializers.IntegerField(),
        read_only=True,
        help_text="By class, the unavailable GPUs that are kept for someone.",
    )
    spot = serializers.DictField(
        child=serializers.DictField(child=serializers.IntegerField()),
        read_only=True,
        help_text="By class, the GPUs that are running spot work, and how many of those are lent. In `gpus` they "
        "count as free, unavailable or held idle.",
    )
    fabrics = serializers.DictField(child=serializers.CharField(), read_only=True, help_text="By class.")
    quarantined = serializers.BooleanField(read_only=True)

    class Meta:
        model = Node
        fields = [
            *("id", "cluster", "name", "ready", "cordoned", "draining_since", "short_since", "gpus"),
            *("earmarked", "spot", "fabrics"),
            *("health", "health_cause", "health_message", "health_since"),
            *("quarantined", "quarantine", "quarantine_reason", "quarantined_since"),
        ]


class QuarantineSerializer(Strict):
    reason = serializers.CharField(required=False, allow_blank=True, max_length=health.LONGEST_REASON)


class PodWithoutDeviceSerializer(serializers.Serializer[Any]):
    namespace = serializers.CharField(source="pod.namespace")
    name = serializers.CharField(source="pod.name")
    gpus = serializers.IntegerField()


class DrainSerializer(serializers.Serializer[Any]):
    idle = DeviceSerializer(many=True, help_text="These move as soon as another node has room.")
    in_use = DeviceSerializer(many=True, help_text="Their workloads are evicted.")
    without_device = PodWithoutDeviceSerializer(many=True, help_text="GPU pods that you must stop yourself.")
    bookings = ReservationSerializer(many=True, help_text="These move to other nodes, or else are at risk.")


class RemainingSerializer(serializers.Serializer[Any]):
    subject = serializers.CharField()
    message = serializers.CharField()
    blocked = serializers.BooleanField(source="is_blocked")


class ProgressSerializer(serializers.Serializer[Any]):
    safe_to_power_off = serializers.BooleanField(source="is_safe_to_power_off")
    blocked = serializers.BooleanField(source="is_blocked")
    stalled = serializers.CharField(help_text="Why gpuplane can't carry the drain on, if it can't.")
    remaining = RemainingSerializer(many=True)
    other_pods = serializers.ListField(child=serializers.CharField(), help_text="Without GPUs. They stay.")


class Nodes(Readable):
    """Every node, as the last pass saw it."""

    queryset = Node.objects.select_related("cluster")
    serializer_class = NodeSerializer
    filters = {"name": "name", "cluster": "cluster__name", "health": "health"}
    dry_runs = ("drain",)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def cordon(self, request: Request, id: str) -> Response:
        """Place nothing new here. Devices stay."""
        return self._do(maintenance.cordon)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def uncordon(self, request: Request, id: str) -> Response:
        """Put it back in service. This also ends a drain."""
        return self._do(maintenance.uncordon)

    @extend_schema(request=None, responses=DrainSerializer, parameters=[OpenApiParameter("dry_run", bool)])
    @action(["POST"], detail=True)
    def drain(self, request: Request, id: str) -> Response:
        """Cordon it, evict its GPU workloads and move its holds. Answers with whose those are."""
        node = self.get_object()
        effect = maintenance.drain_effect(node)
        if not self.flag("dry_run"):
            maintenance.drain(node, actor=self.caller.actor)
        return Response(DrainSerializer(effect, context=self.get_serializer_context()).data)

    @extend_schema(responses=ProgressSerializer)
    @action(["GET"], detail=True, url_path="drain-progress")
    def drain_progress(self, request: Request, id: str) -> Response:
        """What is still on it, what blocks its drain, and whether it is safe to power off."""
        return Response(ProgressSerializer(drains.progress(self.get_object())).data)

    @extend_schema(request=QuarantineSerializer)
    @action(["POST"], detail=True)
    def quarantine(self, request: Request, id: str) -> Response:
        """Place nothing new here, and move its idle holds, until it is restored. Running work stays."""
        return self.shown(
            health.quarantine(self.get_object(), actor=self.caller.actor, **self.parsed(QuarantineSerializer))
        )

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def restore(self, request: Request, id: str) -> Response:
        """End its quarantine, and accept the GPUs that it has now as what it should have."""
        return self.shown(health.restore(self.get_object(), actor=self.caller.actor))

    def _do(self, change: Callable[..., None]) -> Response:
        node = self.get_object()
        change(node, actor=self.caller.actor)
        return self.shown(node)
