from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_view
from rest_framework import serializers

from clusters.models import Namespace
from core.errors import Invalid
from core.fields import validate_name
from tenants import default_cluster
from tenants.api.serializers import RowSerializer
from tenants.api.views import Managed
from workers.models import WorkerPool
from workers.pods import pools


class WorkerPoolStatus(serializers.Serializer[Any]):
    replicas = serializers.IntegerField(source="current_replicas")
    ready_replicas = serializers.IntegerField()
    reason = serializers.CharField(help_text="Empty when every worker is ready and up to date.")
    message = serializers.CharField()


class WorkerPoolSerializer(RowSerializer):
    namespace = serializers.CharField(validators=[validate_name])
    status = WorkerPoolStatus(source="*", read_only=True)

    class Meta:
        model = WorkerPool
        fields = [
            *("id", "name", "tenant", "cluster", "namespace", "image", "replicas", "command", "args", "env"),
            *("scratch_path", "scratch_size", "gpu_class", "gpus_per_worker", "spot", "template", "status"),
            *("created_at", "deleted_at"),
        ]
        extra_kwargs = {
            "tenant": {"required": False},
            "cluster": {"required": False},
            "template": {"allow_null": True},
        }

    def create(self, values: dict[str, Any]) -> WorkerPool:
        tenant = self.pop_tenant(values)
        cluster, name = default_cluster.choose(tenant, values.pop("cluster", None)), values.pop("namespace")
        namespace = Namespace.objects.filter(tenant=tenant, cluster=cluster, name=name).first()
        if namespace is None:
            raise Invalid("namespace", f"{tenant} has no namespace {name} in {cluster}.", "does_not_exist")
        return pools.create(namespace, **values, actor=self.caller.actor, by_tenant=bool(self.caller.tenant))

    def update(self, pool: WorkerPool, values: dict[str, Any]) -> WorkerPool:
        if values.get("namespace") == pool.namespace.name:
            del values["namespace"]
        return pools.update(pool, values, actor=self.caller.actor, by_tenant=bool(self.caller.tenant))


@extend_schema_view(
    destroy=extend_schema(
        parameters=[
            OpenApiParameter(
                "force",
                bool,
                description="Hosters only: forget it now, even if its Deployment can't be deleted.",
            )
        ]
    )
)
class WorkerPools(Managed):
    """Identical pods, kept as a Deployment. A pool counts its replicas times its GPUs in the quota."""

    queryset = WorkerPool.objects.select_related("tenant", "cluster", "namespace", "gpu_class")
    serializer_class = WorkerPoolSerializer
    tenants_may = "write"
    filters = {
        "name": "name",
        "tenant": "tenant__name",
        "cluster": "cluster__name",
        "namespace": "namespace__name",
        "gpu_class": "gpu_class__name",
    }

    def perform_destroy(self, pool: WorkerPool) -> None:
        if force := self.flag("force"):
            self.refuse_tenants()
        if left_behind := pools.delete(pool, actor=self.caller.actor, force=force):
            self.warnings.append(left_behind)
