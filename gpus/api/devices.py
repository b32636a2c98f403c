from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from clusters.models import Cluster
from clusters.objects import names
from clusters.validation import validate_object_name
from core.errors import Invalid
from core.fields import validate_name
from gpus.allocation import devices, queue, stranded_holds
from gpus.domain.phases import DeviceType, Phase
from gpus.inventory import availability, spot_terms
from gpus.models import GPUDevice
from tenants import default_cluster
from tenants.api.serializers import Reference, RowSerializer, Strict
from tenants.api.views import Managed
from tenants.models import Tenant


class VmReference(Strict):
    """Stored as namespace/name."""

    namespace = serializers.CharField(validators=[validate_name])
    name = serializers.CharField(validators=[validate_object_name])

    def run_validation(self, data: Any = serializers.empty) -> str:
        vm = super().run_validation(data)
        if vm is not None and len(vm) < 2:
            raise serializers.ValidationError("Give both the namespace and the name.")
        return f"{vm['namespace']}/{vm['name']}" if vm else ""

    def to_representation(self, stored: str) -> Any:
        return dict(zip(("namespace", "name"), stored.split("/"), strict=True)) if stored else None


class SharedWith(serializers.CharField):
    """A namespace, or null."""

    def run_validation(self, data: Any = serializers.empty) -> str:
        return super().run_validation(data) or ""

    def to_representation(self, stored: str) -> Any:
        return stored or None


class AttachedTo(serializers.Serializer[Any]):
    kind = serializers.CharField()
    namespace = serializers.CharField()
    name = serializers.CharField()
    uid = serializers.SerializerMethodField(help_text="Null until a pass has seen the workload.")

    def get_uid(self, attachment: Any) -> str | None:
        return attachment.uid or None


class DeviceSerializer(RowSerializer):
    for_vm = VmReference(required=False, allow_null=True)
    attached_to = AttachedTo(source="attachment", read_only=True, allow_null=True)
    for_namespace = SharedWith(
        required=False,
        allow_null=True,
        allow_blank=True,
        validators=[validate_name],
        help_text="Shares the hold: any workload there that asks for its class runs inside it.",
    )
    within: Any = serializers.SlugRelatedField(
        slug_field="name", read_only=True, allow_null=True, help_text="The shared hold whose GPUs it uses."
    )
    reservation = serializers.SerializerMethodField(help_text="The one that it is part of, or runs inside.")
    queue_position = serializers.SerializerMethodField(help_text="From 1, while it waits for capacity.")
    node = serializers.SerializerMethodField(help_text="A Lost device shows the node it was on.")

    class Meta:
        model = GPUDevice
        hoster_fields = ["node", "exclusions"]
        fields = [
            *("id", "name", "tenant", "cluster", "gpu_class", "count", "type", "for_vm", "phase", "reason"),
            *("message", "queue_position", "degraded", "attached_to", "for_namespace", "overflow"),
            *("occupied", "within", "reservation", "lend", "lent", "spot", "expires_at", "on_expiry"),
            *("released_at", "created_at", *hoster_fields),
        ]
        extra_kwargs = {"tenant": {"required": False}, "cluster": {"required": False}}

    def create(self, values: dict[str, Any]) -> GPUDevice:
        if self.initial_data.get("spot") is True:
            raise Invalid("spot", f"A hold can't be spot. Annotate a pod or a VM with {names.SPOT} instead.")
        tenant = self.pop_tenant(values)
        device = devices.order(
            tenant,
            default_cluster.choose(tenant, values.pop("cluster", None)),
            **values,
            actor=self.caller.actor,
        )
        if self.context.get("dry_run"):
            wait = availability.outlook(device.cluster, device.gpu_class, device.count)
            device.phase = Phase.PENDING if wait else Phase.BOUND
            device.reason, device.message = wait[:2] if wait else ("", "It would be placed now.")
        return device

    def update(self, device: GPUDevice, values: dict[str, Any]) -> GPUDevice:
        return devices.update(device, values, actor=self.caller.actor)

    @extend_schema_field(serializers.CharField(allow_null=True))
    def get_node(self, device: GPUDevice) -> str | None:
        return device.node or None

    def get_reservation(self, device: GPUDevice) -> str | None:
        reservation = (device.within or device).reservation
        return reservation.name if reservation else None

    def get_queue_position(self, device: GPUDevice) -> int | None:
        return self.context.setdefault("places", queue.Places()).of(device)


