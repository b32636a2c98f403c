"""An endpoint's log, and the deliveries that its owner asks for."""

from datetime import datetime, timedelta
from uuid import UUID

from django.db import transaction
from django.db.models import Min, QuerySet
from django.utils import timezone

from core.errors import Conflict, Invalid
from core.wording import counted
from tenants import events, mail, outbox
from tenants.models import DeliveryPhase, Webhook, WebhookDelivery
from tenants.webhooks import endpoints

TESTS_PER_HOUR = 60


def log_of(webhook: Webhook) -> QuerySet[WebhookDelivery]:
    return webhook.deliveries.select_related("event").order_by("-pk")


@transaction.atomic
def send_test(webhook: Webhook, *, actor: str) -> WebhookDelivery:
    """Queues it ahead of the others. It takes the way of any event, so that it proves that way."""
    webhook = endpoints.lock(webhook)
    if not webhook.enabled:
        raise Conflict("turned_off", "This webhook is turned off. Turn it on first.")
    if not mail.take_allowance(f"webhook tests of {webhook.tenant_id}", TESTS_PER_HOUR):
        said = f"You can send {TESTS_PER_HOUR} tests in a clock hour. Try again in the next."
        raise Conflict("too_many", said)
    event = events.record(webhook, outbox.WEBHOOK_TEST, "This is a test.", actor=actor)
    test = log_of(webhook).filter(event=event)
    _queue_first(webhook, test)
    return test.get()


@transaction.atomic
def redeliver(
    webhook: Webhook, *, actor: str, delivery: UUID | None = None, since: datetime | None = None
) -> int:
    """Queues one delivery again, or all from a time on, or with neither, those that failed. Returns how many."""
    if delivery and since:
        raise Invalid("since", "Give either a delivery or a time, not both.")
    log = webhook.deliveries
    if delivery:
        count = _queue_first(endpoints.lock(webhook), log.filter(pk=delivery))
        if not count:
            raise Invalid("delivery", "This webhook's log has no such delivery.", "does_not_exist")
    else:
        # There may be many, so this leaves out the pending ones and takes no lock that the dispatcher wants.
        ended = log.exclude(phase=DeliveryPhase.PENDING)
        chosen = ended.filter(event__time__gte=since) if since else ended.filter(phase=DeliveryPhase.FAILED)
        count = _queue(chosen, timezone.now())
    if count:
        events.record(webhook, "RedeliveryRequested", f"Queued {counted(count, 'event')} again.", actor=actor)
    return count


def _queue(chosen: QuerySet[WebhookDelivery], at: datetime) -> int:
    return chosen.update(phase=DeliveryPhase.PENDING, next_attempt_at=at, attempts=0)


def _queue_first(webhook: Webhook, chosen: QuerySet[WebhookDelivery]) -> int:
    """Someone is waiting to see this one's answer."""
    now = timezone.now()
    Webhook.objects.filter(pk=webhook.pk).update(paused_until=now)
    first = webhook.deliveries.filter(next_attempt_at__lte=now).aggregate(at=Min("next_attempt_at"))["at"]
    return _queue(chosen, first - timedelta(microseconds=1) if first else now)
