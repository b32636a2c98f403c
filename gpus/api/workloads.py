from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from gpus.allocation import recall
from gpus.models import Workload
from tenants.api.schema import IDEMPOTENCY_KEY
from tenants.api.serializers import RowSerializer
from tenants.api.tenants import ReasonSerializer
from tenants.api.views import Readable


class WorkloadSerializer(RowSerializer):
    devices = serializers.ListField(child=serializers.CharField(), help_text="Their names.")

    class Meta:
        model = Workload
        fields = [
            "id",
            "tenant",
            "kind",
            "cluster",
            "namespace",
            "name",
            "group",
            "spot",
            "devices",
            "phase",
            "reason",
            "message",
        ]
        extra_kwargs = {"tenant": {"allow_null": False, "required": True}}


class Workloads(Readable):
    """Each GPU pod and VM, with its devices, its state and why it waits."""

    # Clients rely on every row having a tenant.
    queryset = Workload.objects.exclude(tenant=None).select_related("tenant", "cluster")
    serializer_class = WorkloadSerializer
    tenants_may = "read"
    filters = {
        "name": "name",
        "tenant": "tenant__name",
        "cluster": "cluster__name",
        "namespace": "namespace",
        "kind": "kind",
        "group": "group",
        "spot": "spot",
        "phase": "phase",
        "reason": "reason",
    }

    @extend_schema(request=ReasonSerializer, responses=WorkloadSerializer, parameters=[IDEMPOTENCY_KEY])
    @action(["POST"], detail=True)
    def stop(self, request: Request, id: str) -> Response:
        """Hosters only: the next pass deletes its pod, whatever a disruption budget says."""
        workload, values = self.get_object(), self.parsed(ReasonSerializer)

        def order() -> dict[str, Any]:
            self.warnings.append(recall.what_follows(workload))
            recall.stop_workload(workload, **values, actor=self.caller.actor)
            return self.shown(workload).data

        return self.once(order)
