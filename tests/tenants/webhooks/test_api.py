"""The route. No dispatcher runs here, so nothing is sent."""

import pytest
from django.contrib.auth.models import Permission, User
from django.db import connection

from tenants.models import Event
from tenants.webhooks import deliveries, endpoints
from tests.api import answer, changing_nothing, client_of, detail, refusal

URL = "https://hooks.invalid/hush?key=hush"
KEY = {"Idempotency-Key": "1"}


@pytest.fixture
def path(acme):
    return f"webhooks/{acme.create('webhooks', url=URL)['id']}"


def test_the_secret_is_shown_once_and_neither_it_nor_the_url_is_stored_in_the_clear(acme):
    rehearsed = answer(acme.request("POST", "webhooks", {"url": URL}, query={"dry_run": "true"}))
    made, replayed = (answer(acme.request("POST", "webhooks", {"url": URL}, headers=KEY), 201) for _ in "12")

    assert made["secret"].startswith("whsec_") and (made["url"], made["tenant"]) == (URL, "acme")
    assert (rehearsed["secret"], replayed) == (None, made | {"secret": None})
    assert "secret" not in acme.read(f"webhooks/{made['id']}")
    with connection.cursor() as cursor:
        for table in ("webhook", "idempotentrequest"):
            cursor.execute(f"SELECT * FROM tenants_{table}")
            stored = str(cursor.fetchall())
            assert made["secret"] not in stored and "hush" not in stored, table


def test_rotating_again_with_the_same_key_changes_nothing(acme, path):
    first = answer(acme.request("POST", f"{path}/rotate", headers=KEY))

    with changing_nothing():
        assert answer(acme.request("POST", f"{path}/rotate", headers=KEY)) == first | {"secret": None}
    assert first["secret"].startswith("whsec_") and first["old_secret_expires_at"]


def test_only_those_who_may_change_it_read_the_whole_url_and_no_event_has_it(acme, path):
    acme.change(path, url=f"{URL}2")

    assert acme.read(path)["url"] == f"{URL}2"
    assert client_of(acme.tenant, read_only=True).read(path)["url"] == "https://hooks.invalid/..."
    assert "invalid" not in str(list(Event.objects.values()))


def test_what_was_read_can_be_sent_back_and_the_tenant_is_fixed(hoster, globex, path):
    with changing_nothing():
        hoster.change(path, **hoster.read(path))
        for other in ("globex", None):
            assert refusal(hoster.patch(path, tenant=other)) == (400, "immutable", "tenant")


def test_a_bad_url_is_refused_without_being_repeated(acme):
    for url in (
        *("hush", "ftp://hooks.invalid/hush", "https:///hush", "https://hooks.invalid:99999/hush"),
        *("https://a..invalid/hush", "https://hooks.invalid/a hush", "https://hooks.invalid/\nhush"),
        *(
            "https://[fe80::1%25eth0]/hush",
            "https://xn--a.invalid/hush",
            f"https://hooks.invalid/{'hush' * 500}",
        ),
    ):
        response = acme.post("webhooks", url=url)
        assert refusal(response) == (400, "invalid", "url"), url
        assert "hush" not in detail(response)


def test_a_tenants_url_that_is_plainly_private_is_refused_at_once(hoster, acme, path, settings):
    settings.GPUPLANE_WEBHOOK_NETWORKS = []
    for url in ("http://127.0.0.1/", "http://[::1]/", "http://localhost./", "http://[::ffff:127.0.0.1]/"):
        assert refusal(acme.post("webhooks", url=url)) == (400, "not_public", "url")
        assert refusal(hoster.patch(path, url=url)) == (400, "not_public", "url")


def test_a_malformed_reason_is_refused_and_an_unknown_one_warned_of(acme, path):
    for reasons in ("Placed", ["a b"], [1], [["Placed"]], {"a": 1}):
        assert refusal(acme.patch(path, reasons=reasons)) == (400, "invalid", "reasons")

    assert "warnings" not in acme.change(path, reasons=["Suspended", "Created"])
    assert acme.create("webhooks", url=URL, reasons=["suspendd", "Zebra"])["warnings"] == [
        "No recent event has the reason suspendd. Did you mean Suspended?",
        "No recent event has the reason Zebra. It may only be rare: docs/events.md lists them.",
    ]


def test_a_tenant_has_a_limited_number_of_endpoints_and_tests(acme, globex, path, monkeypatch):
    monkeypatch.setattr(endpoints, "MOST_PER_TENANT", 1)
    monkeypatch.setattr(deliveries, "TESTS_PER_HOUR", 0)

    assert refusal(acme.post("webhooks", url=URL)) == (409, "too_many", None)
    assert refusal(acme.post(f"{path}/test")) == (409, "too_many", None)
    globex.create("webhooks", url=URL)


def test_one_that_is_off_takes_no_test(acme, path):
    assert answer(acme.post(f"{path}/disable"))["phase"] == "Off"
    assert refusal(acme.post(f"{path}/test")) == (409, "turned_off", None)


def test_another_endpoints_delivery_cannot_be_redelivered(acme, globex, path):
    theirs = answer(globex.post(f"webhooks/{globex.create('webhooks', url=URL)['id']}/test"))

    with changing_nothing():
        response = acme.post(f"{path}/redeliver", delivery=theirs["id"])
    assert refusal(response) == (400, "does_not_exist", "delivery")


def test_the_log_is_paged_newest_first_and_refuses_a_misspelt_filter(
    acme, path, django_assert_max_num_queries
):
    tests = [answer(acme.post(f"{path}/test"))["id"] for _ in range(8)]

    with django_assert_max_num_queries(6):
        page = acme.read(f"{path}/deliveries", page_size=7)
    assert [each["id"] for each in page["results"]] == tests[:0:-1] and page["next"]
    assert refusal(acme.get(f"{path}/deliveries", phas="Failed")) == (400, "unknown", "phas")
    assert refusal(acme.get(f"{path}/deliveries", phase="Lost")) == (400, "invalid_choice", "phase")


def test_staff_who_may_not_read_events_cannot_have_them_sent(db):
    user = User.objects.create_user("clerk", is_staff=True)
    user.user_permissions.set(Permission.objects.filter(codename__in=["add_token", "add_webhook"]))

    assert refusal(client_of(made_by=user).post("webhooks", url=URL)) == (403, "permission_denied", None)


def test_sending_back_a_masked_url_keeps_the_real_one(hoster):
    made = hoster.create("webhooks", url="http://127.0.0.1:9/hush", enabled=False)
    masked = client_of(read_only=True).read(f"webhooks/{made['id']}")

    assert "hush" not in masked["url"]
    assert hoster.change(f"webhooks/{made['id']}", **masked)["url"] == made["url"]
