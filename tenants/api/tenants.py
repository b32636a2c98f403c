from typing import Any

from django.core.exceptions import RequestDataTooBig
from drf_spectacular.utils import extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.exceptions import APIException
from rest_framework.request import Request
from rest_framework.response import Response

from core.errors import Refusal
from tenants import suspension, tenancy, terminations
from tenants.api.schema import IDEMPOTENCY_KEY
from tenants.api.serializers import RowSerializer, Strict
from tenants.api.views import ByName, Managed
from tenants.models import Tenant, Termination
from tenants.models.tenants import LONGEST_REASON


class ReasonSerializer(Strict):
    reason = serializers.CharField(
        max_length=LONGEST_REASON, required=False, allow_blank=True, help_text="The tenant reads this."
    )


class TerminationSerializer(RowSerializer):
    class Meta:
        model = Termination
        fields = ["phase", "message", "stops_at", "ended_at"]
        extra_kwargs = {"phase": {"required": True}}


class TenantSerializer(RowSerializer):
    termination = TerminationSerializer(read_only=True, allow_null=True, help_text="Its own, if it has one.")

    class Meta:
        model = Tenant
        fields = [
            "id",
            "name",
            "parent",
            "external_id",
            "default_cluster",
            "suspended",
            "suspension_reason",
            "termination",
            "vgpu_entitled",
            "created_at",
        ]

    def create(self, values: dict[str, Any]) -> Tenant:
        return tenancy.create_tenant(**values, actor=self.caller.actor)

    def update(self, tenant: Tenant, values: dict[str, Any]) -> Tenant:
        return tenancy.update_tenant(tenant, values, actor=self.caller.actor)


class Tenants(ByName, Managed):
    """Customers. A tenant's token sees only its own."""

    queryset = Tenant.objects.select_related("parent", "default_cluster", "termination")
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

    @extend_schema(request=ReasonSerializer, responses=TenantSerializer)
    @action(["POST"], detail=True)
    def suspend(self, request: Request, name: str) -> Response:
        """Refuse its new orders and starts, and its children's. Running work goes on."""
        tenant = self.get_object()
        return self.shown(tenancy.suspend(tenant, **self._reason(), actor=self.caller.actor))

    @extend_schema(request=None)
    @action(["POST"], detail=True)
    def resume(self, request: Request, name: str) -> Response:
        """End a suspension, and call off any termination."""
        tenant = tenancy.update_tenant(self.get_object(), {"suspended": False}, actor=self.caller.actor)
        self.warnings += suspension.left_after_a_resume(tenant)
        return self.shown(tenant)

    @extend_schema(request=None, parameters=[IDEMPOTENCY_KEY])
    @action(["POST"], detail=True, url_path="call-off-termination")
    def call_off_termination(self, request: Request, name: str) -> Response:
        """Call off a termination during its grace. The tenant stays suspended."""
        tenant, actor = self.get_object(), self.caller.actor
        return self.once(lambda: self.shown(terminations.call_off(tenant, actor=actor)).data)

    def _reason(self) -> dict[str, Any]:
        """`suspend` was released taking no body, so any other than a reason is still ignored, with a warning."""
        try:
            has_reason = "reason" in self.request.data
        except (APIException, Refusal, RequestDataTooBig):
            self._has_parsed_body = True
            self.warnings.append("The body can't be read, so it was ignored.")
            return {}
        return self.parsed(ReasonSerializer) if has_reason else {}
