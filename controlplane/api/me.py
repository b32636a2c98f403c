"""The route that says who a token is."""

from typing import Any

from django.db.models import prefetch_related_objects
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.views import APIView

from clusters.api.namespaces import NamespaceSerializer
from clusters.models import Namespace
from gpus.allocation import quotas
from gpus.api.quotas import QuotaSerializer
from tenants import family, terminations
from tenants.api.access import Caller
from tenants.api.tenants import TerminationSerializer
from tenants.models import Role, Tenant


class MeSerializer(serializers.Serializer[Any]):
    role = serializers.ChoiceField(Role.choices)
    tenant = serializers.CharField(allow_null=True)
    read_only = serializers.BooleanField()  # type: ignore[assignment]
    suspended = serializers.BooleanField(help_text="Also if only a parent is.")
    suspension_reason = serializers.CharField(
        allow_blank=True, help_text="The tenant's own, never a parent's."
    )
    termination = TerminationSerializer(allow_null=True, help_text="The tenant's own, or a parent's.")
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
        caps = quotas.known_to(tenant) if tenant else []
        prefetch_related_objects(caps, "tenant", "gpu_class")
        me = {
            "role": caller.token.role,
            "tenant": tenant,
            "read_only": caller.token.read_only,
            "namespaces": Namespace.objects.filter(tenant=tenant)
            .select_related("tenant", "cluster")
            .order_by("pk"),
            "quotas": caps,
            **_standing_of(tenant),
        }
        standings = {standing.quota.pk: standing for standing in quotas.standings(caps)}
        return Response(MeSerializer(me, context={"caller": caller, "standings": standings}).data)


def _standing_of(tenant: Tenant | None) -> dict[str, Any]:
    lineage = family.lineage(tenant.pk) if tenant else []
    is_suspended = any(each.suspended for each in lineage)
    if termination := terminations.covering(lineage) if is_suspended else None:
        termination.message = terminations.message_for(termination, lineage[0])
    reason = lineage[0].suspension_reason if lineage else ""
    return {"suspended": is_suspended, "suspension_reason": reason, "termination": termination}
