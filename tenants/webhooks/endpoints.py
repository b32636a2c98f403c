"""Adding, changing, turning off and deleting endpoints."""

import base64
import secrets
from collections.abc import Mapping
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.utils import timezone

from core.encryption import Sealed
from core.errors import Conflict, Forbidden, Invalid
from core.wording import moment
from tenants import events, family, outbox, records
from tenants.callers import Caller
from tenants.models import Event, Tenant, Webhook, WebhookPhase
from tenants.webhooks import reasons as wanted_reasons
from tenants.webhooks import urls

SECRET_PREFIX = "whsec_"
MOST_PER_TENANT = 16
OVERLAP_SECONDS = 24 * 3600
LONGEST_OVERLAP_SECONDS = 7 * OVERLAP_SECONDS


@transaction.atomic
def create(
    url: str, *, by: Caller, tenant: Tenant | None = None, reasons: Any = None, enabled: bool = True
) -> tuple[Webhook, str]:
    """Returns its secret too, which is never given out again."""
    if not by.reach.covers(tenant.pk if tenant else None):
        raise Invalid("tenant", "Name your own tenant.", "required")
    secret = _new_secret()
    webhook = Webhook(
        tenant=tenant,
        reasons=wanted_reasons.clean([] if reasons is None else reasons),
        secret=Sealed.of(secret),
        phase=WebhookPhase.ACTIVE if enabled else WebhookPhase.OFF,
    )
    _point_at(webhook, url)
    _back(webhook, by)
    if tenant:
        family.lock(tenant.pk)
        if tenant.webhooks.count() >= MOST_PER_TENANT:
            raise Conflict("too_many", f"A tenant can have {MOST_PER_TENANT} webhooks. Delete one first.")
    # The event comes first, so that an endpoint isn't sent a request before anyone has its secret.
    events.record(webhook, "Created", "Created.", actor=by.actor)
    webhook.save(force_insert=True)
    return webhook, secret


@transaction.atomic
def update(webhook: Webhook, values: Mapping[str, Any], *, by: Caller) -> Webhook:
    webhook = lock(webhook)
    if "tenant" in values:
        records.differences(webhook, {"tenant": values["tenant"]}, fixed=["tenant"])
    changed = []
    # What was read can be sent back, also if it was masked.
    if "url" in values and values["url"] not in (webhook.url.open(), webhook.masked_url):
        _point_at(webhook, values["url"])
        _back(webhook, by)
        _start_afresh(webhook)
        changed.append("url")
    if "reasons" in values and (reasons := wanted_reasons.clean(values["reasons"])) != webhook.reasons:
        webhook.reasons = reasons
        changed.append("reasons")
    said = [("Updated", f"Changed {', '.join(changed)}.")] if changed else []
    if values.get("enabled") is True and not webhook.enabled:
        webhook.phase = WebhookPhase.ACTIVE
        _back(webhook, by)
        _start_afresh(webhook)
        said.append(("TurnedOn", "Turned on. The events that have waited are sent now."))
    elif values.get("enabled") is False and webhook.enabled:
        webhook.phase, webhook.message = WebhookPhase.OFF, ""
        said.append(("TurnedOff", "Turned off. Its events wait until it is turned on."))
    webhook.save()
    for reason, message in said:
        events.record(webhook, reason, message, actor=by.actor)
    return webhook


@transaction.atomic
def rotate(webhook: Webhook, *, actor: str, overlap_seconds: int = OVERLAP_SECONDS) -> tuple[Webhook, str]:
    """The secret that it had signs too for the overlap. Any older one stops at once."""
    webhook, secret = lock(webhook), _new_secret()
    until = timezone.now() + timedelta(seconds=overlap_seconds) if overlap_seconds else None
    webhook.old_secret, webhook.old_secret_expires_at = webhook.secret if until else None, until
    webhook.secret = Sealed.of(secret)
    webhook.save()
    old = f"signs too until {moment(until)}" if until else "signs no more"
    events.record(webhook, "SecretRotated", f"It has a new secret. The old one {old}.", actor=actor)
    return webhook, secret


@transaction.atomic
def delete(webhook: Webhook, *, actor: str) -> None:
    """Its log is left to `outbox.prune`, as deleting a long one here would keep the dispatcher at the lock."""
    records.delete(lock(webhook), actor=actor)


def disable(webhook: Webhook, why: str) -> None:
    """gpuplane's own decision, of which the owner is told. The caller has locked the row."""
    webhook.phase, webhook.message = WebhookPhase.DISABLED, why
    webhook.save(update_fields=["phase", "message"])
    said = f"It was turned off. {why} Its events wait until it is turned on."
    events.record(webhook, outbox.WEBHOOK_DISABLED, said)


def lock(webhook: Webhook) -> Webhook:
    """The row as it is now. Whoever changes an endpoint or its pending deliveries locks the endpoint first."""
    if current := Webhook.objects.select_for_update().filter(pk=webhook.pk).first():
        return current
    raise Conflict("gone", f"The webhook {webhook} was deleted meanwhile.")


def is_backed(webhook: Webhook) -> bool:
    """Whether the person who chose where its events go, if it was a person, may still read them."""
    if webhook.backer_id is None:
        return True
    if (user := User.objects.filter(pk=webhook.backer_id).first()) is None:
        return False
    backer = Caller("", user=user, acting_in=webhook.tenant_id)
    return backer.may("view", Event, webhook.tenant_id)


def _point_at(webhook: Webhook, text: str) -> None:
    url = urls.parse(text)
    if webhook.tenant_id:
        urls.refuse_if_plainly_private(url, settings.GPUPLANE_WEBHOOK_NETWORKS)
    webhook.url, webhook.origin = Sealed.of(text), urls.origin_of(url)


def _back(webhook: Webhook, by: Caller) -> None:
    if not by.has("view", Event):
        raise Forbidden(
            "permission_denied", "A webhook is sent events, so this takes the right to read them."
        )
    webhook.backer_id = by.user.pk if by.user else None


def _start_afresh(webhook: Webhook) -> None:
    """Past failures no longer count against it, or keep its deliveries waiting."""
    now = timezone.now()
    webhook.failing_since, webhook.failures_in_a_row, webhook.paused_until = None, 0, now
    if webhook.enabled:
        webhook.phase, webhook.message = WebhookPhase.ACTIVE, ""
    webhook.deliveries.filter(next_attempt_at__gt=now).update(next_attempt_at=now)


def _new_secret() -> str:
    return SECRET_PREFIX + base64.b64encode(secrets.token_bytes(32)).decode()
