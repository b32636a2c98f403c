from copy import copy
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema, extend_schema_field, extend_schema_view
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from clusters import enrolment, pass_state
from clusters.enrolment import registration
from clusters.kube import kubeconfig
from clusters.models import Cluster, Health, PassState
from gpus.allocation import stranded_holds
from gpus.billing import settling
from gpus.inventory import cluster_changes
from tenants import records
from tenants.api.serializers import Moment, RowSerializer
from tenants.api.views import ByName, Managed

CONFIRM = OpenApiParameter("confirm", bool, description="Go ahead although tenants have holds there.")
FORCE = OpenApiParameter("force", bool, description="Forget a cluster that can't be reached and cleaned up.")


class PassSerializer(serializers.ModelSerializer[PassState]):
    class Meta:
        model = PassState
        fields = ["finished_at", "succeeded_at", "seconds", "error"]


class ClusterSerializer(RowSerializer):
    kubeconfig = serializers.CharField(
        write_only=True,
        required=False,
        trim_whitespace=False,
        help_text="An administrator's, with embedded credentials. Used once to make gpuplane's account, never stored.",
    )
    health = serializers.ChoiceField(Health.choices, source="passes.health", read_only=True)
    enforcing = serializers.BooleanField(
        source="passes.is_enforcing",
        read_only=True,
        help_text="Whether the webhooks are installed. It follows `mode` with the next pass that succeeds.",
    )
    last_pass = PassSerializer(source="passes", read_only=True)
    settled_until = serializers.SerializerMethodField(help_text="No usage before this can still change.")

    class Meta:
        model = Cluster
        hoster_fields = [
            *("exempt_namespaces", "default_tenant", "schedulers", "kubevirt_controller", "admission_url"),
            *("ssh_service_type", "ssh_host", "storage_class", "tenant_api_url"),
            *("class_fallback", "server", "enforcing", "last_pass", "settled_until", "kubeconfig"),
        ]
        fields = ["name", "mode", "health", *hoster_fields]

    @extend_schema_field(Moment())
    def get_settled_until(self, cluster: Cluster) -> str | None:
        return Moment().to_representation(self.worked_out("settled", cluster, settling.of).until)

    def create(self, values: dict[str, Any]) -> Cluster:
        return enrolment.add(**values, actor=self.caller.actor)

    def update(self, cluster: Cluster, values: dict[str, Any]) -> Cluster:
        actor, confirmed = self.caller.actor, "view" in self.context and self.context["view"].flag("confirm")
        if pasted := values.pop("kubeconfig", ""):
            # Renewing writes to the cluster and can't be taken back, so rehearse the rest first.
            with records.rehearsal():
                cluster_changes.update(copy(cluster), values, actor=actor, confirmed=confirmed)
            with kubeconfig.from_text(pasted) as operator:
                enrolment.renew(cluster, operator=operator, actor=actor)
        return cluster_changes.update(cluster, values, actor=actor, confirmed=confirmed)


@extend_schema_view(
    update=extend_schema(parameters=[CONFIRM]),
    partial_update=extend_schema(parameters=[CONFIRM]),
    destroy=extend_schema(parameters=[CONFIRM, FORCE]),
)
class Clusters(ByName, Managed):
    """The Kubernetes clusters that gpuplane manages."""

    queryset = Cluster.objects.select_related("passes", "default_tenant")
    serializer_class = ClusterSerializer
    tenants_may = "read"
    tenant_field = None
    filters = {"name": "name", "mode": "mode", "default_tenant": "default_tenant__name"}

    def consult(self, values: dict[str, Any]) -> None:
        if pasted := values.pop("kubeconfig", ""):
            with kubeconfig.from_text(pasted) as operator:
                if not self.flag("dry_run"):
                    values |= registration.sign_in(values["name"], operator)

    def perform_update(self, serializer: Any) -> None:
        before = serializer.instance.default_tenant
        cluster = serializer.save()
        self.warnings += stranded_holds.after_default_tenant(before, cluster, actor=self.caller.actor)
        if cluster.passes.is_in_trouble and (lag := cluster_changes.mode_lag(cluster)):
            self.warnings.append(lag)

    def perform_destroy(self, cluster: Cluster) -> None:
        self.warnings += cluster_changes.remove(
            cluster, actor=self.caller.actor, confirmed=self.flag("confirm"), force=self.flag("force")
        )

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def reconcile(self, request: Request, name: str) -> Response:
        """Ask for a full pass now."""
        cluster = self.get_object()
        pass_state.request_pass(cluster.pk, full=True)
        return self.shown(cluster)
