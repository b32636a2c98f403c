from collections.abc import Callable
from decimal import Decimal
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from core import money
from core.errors import Invalid
from core.fields import validate_name
from tenants.api.schema import IDEMPOTENCY_KEY
from tenants.api.serializers import Money, RowSerializer
from tenants.api.views import ByName, Creatable, Deletable, Managed, Readable
from workers.models import VM, SSHKey, VMImage
from workers.terms import VMPhase
from workers.vms import images, orders, prerequisites, quotes, removal, ssh_keys


class VMImageSerializer(RowSerializer):
    class Meta:
        model = VMImage
        fields = ["id", "name", "url", "user", "min_disk_gib", "max_disk_gib", "created_at"]

    def create(self, values: dict[str, Any]) -> VMImage:
        return images.create(**values, actor=self.caller.actor)

    def update(self, image: VMImage, values: dict[str, Any]) -> VMImage:
        return images.update(image, values, actor=self.caller.actor)


class VMImages(ByName, Managed):
    """The disk images that VMs are made from."""

    queryset = VMImage.objects.all()
    serializer_class = VMImageSerializer
    tenants_may = "read"
    tenant_field = None
    filters = {"name": "name"}


class SSHKeySerializer(RowSerializer):
    class Meta:
        model = SSHKey
        fields = ["id", "name", "tenant", "public_key", "fingerprint", "created_at"]
        extra_kwargs = {"tenant": {"required": False}}

    def create(self, values: dict[str, Any]) -> SSHKey:
        return ssh_keys.create(self.pop_tenant(values), **values, actor=self.caller.actor)


class SSHKeys(Readable, Creatable, Deletable):
    """Public keys for new VMs. Deleting one doesn't take it out of the VMs that have it."""

    queryset = SSHKey.objects.select_related("tenant")
    serializer_class = SSHKeySerializer
    tenants_may = "write"
    filters = {"name": "name", "tenant": "tenant__name", "fingerprint": "fingerprint"}


class SSHAddress(serializers.Serializer[Any]):
    host = serializers.CharField(source="ssh_host")
    port = serializers.IntegerField(source="ssh_port")
    user = serializers.CharField(source="ssh_user")


class KeyNames(serializers.ListField):
    child = serializers.CharField(validators=[validate_name])

    def get_attribute(self, vm: VM) -> list[str]:
        return sorted(vm.public_keys)


class VMSerializer(RowSerializer):
    namespace = serializers.CharField(
        required=False, validators=[validate_name], help_text="By default, the tenant's first."
    )
    ssh_keys = KeyNames(max_length=orders.MOST_KEYS, help_text="The names of the keys that may log in.")
    user_data = serializers.CharField(
        write_only=True,
        required=False,
        allow_blank=True,
        trim_whitespace=False,
        help_text="For cloud-init, on the first boot. It is stored encrypted, and never shown.",
    )
    ssh = serializers.SerializerMethodField(help_text="Null until it has an address.")
    cost_per_hour = serializers.SerializerMethodField(help_text="While it runs. Null is unpriced.")
    cost_per_hour_stopped = serializers.SerializerMethodField()

    class Meta:
        model = VM
        fields = [
            *("id", "name", "tenant", "cluster", "namespace", "gpu_class", "count", "cores", "memory_mib"),
            *(
                "image",
                "disk_gib",
                "ssh_keys",
                "user_data",
                "keep_gpus",
                "spot",
                "phase",
                "reason",
                "message",
            ),
            *("ssh", "cost_per_hour", "cost_per_hour_stopped", "created_at", "deleted_at"),
            *("should_run", "disk_lost_at"),
        ]
        extra_kwargs = {name: {"required": False} for name in ("tenant", "cluster", "disk_gib")}

    def locate(self, values: dict[str, Any]) -> None:
        tenant, cluster = self.pop_tenant(values), values.pop("cluster", None)
        values["namespace"] = orders.namespace_for(tenant, cluster, values.get("namespace", ""))

    def create(self, values: dict[str, Any]) -> VM:
        vm = orders.create(**values, actor=self.caller.actor)
        if self.context.get("dry_run"):
            wait = quotes.outlook(vm)
            vm.phase = VMPhase.WAITING if wait else vm.phase
            vm.reason, vm.message = wait[:2] if wait else ("", "It would start now.")
        return vm

    def update(self, vm: VM, values: dict[str, Any]) -> VM:
        if values.get("namespace") == vm.namespace.name:
            del values["namespace"]
        is_other = {"ssh_keys": {*values.pop("ssh_keys", vm.public_keys)} != {*vm.public_keys}}
        for field, has_changed in (is_other | {"user_data": values.pop("user_data", "")}).items():
            if has_changed:
                raise Invalid(
                    field, "cloud-init reads this on the first boot only, so it can't change.", "immutable"
                )
        return orders.update(vm, values, actor=self.caller.actor)

    @extend_schema_field(SSHAddress(allow_null=True))
    def get_ssh(self, vm: VM) -> Any:
        return SSHAddress(vm).data if vm.ssh_host else None

    @extend_schema_field(Money(20, 6, allow_null=True))
    def get_cost_per_hour(self, vm: VM) -> str | None:
        return _shown(quotes.running_cost(vm))

    @extend_schema_field(Money(20, 6, allow_null=True))
    def get_cost_per_hour_stopped(self, vm: VM) -> str | None:
        return _shown(quotes.stopped_cost(vm))


