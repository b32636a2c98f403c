"""No request keeps a transaction open while it waits for a cluster or a cloud, or locks what it doesn't touch."""

import json

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from clusters import locks
from clusters.enrolment import registration
from clusters.models import Cluster
from core.errors import Conflict
from gpus.allocation import devices
from tests.api import answer
from tests.controlplane.api.routes import EXAMPLES
from tests.factories import CloudCredentialFactory, ClusterFactory
from tests.world import vmi
from workers.clouds.accounts import Account, OverBudget

KEY = {"Idempotency-Key": "1"}
KUBECONFIG = {
    "current-context": "a",
    "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
    "clusters": [{"name": "a", "cluster": {"server": "https://127.0.0.1:1"}}],
    "users": [{"name": "a", "user": {"token": "secret"}}],
}
WEST = {"name": "west", "kubeconfig": json.dumps(KUBECONFIG)}

pytestmark = pytest.mark.locking


@pytest.mark.django_db(transaction=True)
def test_enrolling_with_a_key_calls_the_cluster_once_and_outside_a_transaction(hoster, monkeypatch):
    in_transaction = []

    def authenticate(cluster, operator):
        in_transaction.append(connection.in_atomic_block)
        cluster.identity, cluster.server = "uid", "https://127.0.0.1:1"

    monkeypatch.setattr(registration, "_authenticate", authenticate)
    first, again = (answer(hoster.request("POST", "clusters", WEST, headers=KEY), 201) for _ in range(2))

    assert (in_transaction, again, first["server"]) == ([False], first, "https://127.0.0.1:1")
    assert Cluster.objects.get().identity == "uid"


def test_an_enrolment_that_its_twin_overtakes_gets_the_twins_answer(hoster, monkeypatch):
    def overtaken(cluster, operator):
        monkeypatch.setattr(registration, "_authenticate", lambda cluster, operator: None)
        hoster.request("POST", "clusters", WEST, headers=KEY)
        raise Conflict("in_use", "That cluster is already enrolled as west.")

    monkeypatch.setattr(registration, "_authenticate", overtaken)
    response = hoster.request("POST", "clusters", WEST, headers=KEY)

    assert (answer(response, 201)["name"], response["Idempotent-Replayed"]) == ("west", "true")


@pytest.mark.django_db(transaction=True)
def test_a_new_machine_pool_asks_its_cloud_outside_a_transaction_and_a_replay_does_not(
    hoster, east, monkeypatch
):
    in_transaction = []

    def provider(account):
        in_transaction.append(connection.in_atomic_block)
        raise OverBudget("The provider was not asked.", 1)

    monkeypatch.setattr(Account, "provider", property(provider))
    CloudCredentialFactory(name="own")
    statuses = [
        hoster.request("POST", "machine-pools", EXAMPLES["machine-pools"].body, **options).status_code
        for options in ({"query": {"dry_run": "true"}}, {"headers": KEY}, {"headers": KEY})
    ]

    assert (statuses, in_transaction) == ([200, 201, 201], [False, False])


def test_a_bulk_hold_of_nothing_opens_no_transaction(db):
    with CaptureQueriesContext(connection) as queries:
        assert devices.hold_all([], actor="test") == []

    assert list(queries) == []


def test_a_bulk_hold_locks_only_the_clusters_of_its_devices(world, monkeypatch):
    gpu = world.gpu_class(mode="passthrough")
    world.node("n1", gpu, 1)
    world.start(vmi("desk", {gpu: 1}))
    ClusterFactory(name="west")
    locked, lock_row = set(), locks._lock_row
    monkeypatch.setattr(locks, "_lock_row", lambda pk: locked.add(pk) or lock_row(pk))
    monkeypatch.setattr(
        locks, "lock_all_clusters", lambda: locked.update(Cluster.objects.values_list("pk", flat=True))
    )

    (held,) = devices.hold_all(world.on_demand(), actor="test")

    assert (held.type, locked) == ("held", {world.cluster.pk})
