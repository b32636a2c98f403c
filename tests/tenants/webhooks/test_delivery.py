"""From an event's transaction to a receiver on loopback."""

import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection, transaction
from django.utils import timezone
from standardwebhooks import WebhookVerificationError

from core.encryption import Sealed
from tenants import events, outbox, tasks, tenancy
from tenants.delivery import attempts, backoff, posting
from tenants.models import Event, Membership, Webhook, WebhookDelivery
from tenants.records import rehearsal
from tenants.webhooks import endpoints, guard
from tests.api import answer, client_of, person
from tests.factories import TenantFactory
from tests.tenants.webhooks.receiver import HANG


def subscribe(client, receiver, **fields):
    made = client.create("webhooks", url=receiver.url, **fields)
    return f"webhooks/{made['id']}", made["secret"]


def happen(client, reason="Noted", **options):
    return str(events.record(client.tenant, reason, "It <happened>, naïvely.", **options).pk)


def ids(accepted):
    return [event["id"] for event in accepted]


def test_each_owner_gets_exactly_what_its_events_route_gives(hoster, acme, globex, east, receivers, sender):
    of_hoster, of_acme = receivers(), receivers()
    _, acmes_secret = subscribe(acme, of_acme)
    _, hosters_secret = subscribe(hoster, of_hoster)
    since = timezone.now().isoformat()
    happen(acme, actor="user staffer", detail="On gpu-node-1.")
    happen(acme, actor="hoster token ci")
    happen(globex)
    events.record(east, "PassFailed", "It can't be reached.")

    sender.drain()

    assert of_hoster.accepted(hosters_secret) == hoster.list("events", since=since)[::-1]
    assert of_acme.accepted(acmes_secret) == acme.list("events", since=since)[::-1]
    assert (len(of_hoster.requests), len(of_acme.requests)) == (4, 2)
    request = of_acme.requests[0]
    body = request.verified(acmes_secret)
    assert body == {"type": "Noted", "timestamp": body["data"]["time"], "data": body["data"]}
    assert request.headers["webhook-id"] == body["data"]["id"]
    assert b"staffer" not in request.body and b"gpu-node-1" not in request.body


def test_a_passes_events_are_delivered_and_reasons_narrow_them(world, receiver, sender):
    subscribe(client_of(), receiver, reasons=["Placed"])
    gpu = world.gpu_class()
    world.node("n1", gpu, 1)
    world.hold(gpu)

    sender.drain()

    assert receiver.types == ["Placed"]


def test_an_event_that_is_rolled_back_is_never_sent(acme, receiver, sender):
    _, secret = subscribe(acme, receiver)
    with rehearsal():
        happen(acme)
    kept = happen(acme)

    sender.drain()

    assert ids(receiver.accepted(secret)) == [kept]


@pytest.mark.locking
@pytest.mark.django_db(transaction=True)
def test_an_event_outside_a_transaction_commits_with_its_outbox_or_not_at_all(monkeypatch):
    monkeypatch.setattr(outbox, "add", lambda new: 1 / 0)

    with pytest.raises(ZeroDivisionError):
        events.record(TenantFactory(), "Noted", "")

    assert not Event.objects.exists()


def test_with_no_endpoint_the_outbox_costs_one_query(acme, django_assert_num_queries):
    with django_assert_num_queries(2):
        events.store([Event(tenant=acme.tenant, kind="tenant", reason="Suspended") for _ in range(20)])
    with django_assert_num_queries(0):
        events.store([])


def test_a_500_is_retried_with_the_same_id_and_holds_up_no_other_event(acme, receivers, sender):
    receiver = receivers(500)
    path, secret = subscribe(acme, receiver)
    first, second = happen(acme), happen(acme)

    sender.drain()
    (waiting,) = acme.list(f"{path}/deliveries", phase="Pending")
    assert (waiting["event"], waiting["status_code"], waiting["attempts"]) == (first, 500, 1)
    sender.retry()

    assert ids(receiver.accepted(secret)) == [second, first]
    assert [request.headers["webhook-id"] for request in receiver.requests] == [first, second, first]
    assert [(d["phase"], d["attempts"]) for d in acme.list(f"{path}/deliveries")] == [
        ("Delivered", 1),
        ("Delivered", 2),
    ]