def _shown(cost: Decimal | None) -> str | None:
    return None if cost is None else money.exact(cost)


FORCE = OpenApiParameter("force", bool, description="Hosters only: forget it now, whatever is left of it.")


@extend_schema_view(destroy=extend_schema(parameters=[FORCE]))
class VMs(Managed):
    """GPU machines to log in to. Changing `gpu_class` or `count` resizes one, and deleting one deletes its disk."""

    queryset = VM.objects.select_related(
        "tenant", "cluster", "namespace", "gpu_class", "image"
    ).prefetch_related("tenant__prices")
    serializer_class = VMSerializer
    tenants_may = "write"
    filters = {
        "name": "name",
        "tenant": "tenant__name",
        "cluster": "cluster__name",
        "namespace": "namespace__name",
        "gpu_class": "gpu_class__name",
        "image": "image__name",
        "phase": "phase",
        "reason": "reason",
    }

    def consult(self, values: dict[str, Any]) -> None:
        self.get_serializer().locate(values)  # type: ignore[attr-defined]
        prerequisites.refuse_unless_met(values["namespace"].cluster)

    def perform_destroy(self, vm: VM) -> None:
        if not self.flag("force"):
            orders.delete(vm, actor=self.caller.actor)
            return
        self.refuse_tenants()
        if left_behind := removal.delete_by_force(vm, actor=self.caller.actor):
            self.warnings.append(left_behind)

    @extend_schema(request=None, parameters=[IDEMPOTENCY_KEY])
    @action(["POST"], detail=True)
    def start(self, request: Request, id: str) -> Response:
        """Start it, unless it is meant to run already."""
        return self._order(orders.start)

    @extend_schema(request=None, parameters=[IDEMPOTENCY_KEY])
    @action(["POST"], detail=True)
    def stop(self, request: Request, id: str) -> Response:
        """Shut its guest down. Its disk and address stay, and with `keep_gpus` so do its GPUs."""
        return self._order(orders.stop)

    @extend_schema(request=None, parameters=[IDEMPOTENCY_KEY])
    @action(["POST"], detail=True)
    def restart(self, request: Request, id: str) -> Response:
        """Shut its guest down, and start it again."""
        return self._order(orders.restart)

    def _order(self, order: Callable[..., VM]) -> Response:
        vm = self.get_object()
        return self.once(lambda: self.shown(order(vm, actor=self.caller.actor)).data)
