"""Which endpoints and people an event goes to. `tenants.delivery` sends what is written here."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import timedelta
from uuid import UUID

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from tenants import mail
from tenants.models import DeliveryPhase, Event, Notice, Webhook, WebhookDelivery
from tenants.models.webhooks import TURNED_ON

WEBHOOK_DISABLED = "WebhookDisabled"
WEBHOOK_TEST = "WebhookTest"
DELIVERED_KEPT_FOR = timedelta(days=7)
NOTICES_KEPT_FOR = timedelta(days=3)

# The events that need someone to act, by kind and reason, each with its mail's subject.
MAILED = {
    ("tenant", "Suspended"): "Your account is suspended",
    ("tenant", "TerminationScheduled"): "Your account is about to be terminated",
    ("tenant", "TerminationCalledOff"): "Your account's termination is called off",
    ("tenant", "Resumed"): "Your account is active again",
    ("tenant", "Terminated"): "Your account is terminated",
    ("budget", "BudgetThreshold"): "A budget is running out",
    ("budget", "BudgetExceeded"): "A budget is spent",
    ("statement", "StatementIssued"): "A statement is ready",
    ("gpu-device", "ExpiresSoon"): "A hold is about to expire",
    ("gpu-device", "LongIdle"): "A hold has long been idle",
    ("gpu-device", "Lost"): "GPUs were lost with their node",
    ("reservation", "AtRisk"): "A reservation is at risk",
    ("reservation", "EndsSoon"): "A reservation is about to end",
    ("vm", "DiskLost"): "A VM has lost its disk",
    ("webhook", WEBHOOK_DISABLED): "A webhook was turned off",
}


def add(new: Sequence[Event]) -> None:
    """Every pass comes through here: it takes no lock, and with nothing to send it costs one query."""
    WebhookDelivery.objects.bulk_create(_deliveries(new), batch_size=500)
    if mail.is_set_up():
        notices = (Notice(event=e, audience=e.tenant_id, reason=e.reason) for e in new if _is_mailed(e))
        Notice.objects.bulk_create(notices, batch_size=500)


def without_awaited(events: QuerySet[Event]) -> QuerySet[Event]:
    """Leaves out those that are still being tried, which a short retention must not take away."""
    tried = WebhookDelivery.objects.filter(phase=DeliveryPhase.PENDING, webhook__phase__in=TURNED_ON)
    return events.filter(*(~Exists(rows.filter(event=OuterRef("pk"))) for rows in (tried, Notice.objects)))


def prune() -> None:
    now, deliveries = timezone.now(), WebhookDelivery.objects
    deliveries.filter(phase=DeliveryPhase.DELIVERED, last_attempt_at__lt=now - DELIVERED_KEPT_FOR).delete()
    deliveries.filter(~Exists(Webhook.objects.filter(pk=OuterRef("webhook")))).delete()
    deliveries.filter(~Exists(Event.objects.filter(pk=OuterRef("event")))).delete()
    Notice.objects.filter(created_at__lt=now - NOTICES_KEPT_FOR).delete()


def _deliveries(new: Sequence[Event]) -> Iterator[WebhookDelivery]:
    """Also for endpoints that are off, so that turning one on again leaves no gap."""
    tenant_ids = {event.tenant_id for event in new if event.tenant_id}
    found = Webhook.objects.filter(Q(tenant=None) | Q(tenant__in=tenant_ids))
    by_owner: dict[UUID | None, list[tuple[UUID, list[str]]]] = defaultdict(list)
    for webhook_id, tenant_id, reasons in found.values_list("pk", "tenant", "reasons"):
        by_owner[tenant_id].append((webhook_id, reasons))
    for event in new:
        for owner in {None, event.tenant_id}:
            for webhook_id, reasons in by_owner[owner]:
                is_its_test = event.reason == WEBHOOK_TEST and event.object_id == str(webhook_id)
                if not reasons or event.reason in reasons or is_its_test:
                    yield WebhookDelivery(webhook_id=webhook_id, event=event)


def _is_mailed(event: Event) -> bool:
    has_audience = event.tenant_id is not None or event.reason == WEBHOOK_DISABLED
    return has_audience and (event.kind, event.reason) in MAILED