def test_a_receiver_that_hung_gets_the_event_again(acme, receivers, sender, monkeypatch):
    receiver = receivers(usual=HANG)
    path, secret = subscribe(acme, receiver)
    event = happen(acme)
    with monkeypatch.context() as patch:
        patch.setattr(posting, "DEADLINE_SECONDS", 0.3)
        sender.drain()
    assert (acme.read(path)["phase"], acme.read(path)["message"][:16]) == ("Failing", "It didn't answer")

    receiver.usual = 200
    sender.retry()

    assert (ids(receiver.accepted(secret)), acme.read(path)["phase"]) == ([event], "Active")


def test_all_of_a_tenants_endpoints_hanging_delay_no_other(acme, globex, receivers, sender, monkeypatch):
    monkeypatch.setattr(posting, "DEADLINE_SECONDS", 600)
    monkeypatch.setattr(attempts, "LEASE", timedelta(seconds=600))
    stuck, healthy = receivers(usual=HANG), receivers()
    for _ in range(endpoints.MOST_PER_TENANT):
        subscribe(acme, stuck)
    _, secret = subscribe(globex, healthy)
    happen(acme)
    sender.until(lambda: len(stuck.requests) == endpoints.MOST_PER_TENANT)

    sent = [happen(globex) for _ in range(5)]
    sender.until(lambda: ids(healthy.accepted(secret)) == sent)

    assert not WebhookDelivery.objects.filter(webhook__tenant=acme.tenant, attempts__gt=0).exists()
    assert len(stuck.requests) == endpoints.MOST_PER_TENANT


def test_the_attempt_of_a_worker_that_died_is_made_again_when_its_lease_ends(acme, receiver, sender):
    path, secret = subscribe(acme, receiver)
    event = happen(acme)
    abandoned = attempts.begin(Webhook.objects.get().pk)
    sender.drain()
    assert receiver.requests == []

    Webhook.objects.update(held_until=timezone.now() - timedelta(seconds=1))
    sender.drain()
    attempts.finish(abandoned, posting.Result("It answered 500.", 500))

    assert ids(receiver.accepted(secret)) == [event]
    assert [delivery["phase"] for delivery in acme.list(f"{path}/deliveries")] == ["Delivered"]


@pytest.mark.locking
@pytest.mark.django_db(transaction=True)
def test_concurrent_commits_reach_the_receiver_once_each_through_two_workers(acme, receiver, senders):
    _, secret = subscribe(acme, receiver)
    one, other = senders(), senders()

    def write(number):
        try:
            with transaction.atomic():
                event = happen(acme)
                transaction.set_rollback(number % 4 == 0)
            return event if number % 4 else None
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as pool:
        writes = [pool.submit(write, number) for number in range(24)]
        one.until(lambda: not other.step(0.01) and all(each.done() for each in writes))
    one.drain()
    other.drain()

    assert sorted(ids(receiver.accepted(secret))) == sorted(filter(None, (each.result() for each in writes)))


@pytest.mark.locking
@pytest.mark.django_db(transaction=True)
def test_a_slow_transaction_is_not_overtaken_blocked_or_broken(acme, receivers, sender):
    """It commits after a later event was delivered, and after one of its endpoints was deleted."""
    if connection.vendor == "sqlite":
        pytest.skip("SQLite has one writer at a time.")
    receiver = receivers()
    doomed, _ = subscribe(acme, receivers())
    _, secret = subscribe(acme, receiver, reasons=["Noted"])
    written, may_commit = threading.Event(), threading.Event()

    def write_slowly():
        try:
            with transaction.atomic():
                event = happen(acme)
                written.set()
                assert may_commit.wait(60)
            return event
        finally:
            connection.close()

    with ThreadPoolExecutor(1) as pool:
        slow = pool.submit(write_slowly)
        assert written.wait(60)
        later = happen(acme)
        sender.drain()
        assert acme.delete(doomed).status_code == 204
        may_commit.set()
    sender.drain()

    assert ids(receiver.accepted(secret)) == [later, slow.result()]


