"""Teaches the OpenAPI generator what every route has in common."""

from typing import Any, cast

from drf_spectacular.extensions import OpenApiAuthenticationExtension
from drf_spectacular.openapi import AutoSchema
from drf_spectacular.utils import OpenApiParameter, OpenApiResponse
from rest_framework import serializers

from tenants.api import idempotency

ERRORS = {
    400: "Bad input.",
    401: "No valid token.",
    403: "This token may not do that.",
    404: "No such object, or it is another tenant's.",
    409: "The request conflicts with what exists: `quota_exceeded`, `name_taken`, `in_use` and others.",
    413: "The body is too large.",
    415: "The body is not `application/json`.",
    429: "Too many requests. See `Retry-After`.",
    503: "The database is read-only or can't be reached. See `Retry-After`.",
}

IDEMPOTENCY_KEY = OpenApiParameter(
    idempotency.HEADER, str, "header", description="Makes a retry safe for 24 hours."
)
DRY_RUN = OpenApiParameter("dry_run", bool, description="Say what would happen, and change nothing.")


class ErrorItem(serializers.Serializer[Any]):
    code = serializers.CharField()
    detail = serializers.CharField()
    attr = serializers.CharField(allow_null=True)


class Error(serializers.Serializer[Any]):
    type = serializers.ChoiceField(["validation_error", "client_error", "server_error"])
    errors = ErrorItem(many=True)  # type: ignore[assignment]


class BearerScheme(OpenApiAuthenticationExtension):
    target_class = "tenants.api.access.BearerAuthentication"
    name = "token"

    def get_security_definition(self, auto_schema: AutoSchema) -> dict[str, str]:
        return {"type": "http", "scheme": "bearer"}


class Schema(AutoSchema):
    @property
    def _action(self) -> str:
        return getattr(self.view, "action", "")

    def get_override_parameters(self) -> list[Any]:
        if self._action != "create":
            return []
        return [
            OpenApiParameter("dry_run", bool, description="Check everything and store nothing. Answers 200."),
            IDEMPOTENCY_KEY,
        ]

    def get_response_serializers(self) -> Any:
        shown = super().get_response_serializers()
        if self._action == "create":
            return {201: shown, 200: shown}
        if self._action == "destroy":
            return {202: OpenApiResponse(description="Teardown goes on."), 204: None}
        return shown

    def _get_response_bodies(self, direction: Any = "response") -> Any:
        impossible = [413, 415] if self.method == "GET" else []
        if self._action in ("", "list", "retrieve"):
            impossible.append(409)
        errors = {
            str(code): self._get_response_for_code(
                OpenApiResponse(Error, text), str(code), ["application/json"]
            )
            for code, text in ERRORS.items()
            if code not in impossible
        }
        return super()._get_response_bodies(direction) | errors

    def _map_serializer_field(self, field: Any, direction: Any, bypass_extensions: bool = False) -> Any:
        """A model's JSON field is a list or a map, as its default is."""
        schema = super()._map_serializer_field(field, direction, bypass_extensions)
        if isinstance(field, serializers.JSONField) and isinstance(field.parent, serializers.ModelSerializer):
            model = cast(Any, field.parent).Meta.model
            default = model._meta.get_field(field.source).get_default()
            if isinstance(default, list):
                return schema | {"type": "array", "items": {}}
            if isinstance(default, dict):
                return schema | {"type": "object"}
        return schema

    def _map_basic_serializer(self, serializer: Any, direction: Any) -> Any:
        schema = super()._map_basic_serializer(serializer, direction)
        hidden = getattr(getattr(serializer, "Meta", None), "hoster_fields", ())
        if "required" in schema:
            schema["required"] = [name for name in schema["required"] if name not in hidden]
        if direction == "response" and (
            shown := getattr(getattr(serializer, "Meta", None), "always_shown", ())
        ):
            schema["required"] = sorted({*schema.get("required", ()), *shown})
        return schema
