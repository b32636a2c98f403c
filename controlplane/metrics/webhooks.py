"""Endpoints, and what waits in the outbox."""

from collections.abc import Iterator
from itertools import product

from django.db.models import Case, Count, Min, Value, When
from django.utils import timezone
from prometheus_client import Metric

from controlplane.metrics.families import gauge
from tenants.models import Notice, Webhook, WebhookDelivery, WebhookPhase
from tenants.models.webhooks import TURNED_ON

OWNERS = ("hoster", "tenant")


def collect() -> Iterator[Metric]:
    grouped = Webhook.objects.values_list(_owner("tenant"), "phase").annotate(Count("pk"))
    counts = {(owner, phase): count for owner, phase, count in grouped}
    endpoints = ((*labels, counts.get(labels, 0)) for labels in product(OWNERS, WebhookPhase.values))
    yield gauge("webhooks", "Webhook endpoints.", ["owner", "phase"], endpoints)

    now = timezone.now()
    waiting = WebhookDelivery.objects.filter(next_attempt_at__isnull=False, webhook__phase__in=TURNED_ON)
    backlogs = waiting.values_list(_owner("webhook__tenant")).annotate(Count("pk"), Min("created_at"))
    sizes, ages = dict.fromkeys(OWNERS, 0), dict.fromkeys(OWNERS, 0.0)
    for owner, size, oldest in backlogs:
        sizes[owner], ages[owner] = size, (now - oldest).total_seconds()
    yield gauge("webhook_backlog", "Pending deliveries to endpoints that are on.", ["owner"], sizes.items())
    yield gauge("webhook_backlog_age_seconds", "The age of the oldest of those.", ["owner"], ages.items())

    refused = Notice.objects.filter(attempts__gt=0).count()
    yield gauge("mail_failing", "Events whose mail the server has not taken.", [], [[refused]])


def _owner(tenant_field: str) -> Case:
    return Case(When(**{f"{tenant_field}__isnull": True}, then=Value("hoster")), default=Value("tenant"))