def test_an_endpoint_that_fails_for_a_day_is_disabled_and_loses_nothing(acme, receivers, sender):
    receiver = receivers(usual=500)
    path, secret = subscribe(acme, receiver, reasons=["Noted"])
    before = happen(acme)
    for _ in range(backoff.DISABLED_AFTER_FAILURES):
        sender.retry()
    assert acme.read(path)["phase"] == "Failing"

    Webhook.objects.update(failing_since=timezone.now() - timedelta(hours=25))
    sender.retry()
    receiver.usual = 200
    meanwhile = happen(acme)
    sender.retry()

    assert (acme.read(path)["phase"], receiver.accepted(secret)) == ("Disabled", [])
    (told,) = acme.list("events", reason="WebhookDisabled")
    assert "failed for 24 hours. It answered 500." in told["message"]
    answer(acme.post(f"{path}/enable"))
    sender.drain()
    assert sorted(ids(receiver.accepted(secret))) == [before, meanwhile]


def test_a_410_disables_an_endpoint_at_once(acme, receivers, sender):
    path, _ = subscribe(acme, receivers(410))
    happen(acme)

    sender.drain()

    assert acme.read(path)["phase"] == "Disabled"


def test_an_outage_ends_in_disabling_before_any_delivery_is_given_up():
    enough = backoff.WAITS[:-1]

    assert backoff.why_disable(len(enough), sum(enough, timedelta()), None)
    assert not backoff.why_disable(2, timedelta(days=9), None)


def test_an_overloaded_receiver_gets_a_pause_however_much_waits(acme, receivers, sender):
    receiver = receivers(usual=503)
    subscribe(acme, receiver)
    Webhook.objects.update(failures_in_a_row=1000)
    for _ in range(5):
        happen(acme)

    sender.drain()

    assert len(receiver.requests) == 1


def test_a_delivery_that_was_given_up_can_be_redelivered_as_can_any_other(acme, receivers, sender):
    receiver = receivers(200, usual=400)
    path, secret = subscribe(acme, receiver, reasons=["Noted"])
    fine, refused = happen(acme), happen(acme)
    for _ in range(len(backoff.WAITS) + 1):
        sender.retry()
    failed, delivered = acme.list(f"{path}/deliveries")
    assert (failed["phase"], failed["attempts"], failed["next_attempt_at"]) == ("Failed", 15, None)
    receiver.usual = 200

    for chosen, expected in (
        ({}, [refused]),
        ({"delivery": delivered["id"]}, [fine]),
        ({"since": "2020-01-01"}, [fine, refused]),
    ):
        receiver.requests.clear()
        assert answer(acme.post(f"{path}/redeliver", **chosen)) == {"queued": len(expected)}
        sender.drain()
        assert ids(receiver.accepted(secret)) == expected


def test_a_test_goes_first_whatever_the_reasons(acme, receiver, sender):
    path, _ = subscribe(acme, receiver, reasons=["Noted"])
    happen(acme)

    queued = answer(acme.post(f"{path}/test"))
    sender.drain()

    assert (queued["phase"], receiver.types) == ("Pending", ["WebhookTest", "Noted"])


def test_the_old_secret_signs_too_until_its_overlap_ends(acme, receiver, sender):
    path, old = subscribe(acme, receiver)
    new = answer(acme.post(f"{path}/rotate"))["secret"]
    sender.drain()
    assert receiver.accepted(old) == receiver.accepted(new) != []

    Webhook.objects.update(old_secret_expires_at=timezone.now())
    happen(acme)
    sender.drain()
    newest = answer(acme.post(f"{path}/rotate", overlap_seconds=0))["secret"]
    sender.drain()

    for request, signer, retired in zip(receiver.requests[1:], (new, newest), (old, new), strict=True):
        request.verified(signer)
        with pytest.raises(WebhookVerificationError):
            request.verified(retired)


