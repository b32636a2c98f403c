from typing import Any
from uuid import UUID

from django.db.models import QuerySet
from django_filters.rest_framework import CharFilter
from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.api.serializers import Money, RowSerializer
from tenants.api.views import Deletable, Managed, Readable
from workers.machines import pools
from workers.machines.lifecycle import actions
from workers.machines.pools import spend
from workers.models import Machine, MachinePool


class MachinePoolStatus(serializers.Serializer[Any]):
    replicas = serializers.IntegerField(help_text="Its machines, in any phase.")
    ready_replicas = serializers.IntegerField(help_text="Those that are Ready and have no `trouble`.")
    reason = serializers.CharField(help_text="Why it doesn't have the machines it wants, if it doesn't.")
    message = serializers.CharField()
    failures = serializers.IntegerField(help_text="Machines that failed in a row.")
    price_per_hour = Money(allow_null=True, help_text="Of one machine, in USD.")
    hourly_spend = Money(help_text="In USD.")


class MachinePoolSerializer(RowSerializer):
    status = serializers.SerializerMethodField()

    class Meta:
        model = MachinePool
        fields = [
            *("id", "name", "cluster", "credential", "region", "instance_type", "image", "spot", "options"),
            *("volumes", "labels", "taints", "install_driver", "join_method", "join_url", "replicas"),
            *("batch_size", "gpu_class", "min_replicas", "max_replicas", "max_hourly_spend", "idle_seconds"),
            *("launch_timeout_seconds", "join_timeout_seconds", "gpu_timeout_seconds", "status"),
            *("created_at", "deleted_at"),
        ]

    def create(self, values: dict[str, Any]) -> MachinePool:
        return pools.create(**values, actor=self.caller.actor)

    def update(self, pool: MachinePool, values: dict[str, Any]) -> MachinePool:
        return pools.update(pool, values, actor=self.caller.actor)

    @extend_schema_field(MachinePoolStatus)
    def get_status(self, pool: MachinePool) -> dict[str, Any]:
        machines, blueprint = pool.machines.all(), pool.blueprint
        status = {
            "replicas": len(machines),
            "ready_replicas": sum(machine.is_working for machine in machines),
            "reason": pool.reason,
            "message": pool.message,
            "failures": pool.failures,
            "price_per_hour": blueprint and blueprint.price,
            "hourly_spend": spend.per_hour(machines),
        }
        return MachinePoolStatus(status).data


class MachinePools(Managed):
    """Cloud GPU machines, kept joined to a cluster. With a class and `max_replicas`, it grows on demand."""

    queryset = MachinePool.objects.select_related("cluster", "credential", "gpu_class").prefetch_related(
        "machines"
    )
    serializer_class = MachinePoolSerializer
    filters = {
        "name": "name",
        "cluster": "cluster__name",
        "credential": "credential__name",
        "gpu_class": "gpu_class__name",
    }

    def consult(self, values: dict[str, Any]) -> None:
        self.consulted = pools.consult(values)

    def warnings_about(self, created: MachinePool) -> list[str]:
        # The saved pool has no quote yet.
        return pools.warnings_for(self.consulted)

    def perform_update(self, serializer: Any) -> None:
        consulted = pools.consult(serializer.validated_data, serializer.instance)
        serializer.save()
        self.warnings += pools.warnings_for(consulted)

    def perform_destroy(self, pool: MachinePool) -> None:
        pools.delete(pool, actor=self.caller.actor)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def retry(self, request: Request, id: str) -> Response:
        """Close the circuit breaker, end any pause, and retry its failed machines."""
        return self.shown(pools.retry(self.get_object(), actor=self.caller.actor))


class MachineSerializer(RowSerializer):
    pool = serializers.UUIDField(source="pool_id", read_only=True)
    pool_name = serializers.CharField(source="pool.name", read_only=True)

    class Meta:
        model = Machine
        fields = read_only_fields = [
            *("id", "name", "pool", "pool_name", "phase", "step", "message", "external_id", "key_id"),
            *("volume_ids", "ip_address", "node", "price_per_hour", "deadline", "created_at", "ready_at"),
            *("idle_since", "trouble"),
        ]


class Login(serializers.Serializer[Any]):
    user = serializers.CharField()
    address = serializers.CharField()
    private_key = serializers.CharField()


def _in_pool(machines: QuerySet[Machine], field: str, value: str) -> QuerySet[Machine]:
    try:
        return machines.filter(pool=UUID(value))
    except ValueError:
        return machines.filter(pool__name=value)


@extend_schema_view(
    destroy=extend_schema(
        parameters=[
            OpenApiParameter("force", bool, description="Skip the drain. Devices on its Node are Lost.")
        ]
    )
)
class Machines(Readable, Deletable):
    """The machines of the pools. Deleting one drains it first."""

    queryset = Machine.objects.select_related("pool")
    serializer_class = MachineSerializer
    filters = {
        "name": "name",
        "pool": CharFilter(method=_in_pool, label="Its id or name"),
        "cluster": "pool__cluster__name",
        "phase": "phase",
        "node": "node",
    }

    def perform_destroy(self, machine: Machine) -> None:
        actions.delete(machine, actor=self.caller.actor, force=self.flag("force"))

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def retry(self, request: Request, id: str) -> Response:
        """Take a failed step again, with a new deadline."""
        return self.shown(actions.retry(self.get_object(), actor=self.caller.actor))

    @extend_schema(request=None, responses=Login)
    @action(["POST"], detail=True, url_path="ssh-key")
    def ssh_key(self, request: Request, id: str) -> Response:
        """Download its private SSH key. Every download is an event."""
        login = actions.download_key(self.get_object(), actor=self.caller.actor)
        return Response(Login(login).data, headers={"Cache-Control": "no-store"})
