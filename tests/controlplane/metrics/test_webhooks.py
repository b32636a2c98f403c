from datetime import timedelta

from django.utils import timezone

from controlplane.metrics import webhooks
from tenants import events
from tenants.models import Notice, WebhookDelivery
from tests.factories import WebhookFactory


def test_the_backlog_counts_only_what_waits_for_an_endpoint_that_is_on(db):
    WebhookFactory(tenant=None)
    event = events.record(WebhookFactory(phase="Disabled").tenant, "Noted", "")
    WebhookDelivery.objects.update(created_at=timezone.now() - timedelta(hours=1))
    Notice.objects.bulk_create([Notice(event=event, attempts=attempts) for attempts in (0, 1)])

    found = {(s.name, *s.labels.values()): s.value for family in webhooks.collect() for s in family.samples}

    assert found.pop(("gpuplane_webhook_backlog_age_seconds", "hoster")) >= 3600
    assert {key: value for key, value in found.items() if value} == {
        ("gpuplane_webhooks", "hoster", "Active"): 1,
        ("gpuplane_webhooks", "tenant", "Disabled"): 1,
        ("gpuplane_webhook_backlog", "hoster"): 1,
        ("gpuplane_mail_failing",): 1,
    }
