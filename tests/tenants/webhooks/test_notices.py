"""Mail about the events that need action."""

import re
from contextlib import suppress
from smtplib import SMTPServerDisconnected

import pytest
from django.contrib.auth.models import User
from django.core.mail import EmailMessage
from django.utils import timezone

from tenants import events, tenancy, terminations
from tenants.delivery import notices
from tenants.models import MailCount, Notice, Termination
from tenants.records import rehearsal
from tests.api import answer, person
from tests.factories import DeviceFactory, TenantFactory


@pytest.fixture(autouse=True)
def mail_is_set_up(settings):
    settings.GPUPLANE_MAIL = {"EMAIL_HOST": "127.0.0.1"}


@pytest.fixture
def owner(acme):
    return person(acme.tenant, "owner")


def send_all():
    while notices.send_next():
        pass


def time_passes():
    Notice.objects.update(due_at=timezone.now())


def suspend(tenant, message="Pay, please."):
    events.record(tenant, "Suspended", message, detail="Only for the hoster.", actor="user staffer")


def test_only_its_owners_are_mailed_and_only_what_needs_action(acme, globex, owner, mailoutbox):
    others = (
        person(acme.tenant, "owner", "second"),
        person(acme.tenant, "member"),
        person(globex.tenant, "owner"),
    )
    events.record(acme.tenant, "Updated", "Changed.")
    with rehearsal():
        suspend(acme.tenant, "Rolled back.")
    suspend(acme.tenant, "<b>Pay</b> & go on.\nBcc: x@example.com")
    assert mailoutbox == []

    send_all()

    (mail,) = mailoutbox
    assert (mail.recipients(), mail.subject) == (
        [owner.email, others[0].email],
        "acme: Your account is suspended",
    )
    assert "<b>Pay</b> & go on.\nBcc" in mail.body
    assert not any(hidden in mail.body for hidden in ("Only for", "staffer", "Rolled back"))


def test_without_mail_nothing_is_queued(acme, owner, settings):
    settings.GPUPLANE_MAIL = {}
    suspend(acme.tenant)

    assert not Notice.objects.exists()


def test_a_flood_waits_for_one_mail_in_the_next_hour_and_holds_back_no_other_reason(
    acme, owner, mailoutbox, monkeypatch
):
    now = timezone.now()
    monkeypatch.setattr(timezone, "now", lambda: now)
    device = DeviceFactory(tenant=acme.tenant)
    for _ in range(notices.MAILS_PER_HOUR + notices.MOST_LISTED + 3):
        events.record(device, "LongIdle", "It is idle.")
        time_passes()
        send_all()
    suspend(acme.tenant)
    time_passes()
    send_all()
    assert len(mailoutbox) == notices.MAILS_PER_HOUR + 1 and "suspended" in mailoutbox[-1].subject

    MailCount.objects.all().delete()
    time_passes()
    send_all()

    assert mailoutbox[-1].body.count("It is idle.") == notices.MOST_LISTED and "3 more" in mailoutbox[-1].body
    assert not Notice.objects.exists()


@pytest.mark.parametrize("fault", [SMTPServerDisconnected, SystemExit])
def test_a_mail_is_tried_again_after_a_refusal_or_a_crash(fault, acme, owner, mailoutbox, monkeypatch):
    def fail(message):
        raise fault

    suspend(acme.tenant)
    with monkeypatch.context() as patch, suppress(SystemExit):
        patch.setattr(EmailMessage, "send", fail)
        notices.send_next()
    assert Notice.objects.get().due_at > Notice.objects.get().created_at

    time_passes()
    send_all()

    assert (len(mailoutbox), Notice.objects.count()) == (1, 0)


def test_a_disabled_endpoint_is_mailed_to_its_owners_or_the_superusers(
    hoster, acme, owner, receivers, sender, mailoutbox
):
    User.objects.create_superuser("root", "root@example.com")
    for client in (hoster, acme):
        made = client.create("webhooks", url=receivers(410).url, reasons=["Suspended"])
        answer(client.post(f"webhooks/{made['id']}/test"))
    sender.drain()

    send_all()

    assert {(mail.subject, *mail.to) for mail in mailoutbox} == {
        ("A webhook was turned off", "root@example.com"),
        ("acme: A webhook was turned off", owner.email),
    }
    assert len(mailoutbox) == 2 and not any("hush" in mail.body for mail in mailoutbox)


def test_a_deleted_tenants_notice_goes_to_nobody(db, mailoutbox):
    User.objects.create_superuser("root", "root@example.com")
    tenant = TenantFactory()
    person(tenant, "owner")
    suspend(tenant)
    tenancy.delete_tenant(tenant, actor="test")

    send_all()

    assert (mailoutbox, Notice.objects.count()) == ([], 0)


def test_the_last_mail_about_a_termination_is_always_the_one_that_holds(acme, owner, mailoutbox):
    for days in range(9, 0, -1):
        terminations.terminate(acme.tenant, actor="test", grace_seconds=days * 86400)
        if days != 2:
            send_all()
    (date,) = re.findall(r"At (\S+)", mailoutbox[-1].body)
    assert date == f"{Termination.objects.get().stops_at:%F}"

    terminations.call_off(acme.tenant, actor="test")
    send_all()
    assert "called off" in mailoutbox[-1].subject
