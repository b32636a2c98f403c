"""An attempt in the database: taking an endpoint's next delivery, and writing down what came of it.

An endpoint has one attempt at a time, under its lease. Nothing is marked before its answer has come, so the
attempt of a worker that dies is made again when the lease ends.
"""

from dataclasses import dataclass
from datetime import datetime, timedelta
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, OuterRef, Q
from django.utils import timezone

from core import leases
from core.leases import Lease, LeaseLost
from tenants.delivery import backoff, messages, posting
from tenants.delivery.posting import Post, Result
from tenants.models import DeliveryPhase, Webhook, WebhookDelivery, WebhookPhase
from tenants.models.webhooks import TURNED_ON
from tenants.webhooks import endpoints

LEASE = timedelta(seconds=2 * posting.DEADLINE_SECONDS)
UNBACKED = "The person who set it up may no longer read its events."


@dataclass(frozen=True)
class Attempt:
    lease: Lease
    delivery: WebhookDelivery
    post: Post


def due_endpoints(most: int) -> list[UUID]:
    """Those that were served longest ago come first."""
    now = timezone.now()
    has_work = Exists(WebhookDelivery.objects.filter(webhook=OuterRef("pk"), next_attempt_at__lte=now))
    due = Webhook.objects.filter(leases.IS_FREE, _is_ready(now), has_work)
    return list(due.order_by("held_until").values_list("pk", flat=True)[:most])


def begin(webhook_id: UUID) -> Attempt | None:
    if (lease := Lease.take(Webhook, webhook_id, LEASE, _is_ready(timezone.now()))) is None:
        return None
    attempt = _prepare(lease)
    if attempt is None:
        lease.release()
    return attempt


@transaction.atomic
def finish(attempt: Attempt, result: Result) -> None:
    try:
        attempt.lease.renew()
    except LeaseLost:
        return
    now, webhook = timezone.now(), Webhook.objects.get(pk=attempt.lease.row_id)
    # What an earlier URL answered says nothing about this one, and doesn't count as its delivery.
    if webhook.url.open() == attempt.post.url:
        _log(attempt.delivery, result, now)
        if webhook.enabled:
            _judge(webhook, result, now)
    attempt.lease.release()


def _is_ready(now: datetime) -> Q:
    return Q(phase__in=TURNED_ON, paused_until__lte=now)


def _prepare(lease: Lease) -> Attempt | None:
    now = timezone.now()
    if (webhook := Webhook.objects.select_related("tenant").filter(pk=lease.row_id).first()) is None:
        return None
    if not endpoints.is_backed(webhook):
        _disable_unbacked(webhook)
        return None
    delivery = webhook.deliveries.filter(next_attempt_at__lte=now).order_by("next_attempt_at", "pk").first()
    if delivery is None:
        return None
    if (body := messages.body_for(webhook, delivery.event_id)) is None:
        # Retention took the event while the endpoint was off.
        delivery.delete()
        return None
    headers = messages.headers_for(webhook, delivery.event_id, body, now)
    networks = settings.GPUPLANE_WEBHOOK_NETWORKS if webhook.tenant_id else None
    return Attempt(lease, delivery, Post(webhook.url.open(), headers, body, networks))


@transaction.atomic
def _disable_unbacked(webhook: Webhook) -> None:
    unchanged = Webhook.objects.filter(pk=webhook.pk, backer_id=webhook.backer_id, phase__in=TURNED_ON)
    if current := unchanged.select_for_update().first():
        endpoints.disable(current, UNBACKED)


def _log(delivery: WebhookDelivery, result: Result, now: datetime) -> None:
    attempts = delivery.attempts + 1
    wait = None if result.is_delivered else backoff.wait_after(attempts)
    unsent = DeliveryPhase.PENDING if wait else DeliveryPhase.FAILED
    WebhookDelivery.objects.filter(pk=delivery.pk).update(
        phase=DeliveryPhase.DELIVERED if result.is_delivered else unsent,
        next_attempt_at=now + wait if wait else None,
        attempts=attempts,
        last_attempt_at=now,
        status_code=result.status_code,
        message=result.message,
    )


def _judge(webhook: Webhook, result: Result, now: datetime) -> None:
    row = Webhook.objects.filter(pk=webhook.pk)
    if result.is_delivered:
        if webhook.failures_in_a_row:
            row.update(phase=WebhookPhase.ACTIVE, message="", failing_since=None, failures_in_a_row=0)
        return
    failures, since = webhook.failures_in_a_row + 1, webhook.failing_since or now
    row.update(
        phase=WebhookPhase.FAILING,
        message=result.message,
        failing_since=since,
        failures_in_a_row=failures,
        paused_until=now + backoff.pause_after(failures, result.status_code),
    )
    if why := backoff.why_disable(failures, now - since, result.status_code):
        endpoints.disable(webhook, f"{why} {result.message}")