class Hold(Strict):
    name = serializers.CharField(
        required=False, validators=[validate_name], help_text="A new name for the device."
    )


class BulkHold(Strict):
    """Without `ids`, every running VM's on-demand device that the other fields allow."""

    ids = serializers.ListField(child=serializers.UUIDField(), required=False, max_length=1000)
    tenant = Reference(queryset=Tenant.objects.all(), required=False)
    cluster = Reference(queryset=Cluster.objects.all(), required=False)
    namespace = serializers.CharField(required=False)


class HeldDevices(serializers.Serializer[Any]):
    results = DeviceSerializer(many=True)


class Move(Strict):
    node = serializers.CharField(required=False, max_length=253, help_text="Any other node, if left out.")


@extend_schema_view(
    destroy=extend_schema(
        parameters=[OpenApiParameter("force", bool, description="Hosters only: don't wait for its workload.")]
    )
)
class Devices(Managed):
    """GPUs of one class on one node. Creating one orders a hold, and deleting it releases the hold."""

    queryset = GPUDevice.objects.select_related(
        "tenant", "cluster", "gpu_class", "attachment", "reservation", "within__reservation"
    )
    serializer_class = DeviceSerializer
    tenants_may = "write"
    filters = {
        "name": "name",
        "tenant": "tenant__name",
        "cluster": "cluster__name",
        "gpu_class": "gpu_class__name",
        "phase": "phase",
        "reason": "reason",
        "type": "type",
        "node": "node",
        "for_vm": "for_vm",
        "for_namespace": "for_namespace",
        "reservation": "reservation__name",
        "within": "within__name",
        "lend": "lend",
        "spot": "spot",
    }

    def warnings_about(self, created: GPUDevice) -> list[str]:
        return stranded_holds.warnings_for(created) + spot_terms.warnings_about_order(created)

    def perform_update(self, serializer: Any) -> None:
        device = serializer.save()
        self.warnings += spot_terms.warnings_for(device) if "lend" in serializer.validated_data else []

    def perform_destroy(self, device: GPUDevice) -> None:
        if force := self.flag("force"):
            self.refuse_tenants()
        devices.release(device, actor=self.caller.actor, force=force)

    @extend_schema(request=Hold)
    @action(["POST"], detail=True)
    def hold(self, request: Request, id: str) -> Response:
        """Turn a running VM's on-demand device into a hold for that VM, without stopping it."""
        return self.shown(devices.hold(self.get_object(), **self.parsed(Hold), actor=self.caller.actor))

    @extend_schema(request=BulkHold, responses=HeldDevices, operation_id="gpu_devices_hold_all")
    @action(["POST"], detail=False, url_path="hold")
    def hold_all(self, request: Request) -> Response:
        """Hold the devices of many running VMs: all of them, or none."""
        asked = self.parsed(BulkHold)
        lookups = {"ids": "pk__in", "namespace": "attachment__namespace"}
        chosen = self.get_queryset().filter(
            **{lookups.get(name, name): value for name, value in asked.items()}
        )
        if "ids" not in asked:
            chosen = chosen.filter(
                type=DeviceType.ON_DEMAND,
                phase=Phase.ATTACHED,
                attachment__kind=names.VMI,
                within=None,
                spot=False,
            )
        elif unknown := set(asked["ids"]) - {device.pk for device in chosen}:
            raise Invalid("ids", f"There is no device {min(unknown)}.", "does_not_exist")
        held = devices.hold_all(list(chosen), actor=self.caller.actor)
        rows = self.get_queryset().filter(pk__in=[device.pk for device in held])
        return Response({"results": self.get_serializer(rows, many=True).data})

    @extend_schema(request=Move)
    @action(["POST"], detail=True)
    def move(self, request: Request, id: str) -> Response:
        """Hosters only: move an idle hold to another node."""
        device = self.get_object()
        self.refuse_tenants()
        return self.shown(devices.move(device, **self.parsed(Move), actor=self.caller.actor))

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def promote(self, request: Request, id: str) -> Response:
        """Hosters only: move it to the front of its queue, with its group or reservation."""
        device = self.get_object()
        self.refuse_tenants()
        return self.shown(queue.promote(device, actor=self.caller.actor))

    @extend_schema(request=None, responses={202: None, 204: None})
    @action(["POST"], detail=True)
    def release(self, request: Request, id: str) -> Response:
        """The same as deleting it."""
        return self.destroy(request)
