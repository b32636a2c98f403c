from rest_framework import serializers

from gpus.models import Workload
from tenants.api.serializers import RowSerializer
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
