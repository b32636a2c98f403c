from typing import Any

from django.db.models import Q, QuerySet
from django_filters import ChoiceFilter
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from clusters import namespaces
from clusters.api.kubeconfigs import FetchedKubeconfig, KubeconfigRequest
from clusters.managed import kubeconfigs
from clusters.models import Kubeconfig, Namespace
from tenants import default_cluster
from tenants.api.schema import IDEMPOTENCY_KEY
from tenants.api.serializers import RowSerializer
from tenants.api.views import Creatable, Editable, Readable, Write


class NamespaceSerializer(RowSerializer):
    phase = serializers.SerializerMethodField(
        help_text="Ready once it exists in the cluster and, if it is managed, is set up. Else Pending."
    )
    reason = serializers.CharField(source="holdup", read_only=True)

    class Meta:
        model = Namespace
        fields = ["id", "tenant", "cluster", "name", "managed", "phase", "reason", "message", "created_at"]
        extra_kwargs = {"cluster": {"required": False}}

    def create(self, values: dict[str, Any]) -> Namespace:
        tenant = self.pop_tenant(values)
        return namespaces.assign(
            tenant,
            default_cluster.choose(tenant, values.pop("cluster", None)),
            values["name"],
            actor=self.caller.actor,
            managed=values.get("managed", False),
        )

    def update(self, namespace: Namespace, values: dict[str, Any]) -> Namespace:
        return namespaces.update(namespace, values, actor=self.caller.actor)

    def get_phase(self, namespace: Namespace) -> str:
        return "Pending" if namespace.holdup else "Ready"


class PhaseFilter(ChoiceFilter):
    def filter(self, rows: QuerySet[Namespace], phase: str) -> QuerySet[Namespace]:
        is_ready = Q(exists=True, reason="")
        return rows.filter(is_ready if phase == "Ready" else ~is_ready) if phase else rows


class Assignments(Readable, Creatable, Editable):
    """The part of the route that needs no knowledge of holds."""

    queryset = Namespace.objects.select_related("tenant", "cluster")
    serializer_class = NamespaceSerializer
    tenants_may = "read"
    filters = {
        "name": "name",
        "tenant": "tenant__name",
        "cluster": "cluster__name",
        "managed": "managed",
        "phase": PhaseFilter("exists", choices=[(p, p) for p in ("Ready", "Pending")]),
    }

    def warnings_about(self, created: Namespace) -> list[str]:
        warning = created.managed and namespaces.handover_warning(created.cluster, created.name)
        return [warning] if warning else []

    @extend_schema(request=KubeconfigRequest, responses=FetchedKubeconfig, parameters=[IDEMPOTENCY_KEY])
    @action(["POST"], detail=True, makes=Kubeconfig)
    def kubeconfig(self, request: Request, id: str) -> Response:
        """A short-lived kubeconfig for a managed namespace. It ends with this token, and with its maker's access."""
        namespace, asked = self.get_object(), self.parsed(KubeconfigRequest)

        def prepare() -> Write:
            row, text = kubeconfigs.issue(namespace, by=self.caller, **asked)
            fetched = FetchedKubeconfig({"id": row.pk, "expires_at": row.expires_at, "kubeconfig": text})
            return lambda: fetched.data

        return self.prepared_once(prepare, ("kubeconfig",))
