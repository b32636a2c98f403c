from collections.abc import Callable
from functools import cached_property
from typing import Any

from drf_spectacular.utils import OpenApiParameter, extend_schema
from rest_framework import serializers
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response

from tenants.api.schema import IDEMPOTENCY_KEY
from tenants.api.serializers import Choice, Moment, RowSerializer, Strict
from tenants.api.views import Managed, Write
from tenants.models import DeliveryPhase, Webhook, WebhookDelivery
from tenants.webhooks import deliveries, endpoints, reasons

SHOWN_ONCE = ("secret",)


class WebhookSerializer(RowSerializer):
    url = serializers.CharField(
        source="origin", help_text="A token that may not change the webhook reads only its scheme and host."
    )
    enabled = serializers.BooleanField(required=False, help_text="While it is off, its events wait.")

    class Meta:
        model = Webhook
        fields = [
            *("id", "tenant", "url", "reasons", "enabled", "phase", "message"),
            *("failing_since", "old_secret_expires_at", "created_at"),
        ]

    def to_representation(self, webhook: Webhook) -> dict[str, Any]:
        url = webhook.url.open() if self._reads_whole_urls else webhook.masked_url
        return super().to_representation(webhook) | {"url": url}

    def validate(self, values: dict[str, Any]) -> dict[str, Any]:
        return {"url" if name == "origin" else name: value for name, value in values.items()}

    def update(self, webhook: Webhook, values: dict[str, Any]) -> Webhook:
        return endpoints.update(webhook, values, by=self.caller)

    @cached_property
    def _reads_whole_urls(self) -> bool:
        """The rest of a URL may be all that it takes to post to the receiver."""
        token = self.caller.token
        return not (token and token.read_only) and self.caller.has("change", Webhook)


class WebhookWithSecretSerializer(WebhookSerializer):
    secret = serializers.SerializerMethodField(help_text="Shown once. Null in a dry run or a replay.")

    class Meta(WebhookSerializer.Meta):
        fields = [*WebhookSerializer.Meta.fields, "secret"]

    def create(self, values: dict[str, Any]) -> Webhook:
        values["tenant"] = values.get("tenant") or self.caller.tenant
        webhook, self.context["secret"] = endpoints.create(**values, by=self.caller)
        return webhook

    def get_secret(self, webhook: Webhook) -> str | None:
        return self.context["secret"]


class WebhookDeliverySerializer(RowSerializer):
    event = serializers.UUIDField(source="event_id", help_text="Its id, which is also the `webhook-id`.")
    reason = serializers.CharField(source="event.reason")

    class Meta:
        model = WebhookDelivery
        fields = [
            *("id", "event", "reason", "phase", "attempts", "status_code", "message"),
            *("created_at", "last_attempt_at", "next_attempt_at"),
        ]


class LogQuery(Strict):
    phase = Choice(DeliveryPhase.values, required=False, allow_blank=True)


class Rotation(Strict):
    overlap_seconds = serializers.IntegerField(
        min_value=0,
        max_value=endpoints.LONGEST_OVERLAP_SECONDS,
        default=endpoints.OVERLAP_SECONDS,
        help_text="How long the old secret signs too.",
    )


class Redelivery(Strict):
    delivery = serializers.UUIDField(required=False, help_text="The id of one delivery in the log.")
    since = Moment(required=False, help_text="All in the log whose event is from this time or later.")


class Redelivered(serializers.Serializer[Any]):
    queued = serializers.IntegerField()


