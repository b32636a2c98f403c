"""A database that is really read-only or out of reach, on SQLite and on PostgreSQL."""

import json
import socket
import threading
from contextlib import contextmanager

import pytest
from django.core.management import CommandError, call_command
from django.db import OperationalError, connection
from werkzeug.test import Client

from clusters import webhook_keys
from controlplane.console.widgets import url, url_of
from controlplane.processes.certificate import Certificate
from core import database_faults
from gpus.admission import wsgi
from tenants.models import Tenant
from tests.api import detail, refusal
from tests.controlplane.console import signed_in
from tests.live import wait_for
from tests.world import pod

pytestmark = pytest.mark.django_db(transaction=True)


@contextmanager
def connecting_with(**changes):
    usual = connection.settings_dict.copy()
    connection.close()
    connection.settings_dict.update(changes)
    try:
        yield
    finally:
        connection.close()
        connection.settings_dict.update(usual)


def read_only():
    if connection.vendor == "sqlite":
        return connecting_with(NAME=f"file:{connection.settings_dict['NAME']}?mode=ro")
    return connecting_with(OPTIONS={"options": "-c default_transaction_read_only=on"})


@contextmanager
def unreachable():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        missing = {"NAME": f"{connection.settings_dict['NAME']}.gone/database"}
        with connecting_with(**missing if connection.vendor == "sqlite" else {"PORT": deaf.getsockname()[1]}):
            yield


@pytest.mark.parametrize(
    ("outage", "code", "words"),
    [(read_only, "database_read_only", "is read-only"), (unreachable, "database_unavailable", "be reached")],
)
def test_the_api_the_console_admission_and_commands_say_what_is_wrong(world, hoster, outage, code, words):
    operator, job = signed_in("operator"), pod("job", {world.gpu_class(): 1})
    review = json.dumps({"request": {"uid": "7", "namespace": "acme", "object": job}})
    key = webhook_keys.key_for(world.cluster.webhook_secret.open(), 7)

    with outage():
        written = hoster.post("tenants", name="new")
        page = operator.post(url_of(world.tenant, "suspend"))
        verdict = Client(wsgi.application).post(f"/east/{key}/pods", data=review).json["response"]
        with pytest.raises(CommandError, match=words):
            call_command("token", "new")

    assert (refusal(written), written["Retry-After"], page.status_code) == ((503, code, None), "10", 503)
    assert (verdict["uid"], verdict["allowed"], verdict["status"]["code"]) == ("7", False, 503)
    assert all(words in said for said in (detail(written), page.text, verdict["status"]["message"]))
    hoster.create("tenants", name="new")


def test_a_read_only_database_still_answers_reads(hoster, acme):
    operator = signed_in("operator")

    with read_only():
        assert hoster.names("tenants") == ["acme"]
        assert "acme" in operator.get(url(Tenant)).text


def test_a_bad_query_is_not_called_an_outage():
    with pytest.raises(Exception, match="nowhere") as raised:
        connection.cursor().execute("SELECT 1 FROM nowhere")

    assert database_faults.refusal_for(raised.value) is None


def test_admission_keeps_its_certificate_while_the_database_is_down():
    certificate = Certificate(lambda: f"context for {Tenant.objects.count()}")
    with unreachable(), pytest.raises(OperationalError):
        certificate.context()
    certificate.preload()

    with unreachable():
        assert certificate.context() == "context for 0"


def test_a_handshake_does_not_wait_for_a_database_that_hangs_and_sees_news_once_it_answers():
    answers, contexts = threading.Event(), iter(["first"])
    certificate = Certificate(lambda: next(contexts, None) or (answers.wait(60) and "second"))
    certificate.preload()

    assert certificate.context() == "first"

    answers.set()
    wait_for(lambda: certificate.context() == "second")
