from contextlib import ExitStack, closing
from datetime import timedelta
from ipaddress import ip_address, ip_network

import pytest
from django.utils import timezone

from tenants.delivery import backoff, posting
from tenants.delivery.dispatcher import Dispatcher
from tenants.models import Webhook, WebhookDelivery
from tests.live import wait_for
from tests.tenants.webhooks.receiver import Receiver


@pytest.fixture(autouse=True)
def names(monkeypatch, settings):
    """Stands in for DNS, so that nothing but loopback is ever looked up. Tenants may reach loopback."""
    settings.GPUPLANE_WEBHOOK_NETWORKS = [ip_network("127.0.0.0/8")]
    known, really_resolve = {}, posting.resolve

    async def resolve(host):
        return await really_resolve(host) if host == "127.0.0.1" else [*map(ip_address, known[host])]

    monkeypatch.setattr(posting, "resolve", resolve)
    return known


@pytest.fixture
def receivers():
    with ExitStack() as stack:
        yield lambda *answers, **options: stack.enter_context(Receiver(*answers, **options))


@pytest.fixture
def receiver(receivers):
    return receivers()


class Sender(Dispatcher):
    """The real dispatcher, stepped by the test."""

    def until(self, condition):
        def after_some_steps():
            for _ in range(20):
                if condition():
                    return True
                self.step(0.01)
            return False

        wait_for(after_some_steps)

    def drain(self):
        """Until nothing is due or under way."""
        self.until(lambda: not self.step(0.01))

    def retry(self):
        """As if every wait were over."""
        WebhookDelivery.objects.exclude(next_attempt_at=None).update(next_attempt_at=timezone.now())
        Webhook.objects.update(paused_until=timezone.now())
        self.drain()


@pytest.fixture
def senders(db):
    with ExitStack() as stack:
        yield lambda: stack.enter_context(closing(Sender()))


@pytest.fixture
def sender(senders, monkeypatch):
    """Its retries wait for `retry`, however slowly the test runs."""
    monkeypatch.setattr(backoff, "WAITS", [timedelta(hours=1)] * len(backoff.WAITS))
    return senders()