class Webhooks(Managed):
    """Endpoints that events are posted to. One without a tenant is the hoster's, and gets every event."""

    queryset = Webhook.objects.select_related("tenant")
    serializer_class = WebhookSerializer
    tenants_may = "write"
    filters = {"tenant": "tenant__name", "phase": "phase"}
    shown_once = SHOWN_ONCE

    def get_serializer_class(self) -> type[WebhookSerializer]:
        return WebhookWithSecretSerializer if self.action == "create" else WebhookSerializer

    def prepared_once(self, prepare: Callable[[], Write], shown_once: tuple[str, ...] = ()) -> Response:
        """Answers are kept for replays in the clear, so a replay takes its URL from the row instead."""
        if self.action in ("test", "redeliver"):
            return super().prepared_once(prepare, shown_once)
        response = super().prepared_once(prepare, (*shown_once, "url"))
        if response.data["url"] is None:
            row = self.get_queryset().filter(pk=response.data["id"]).first()
            response.data["url"] = (
                WebhookSerializer(row, context=self.get_serializer_context()).data["url"] if row else ""
            )
        return response

    def warnings_about(self, created: Webhook) -> list[str]:
        return reasons.warnings_about(created)

    def perform_update(self, serializer: Any) -> None:
        webhook = serializer.save()
        if "reasons" in serializer.validated_data:
            self.warnings += reasons.warnings_about(webhook)

    def perform_destroy(self, webhook: Webhook) -> None:
        endpoints.delete(webhook, actor=self.caller.actor)

    @extend_schema(
        parameters=[OpenApiParameter("phase", str, enum=DeliveryPhase.values)],
        responses=WebhookDeliverySerializer(many=True),
    )
    @action(["GET"], detail=True, filter_backends=[], newest_first=True)
    def deliveries(self, request: Request, id: str) -> Response:
        """Its log, newest first."""
        log = deliveries.log_of(self.get_object())
        self.refuse_parameters_but("phase", *self.listings["list"])
        query = LogQuery(data={"phase": request.query_params.get("phase", "")})
        query.is_valid(raise_exception=True)
        if phase := query.validated_data["phase"]:
            log = log.filter(phase=phase)
        page = self.paginate_queryset(log)
        return self.get_paginated_response(WebhookDeliverySerializer(page, many=True).data)

    @extend_schema(request=None, responses=WebhookDeliverySerializer, parameters=[IDEMPOTENCY_KEY])
    @action(["POST"], detail=True)
    def test(self, request: Request, id: str) -> Response:
        """Queue a `WebhookTest` event for it. The log says what comes of that."""
        webhook, actor = self.get_object(), self.caller.actor
        return self.once(lambda: WebhookDeliverySerializer(deliveries.send_test(webhook, actor=actor)).data)

    @extend_schema(request=Redelivery, responses=Redelivered, parameters=[IDEMPOTENCY_KEY])
    @action(["POST"], detail=True)
    def redeliver(self, request: Request, id: str) -> Response:
        """Queue one delivery again, or all since a time, or with neither, those that failed."""
        webhook, chosen = self.get_object(), self.parsed(Redelivery)
        return self.once(lambda: {"queued": deliveries.redeliver(webhook, actor=self.caller.actor, **chosen)})

    @extend_schema(request=Rotation, responses=WebhookWithSecretSerializer, parameters=[IDEMPOTENCY_KEY])
    @action(["POST"], detail=True)
    def rotate(self, request: Request, id: str) -> Response:
        """Give it a new secret."""
        webhook, overlap = self.get_object(), self.parsed(Rotation)

        def write() -> dict[str, Any]:
            rotated, secret = endpoints.rotate(webhook, actor=self.caller.actor, **overlap)
            context = self.get_serializer_context() | {"secret": secret}
            return WebhookWithSecretSerializer(rotated, context=context).data

        return self.once(write, SHOWN_ONCE)

    @extend_schema(request=None, parameters=[IDEMPOTENCY_KEY])
    @action(["POST"], detail=True)
    def enable(self, request: Request, id: str) -> Response:
        """Turn it on, and send the events that have waited."""
        return self._turn(on=True)

    @extend_schema(request=None, parameters=[IDEMPOTENCY_KEY])
    @action(["POST"], detail=True)
    def disable(self, request: Request, id: str) -> Response:
        """Turn it off. Its events wait."""
        return self._turn(on=False)

    def _turn(self, *, on: bool) -> Response:
        webhook = self.get_object()
        return self.once(lambda: self.shown(endpoints.update(webhook, {"enabled": on}, by=self.caller)).data)
