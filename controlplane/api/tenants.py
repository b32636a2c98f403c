from typing import Any

from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from clusters.api.namespaces import NamespaceSerializer
from clusters.models import Namespace
from gpus import quotas, tenancy
from gpus.api.quotas import QuotaSerializer
from tenants import family
from tenants.api.access import Caller
from tenants.api.serializers import Resource
from tenants.api.views import ByName, Managed
from tenants.models import Role, Tenant


class TenantSerializer(Resource):
    class Meta:
        model = Tenant
        fields = [
            "id",
            "name",
            "parent",
            "external_id",
            "default_cluster",
            "suspended",
            "vgpu_entitled",
            "created_at",
        ]

    def create(self, values: dict[str, Any]) -> Tenant:
        return tenancy.create_tenant(**values, actor=self.caller.actor)

    def update(self, tenant: Tenant, values: dict[str, Any]) -> Tenant:
        return tenancy.update_tenant(tenant, values, actor=self.caller.actor)


class Tenants(ByName, Managed):
    """Customers. A tenant's token sees only its own."""

    queryset = Tenant.objects.select_related("parent", "default_cluster")
    serializer_class = TenantSerializer
    tenants_may = "read"
    tenant_field = "pk"
    filters = {
        "name": "name",
        "parent": "parent__name",
        "default_cluster": "default_cluster__name",
        "external_id": "external_id",
    }

    def perform_destroy(self, tenant: Tenant) -> None:
        tenancy.delete_tenant(tenant, actor=self.caller.actor)

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def suspend(self, request: Request, name: str) -> Response:
        """Refuse its new orders and starts, and its children's. Running work goes on."""
        return self.shown(
            tenancy.update_tenant(self.get_object(), {"suspended": True}, actor=self.caller.actor)
        )

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def resume(self, request: Request, name: str) -> Response:
        """End a suspension."""
        return self.shown(
            tenancy.update_tenant(self.get_object(), {"suspended": False}, actor=self.caller.actor)
        )


class MeSerializer(serializers.Serializer[Any]):
    role = serializers.ChoiceField(Role.choices)
    tenant = serializers.CharField(allow_null=True)
    read_only = serializers.BooleanField()  # type: ignore[assignment]
    namespaces = NamespaceSerializer(many=True)
    quotas = QuotaSerializer(many=True, help_text="The tenant's own and its parents'.")


class Me(APIView):
    tenants_may = "read"

    @extend_schema(responses=MeSerializer)
    def get(self, request: Request) -> Response:
        """Who this token is, and what its tenant has."""
        caller = request.auth
        assert isinstance(caller, Caller) and caller.token
        tenant = caller.tenant
        caps = quotas.over(family.lineage(tenant.pk)) if tenant else []
        me = {
            "role": caller.token.role,
            "tenant": tenant,
            "read_only": caller.token.read_only,
            "namespaces": Namespace.objects.filter(tenant=tenant)
            .select_related("tenant", "cluster")
            .order_by("pk"),
            "quotas": caps,
        }
        standings = {standing.quota.pk: standing for standing in quotas.standings(caps)}
        return Response(MeSerializer(me, context={"caller": caller, "standings": standings}).data)
