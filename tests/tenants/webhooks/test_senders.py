"""The worker's threads."""

import pytest
from django.db import OperationalError

from tenants import events
from tenants.delivery import attempts, senders
from tenants.models import Webhook
from tests.api import person
from tests.live import wait_for
from tests.tenants.webhooks.receiver import HANG

pytestmark = pytest.mark.django_db(transaction=True)


def test_they_outlast_a_database_fault_and_hand_back_their_leases_when_stopped(
    acme, receivers, settings, mailoutbox, monkeypatch
):
    settings.GPUPLANE_MAIL = {"EMAIL_HOST": "127.0.0.1"}
    person(acme.tenant, "owner")
    stuck = receivers(usual=HANG)
    acme.create("webhooks", url=stuck.url)
    events.record(acme.tenant, "Suspended", "Pay, please.")
    due_endpoints = attempts.due_endpoints

    def fail_once(most):
        monkeypatch.setattr(attempts, "due_endpoints", due_endpoints)
        raise OperationalError("The server has gone away.")

    monkeypatch.setattr(attempts, "due_endpoints", fail_once)
    monkeypatch.setattr(senders, "AFTER_A_FAULT_SECONDS", 0)
    monkeypatch.setattr(senders, "STOP_SECONDS", 60)

    with senders.running():
        wait_for(lambda: stuck.requests and mailoutbox)

    assert Webhook.objects.get().holder == ""
