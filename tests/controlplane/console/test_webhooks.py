"""No dispatcher runs here, so nothing is sent."""

import re

import pytest
from django.db import transaction

from controlplane.console.widgets import url, url_of
from tenants import events
from tenants.models import Webhook, WebhookDelivery
from tenants.webhooks import endpoints
from tests.controlplane.console import signed_in, text_of
from tests.controlplane.console.forms import opened, submit
from tests.factories import WebhookFactory


@pytest.fixture
def webhook(db):
    return WebhookFactory()


@pytest.fixture
def member(webhook):
    return signed_in("tenant-member", webhook.tenant)


def secrets_in(text):
    return re.findall(r"whsec_[+/\w]+=", text)


def test_a_secret_is_shown_once_and_reloading_does_not_replace_it(member, webhook):
    added = submit(member, url(Webhook, "add"), url="https://new.invalid/", reasons="Suspendd")
    new = Webhook.objects.latest("pk")
    assert secrets_in(added.text) == [new.secret.open()] and "no-store" in added["Cache-Control"]
    assert new.tenant == webhook.tenant and "Did you mean Suspended?" in added.text

    form = opened(member, url_of(new, "rotate"))
    rotated, reloaded = form.send(), form.send()

    new.refresh_from_db()
    assert secrets_in(rotated.text) == [new.secret.open()]
    assert secrets_in(reloaded.text + text_of(member, url_of(new))) == []


def test_a_member_cannot_add_an_endpoint_of_the_hosters(member):
    response = submit(member, url(Webhook, "add"), url="https://new.invalid/", tenant="")

    assert "tenant" in response.context["form"].errors and Webhook.objects.count() == 1


def test_editing_keeps_the_url_unless_a_new_one_is_typed(member, webhook):
    submit(member, url_of(webhook, "edit"), reasons="Lost")
    assert Webhook.objects.get().url.open() == webhook.url.open()

    submit(member, url_of(webhook, "edit"), url="https://new.invalid/")

    webhook.refresh_from_db()
    assert (webhook.url.open(), webhook.reasons) == ("https://new.invalid/", ["Lost"])


def test_a_line_of_the_log_can_be_redelivered(member, webhook):
    events.record(webhook.tenant, "Noted", "")
    WebhookDelivery.objects.update(phase="Failed", next_attempt_at=None, message="It answered 400.")
    page = text_of(member, url_of(webhook))
    assert "Given up on" in page and "It answered 400." in page

    done = submit(member, re.search(r'href="([^"]+\?delivery=[^"]+)"', page)[1])

    assert "Queued 1 event again." in done.text and "Given up on" not in done.text


def test_a_disabled_endpoint_is_on_its_owners_overview_and_no_other(member, operator, webhook):
    with transaction.atomic():
        endpoints.disable(webhook, "The tenant's fails.")
        endpoints.disable(WebhookFactory(tenant=None), "The fleet's fails.")

    for client, own, other in ((member, "The tenant", "The fleet"), (operator, "The fleet", "The tenant")):
        said = " ".join(item.message for item in client.get("/admin/").context["attention"])
        assert own in said and other not in said
