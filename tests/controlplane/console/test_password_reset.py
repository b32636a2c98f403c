import threading

import pytest
from django.contrib.auth.models import User
from django.test import Client
from django.utils import timezone

from controlplane.console.entrances.password import MAIL_THREAD
from controlplane.logs import TextFormatter
from controlplane.processes.ports import free_port
from tenants import mail
from tenants.models import UnprovenEmail
from tests.api import person
from tests.controlplane.console import PASSWORD, browser_of, text_of
from tests.controlplane.console.forms import Form, submit, words_of
from tests.factories import TenantFactory
from tests.tenants.people import break_mail, link_in, member_of, set_up_mail

NEW = "another long one"


@pytest.fixture
def user(db, settings):
    set_up_mail(settings)
    return person(TenantFactory(name="acme"), "owner", password=PASSWORD)


def ask(email):
    page = submit(Client(headers={"Host": "localhost"}), "/admin/reset/", email=email)
    for thread in threading.enumerate():
        if thread.name == MAIL_THREAD:
            thread.join()
    return words_of(page)


def log_in(user, password):
    return Client().post("/admin/login/", {"username": user.username, "password": password}).status_code


def test_a_mailed_link_sets_a_password_once_ends_other_sessions_and_proves_the_address(
    user, client, mailoutbox, settings
):
    UnprovenEmail.objects.create(user=user)
    elsewhere = browser_of(user)
    assert [log_in(user, "wrong") for _ in range(5)][-1] == 429
    ask(f" {user.email.upper()} ")
    link = link_in(mailoutbox[0].body)

    done = Form(client, client.get(link, follow=True)).send(new_password1=NEW, new_password2=NEW)

    assert link.startswith(f"{settings.GPUPLANE_URL}/") and "Your password is changed" in done.text
    assert (log_in(user, PASSWORD), log_in(user, NEW), elsewhere.get("/admin/").status_code) == (
        200,
        302,
        302,
    )
    assert member_of(user).email_proven
    assert "has been used" in Client().get(link, follow=True).text


def test_every_address_gets_the_same_page_and_only_an_account_with_a_password_gets_a_few_mails(
    user, mailoutbox, monkeypatch
):
    hour = timezone.now()
    monkeypatch.setattr(mail, "_this_hour", lambda: hour)
    User.objects.create_user("sso", "sso@example.com")
    User.objects.create_user("gone", "gone@example.com", PASSWORD, is_active=False)

    pages = {
        ask(email)
        for email in ("nobody@example.com", "sso@example.com", "gone@example.com", *[user.email] * 4)
    }

    assert len(pages) == 1 and [sent.to for sent in mailoutbox] == [[user.email]] * 3


def test_a_mail_that_fails_is_logged_and_tells_the_visitor_nothing(user, settings, caplog):
    break_mail(settings, free_port())

    assert ask(user.email) == ask("nobody@example.com")
    assert "did not take a mail" in caplog.text


def test_the_link_of_a_request_that_fails_is_not_logged(user, mailoutbox, caplog):
    ask(user.email)
    link = link_in(mailoutbox[0].body)
    caplog.handler.setFormatter(TextFormatter())

    assert Client(enforce_csrf_checks=True).post(link).status_code == 403
    assert "/admin/reset/" in caplog.text and link.split("/")[-2] not in caplog.text


def test_without_mail_the_page_says_whom_to_ask(client, settings):
    settings.GPUPLANE_SUPPORT = "help@example.com"

    page = text_of(client, "/admin/reset/")

    assert "sends no mail" in page and "ask help@example.com" in page and "<form" not in page
