from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connection
from django.utils import timezone

from gpus.models import GPUDevice
from tenants import tasks
from tenants.models import IdempotentRequest
from tests.api import ApiClient, changing_nothing, refusal, stored
from tests.factories import QuotaFactory

ORDER = {"name": "train", "gpu_class": "l40s", "count": 1}


def send(client, body=ORDER, key="key-1", path="gpu-devices", **query):
    return client.request("POST", path, body, headers={"Idempotency-Key": key}, query=query)


def test_a_retry_gets_the_first_answer_and_does_nothing(acme, l40s):
    first = send(acme)

    with changing_nothing():
        again = send(acme, dict(reversed(ORDER.items())))

    assert (first.status_code, again.status_code, again.json()) == (201, 201, first.json())
    assert (first.get("Idempotent-Replayed"), again["Idempotent-Replayed"]) == (None, "true")


@pytest.mark.locking
@pytest.mark.django_db(transaction=True)
def test_retries_that_overlap_make_one_device(acme, l40s):
    def retry(_):
        try:
            return send(ApiClient(acme.secret))
        finally:
            connection.close()

    with ThreadPoolExecutor(4) as threads:
        answers = {(response.status_code, response.json()["id"]) for response in threads.map(retry, range(8))}

    assert answers == {(201, str(GPUDevice.objects.get().pk))}


def test_a_key_cannot_be_used_for_another_request(acme, l40s):
    send(acme)

    for other in (send(acme, ORDER | {"count": 2}), send(acme, {"name": "x"}, path="tokens")):
        assert refusal(other) == (409, "idempotency_key_reused", "Idempotency-Key")


def test_tenants_do_not_share_keys(acme, globex, l40s):
    assert [send(client).json()["tenant"] for client in (acme, globex)] == ["acme", "globex"]


def test_a_refusal_or_a_dry_run_does_not_use_up_the_key(acme, l40s):
    assert send(acme, dry_run="true").status_code == 200
    quota = QuotaFactory(tenant=acme.tenant, limit=0)
    assert send(acme).status_code == 409
    quota.delete()

    assert send(acme).status_code == 201
    assert GPUDevice.objects.count() == 1


def test_a_replay_does_not_show_a_secret_again(acme):
    first, again = (send(acme, {"name": "deploy"}, path="tokens").json() for _ in range(2))

    assert again == first | {"token": None}
    assert first["token"] not in repr(stored())


def test_a_key_is_forgotten_after_a_day(acme, l40s):
    send(acme, key="old"), send(acme, ORDER | {"name": "other"}, key="new")
    IdempotentRequest.objects.filter(key="old").update(created_at=timezone.now() - timedelta(hours=25))

    tasks.prune()

    assert refusal(send(acme, key="old"))[1] == "name_taken"
    assert send(acme, ORDER | {"name": "other"}, key="new")["Idempotent-Replayed"] == "true"


@pytest.mark.parametrize("key", ["k" * 256, "clé"])
def test_a_bad_key_is_named(acme, l40s, key):
    assert refusal(send(acme, key=key)) == (400, "invalid", "Idempotency-Key")