def test_the_guard_judges_a_tenants_endpoint_when_sending_and_not_a_hosters(
    hoster, acme, receivers, sender, settings
):
    of_hoster, of_acme = receivers(), receivers()
    path, _ = subscribe(hoster, of_acme, tenant="acme")
    settings.GPUPLANE_WEBHOOK_NETWORKS = []
    subscribe(hoster, of_hoster)
    happen(acme)

    sender.drain()

    assert (of_hoster.types, of_acme.types, acme.read(path)["message"]) == (["Noted"], [], guard.NOT_PUBLIC)


@pytest.mark.parametrize(
    "leave", [lambda user: user.delete(), lambda user: Membership.objects.all().delete()]
)
def test_whoever_loses_their_access_is_sent_nothing_more(leave, acme, receiver, sender):
    user = person(acme.tenant, "member")
    path, _ = subscribe(client_of(acme.tenant, "theirs", made_by=user), receiver, reasons=["Noted", "Later"])
    happen(acme)
    sender.drain()

    leave(user)
    happen(acme, "Later")
    sender.drain()

    assert (receiver.types, acme.read(path)["message"]) == (["Noted"], attempts.UNBACKED)
    acme.change(path, enabled=True)
    sender.drain()
    assert receiver.types == ["Noted", "Later"]


def test_a_deleted_tenants_endpoints_go_with_it_and_the_hoster_gets_its_last_events(
    hoster, receivers, sender
):
    tenant, of_hoster, of_tenant = TenantFactory(name="gone"), receivers(), receivers()
    subscribe(hoster, of_tenant, tenant="gone")
    _, secret = subscribe(hoster, of_hoster)

    tenancy.delete_tenant(tenant, actor="test")
    sender.drain()
    tasks.prune()

    assert [(e["object"], e["reason"]) for e in of_hoster.accepted(secret)] == [("tenant/gone", "Deleted")]
    assert (of_tenant.requests, Webhook.objects.count(), WebhookDelivery.objects.count()) == ([], 1, 1)


def test_an_answer_from_the_url_that_it_had_counts_for_nothing(acme, receivers, sender):
    moved = receivers()
    path, secret = subscribe(acme, receivers(), reasons=["Noted"])
    event = happen(acme)
    attempt = attempts.begin(Webhook.objects.get().pk)

    acme.change(path, url=moved.url)
    attempts.finish(attempt, posting.Result("It answered 410.", 410))
    sender.drain()

    assert ids(moved.accepted(secret)) == [event]


def test_an_endpoint_whose_secret_cannot_be_opened_stops_no_other(acme, receivers, sender, caplog):
    healthy = receivers()
    subscribe(acme, receivers())
    Webhook.objects.update(secret=Sealed("spoilt"))
    subscribe(acme, healthy)
    happen(acme)

    sender.drain()

    assert healthy.types == ["Noted"]
    assert "could not be prepared" in caplog.text and "hush" not in caplog.text


def test_pruning_keeps_an_old_event_only_while_it_is_being_tried(acme, receivers, sender):
    path, _ = subscribe(acme, receivers(200, usual=500), reasons=["Noted"])
    delivered, tried = happen(acme), happen(acme)
    sender.drain()
    WebhookDelivery.objects.update(last_attempt_at=timezone.now() - timedelta(days=8))
    tasks.prune()
    assert Event.objects.filter(pk=delivered).exists()
    assert [delivery["event"] for delivery in acme.list(f"{path}/deliveries")] == [tried]

    Event.objects.update(time=timezone.now() - timedelta(days=91))
    tasks.prune()
    assert [str(event.pk) for event in Event.objects.all()] == [tried]

    acme.change(path, enabled=False)
    tasks.prune()
    assert not WebhookDelivery.objects.exists()
