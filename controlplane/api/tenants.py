"""The tenants' route, with the action that needs to know of their GPUs."""

from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from gpus.allocation import termination
from tenants import terminations
from tenants.api import tenants
from tenants.api.schema import DRY_RUN, IDEMPOTENCY_KEY
from tenants.api.tenants import ReasonSerializer, TenantSerializer


class TerminateSerializer(ReasonSerializer):
    grace_seconds = serializers.IntegerField(
        min_value=0,
        max_value=terminations.LONGEST_GRACE_SECONDS,
        required=False,
        help_text="How long its work may go on. A day, if left out.",
    )


class TakenSerializer(serializers.Serializer[Any]):
    tenant = serializers.CharField()
    cluster = serializers.CharField()
    kind = serializers.CharField(help_text="`pod`, `vm`, `pool`, `gpu-device` or `reservation`.")
    name = serializers.CharField(help_text="With its namespace, if it has one.")


class EffectsSerializer(serializers.Serializer[Any]):
    stops = TakenSerializer(many=True)
    releases = TakenSerializer(many=True)
    stays = serializers.ListField(child=serializers.CharField())


class TerminatedTenantSerializer(TenantSerializer):
    """Only describes the answer."""

    effects = EffectsSerializer(read_only=True, help_text="What the end of the grace does, as things stand.")

    class Meta(TenantSerializer.Meta):
        fields = [*TenantSerializer.Meta.fields, "effects"]


class Tenants(tenants.Tenants):
    """Customers. A tenant's token sees only its own."""

    dry_runs = ("create", "terminate")

    @extend_schema(
        request=TerminateSerializer,
        responses=TerminatedTenantSerializer,
        parameters=[DRY_RUN, IDEMPOTENCY_KEY],
    )
    @action(["POST"], detail=True)
    def terminate(self, request: Request, name: str) -> Response:
        """Suspend it, and after a grace take back all its GPUs and its children's. Disks stay."""
        tenant, values = self.get_object(), self.parsed(TerminateSerializer)

        def schedule() -> dict[str, Any]:
            effects = termination.effects_on(tenant)
            self.warnings += effects.warnings
            if "grace_seconds" in values and terminations.is_stopping(tenant):
                self.warnings.append("Its grace is over already, so the new one was ignored.")
            terminations.terminate(tenant, **values, actor=self.caller.actor)
            return {**self.shown(tenant).data, "effects": EffectsSerializer(effects).data}

        return self.rehearsed(schedule) if self.flag("dry_run") else self.once(schedule)
