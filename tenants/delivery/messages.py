"""The body and the headers of a webhook's request, as Standard Webhooks specifies them."""

from datetime import datetime
from uuid import UUID

import standardwebhooks
from rest_framework.renderers import JSONRenderer

from tenants import events
from tenants.api.events import EventSerializer
from tenants.callers import Caller
from tenants.models import Event, Token, Webhook


def body_for(webhook: Webhook, event_id: UUID) -> bytes | None:
    """The event as `events/` gives it to a token of the endpoint's owner. None if it doesn't any more."""
    reader = Caller("", webhook.tenant, Token())
    readable = reader.own(Event.objects.select_related("tenant"), "tenant")
    if (event := events.seen_by(reader, readable).filter(pk=event_id).first()) is None:
        return None
    data = EventSerializer(event, context={"caller": reader}).data
    return JSONRenderer().render({"type": event.reason, "timestamp": data["time"], "data": data})


def headers_for(webhook: Webhook, event_id: UUID, body: bytes, now: datetime) -> dict[str, str]:
    keys = [webhook.secret]
    if webhook.old_secret_expires_at and now < webhook.old_secret_expires_at:
        keys.append(webhook.old_secret)
    signatures = (standardwebhooks.Webhook(key.open()).sign(str(event_id), now, body) for key in keys)
    return {
        "content-type": "application/json",
        "user-agent": "gpuplane",
        "webhook-id": str(event_id),
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": " ".join(signatures),
    }
