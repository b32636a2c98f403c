"""Requests that race through several server processes, by the API and through the API server's webhooks."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import psycopg
import pytest
from django.conf import settings

from controlplane.sandbox import manifests
from controlplane.sandbox.api import ApiError
from controlplane.sandbox.installation import CLUSTER_NAME, Installation
from controlplane.sandbox.kube import KubeError
from tests.connections import most_connections
from tests.gpus.live import guarded, name_of, order, reservation_becomes, reserve, units
from tests.live import Site, clear, wait_for

RACERS, LIMIT = 50, 10
REPLICAS, WEB_WORKERS = {"web": 1, "watch": 1, "placement": 1, "worker": 0}, 3


@pytest.fixture(scope="module", params=["postgresql", "pgbouncer", "sqlite"])
def site(request, control_plane, sandbox_folder):
    options = {name: request.param == name for name in ("postgresql", "pgbouncer")}
    env = {"GPUPLANE_WEB_WORKERS": str(WEB_WORKERS)}
    with Installation(
        sandbox_folder("races"), control_plane, replicas=REPLICAS, env=env, **options
    ) as product:
        yield Site(product)
        clear(control_plane.kube)
        product.api.http.delete(f"clusters/{CLUSTER_NAME}/", params={"confirm": "true"}).raise_for_status()
        wait_for(lambda: not control_plane.kube.get("ServiceAccount", "gpuplane-agent", "kube-system"))


def at_once(count, run):
    """What each of so many calls at once returned, or how it was refused."""
    gun = threading.Barrier(count)

    def one(number):
        gun.wait()
        try:
            return run(number)
        except (ApiError, KubeError) as refusal:
            return refusal

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(one, range(count)))


@pytest.mark.parametrize("children", [0, 2])
def test_fifty_racing_orders_pods_and_vms_against_a_quota_of_ten_admit_exactly_ten(site, children):
    containers, passthrough = site.gpu_class(), site.gpu_class("passthrough")
    payer = site.tenant()
    tenants = [site.tenant(parent=payer.name) for _ in range(children)] or [payer]
    quota = site.api.post("quotas", tenant=payer.name, limit=LIMIT)
    guarded(site, tenants[-1], passthrough)

    def race(number):
        tenant, name = tenants[number % len(tenants)], f"racer-{number}"
        ways = [
            lambda: order(tenant, containers, name=name),
            lambda: site.kube.create(manifests.pod(name, tenant.namespace, units(containers))),
            lambda: site.kube.create(
                manifests.vm(name, tenant.namespace, units(passthrough), run_strategy="Halted")
            ),
        ]
        return ways[number % 3]()

    refusals = [each for each in at_once(RACERS, race) if isinstance(each, Exception)]

    assert [str(each) for each in refusals if f"is {LIMIT} GPUs: {LIMIT} used" not in str(each)] == []
    assert (RACERS - len(refusals), site.api.get(f"quotas/{quota['id']}")["used"]) == (LIMIT, LIMIT)


def test_of_thirty_racing_bookings_exactly_those_that_fit_are_booked(site):
    gpu = site.gpu_class(reserved_price_per_gpu_hour="2")
    nodes = {name_of(site.node(gpu, 8)) for _ in range(5)}
    tenants = [site.tenant() for _ in range(3)]
    noon = datetime.now(UTC) + timedelta(days=1)

    def race(number):
        """Every window has noon in it, so no two can share a node."""
        tenant, margin = tenants[number % 3], timedelta(minutes=number + 5)
        window = {"starts_at": (noon - margin).isoformat(), "ends_at": (noon + margin).isoformat()}
        return reserve(tenant, gpu, 2, name=f"racer-{number}", **window)

    asked = at_once(30, race)
    answers = [reservation_becomes(site, each, phase=("Booked", "Rejected")) for each in asked]

    booked = [node for each in answers if each["phase"] == "Booked" for node in each["booked_nodes"]]
    assert (len(booked), len(set(booked)), set(booked) < nodes) == (4, 4, True)
    assert Counter(each["reason"] for each in answers) == {"": 2, "NoCapacity": 28}


def test_racing_orders_and_pods_do_not_pass_a_spent_budget_and_a_top_up_lets_them(site):
    gpu, tenant = site.gpu_class(price_per_gpu_hour="3600"), site.tenant()
    site.node(gpu, 1)
    guarded(site, tenant, gpu)
    budget = site.api.post("budgets", tenant=tenant.name, amount="0.5", period="prepaid", action="block")
    order(tenant, gpu)
    # No worker runs here, so nothing but the check itself knows that it has run out.
    wait_for(lambda: site.api.get(f"budgets/{budget['id']}")["exceeded"])

    def start(number):
        name = f"racer-{number}"
        pod = manifests.pod(name, tenant.namespace, units(gpu))
        return site.kube.create(pod) if number % 2 else order(tenant, gpu, name=name)

    assert all("prepaid budget" in str(each) for each in at_once(16, start))
    site.api.post(f"budgets/{budget['id']}/top-up", amount="100000")
    assert all(isinstance(each, dict) for each in at_once(16, start))


def test_of_racing_commitments_only_those_that_the_budget_covers_are_taken(site):
    gpu, tenant = site.gpu_class(reserved_price_per_gpu_hour="1"), site.tenant()
    for _ in range(4):
        site.node(gpu, 8)
    site.api.post("budgets", tenant=tenant.name, amount="25", period="prepaid", action="block")
    start = datetime.now(UTC) + timedelta(days=1)
    hour = {"starts_at": start.isoformat(), "ends_at": (start + timedelta(hours=1)).isoformat()}

    answers = at_once(12, lambda number: reserve(tenant, gpu, 1, name=f"racer-{number}", **hour))

    assert Counter("budget_exceeded" in str(each) for each in answers) == {False: 3, True: 9}


def test_closes_at_once_make_one_of_each_month_and_bill_an_adjustment_once(site):
    tenant = site.tenant()
    site.api.post("adjustments", tenant=tenant.name, amount="7", description="Setup")

    answers = at_once(12, lambda number: site.api.post("statements/close", month=f"2024-0{1 + number % 3}"))

    assert sorted(each["month"] for each in answers if isinstance(each, dict)) == [
        "2024-01",
        "2024-02",
        "2024-03",
    ]
    assert sum("already_closed" in str(each) for each in answers) == 9
    assert [each["total"] for each in tenant.api.list("statements")] == ["7.00"]


@pytest.mark.parametrize("site", ["postgresql"], indirect=True)
def test_stuck_api_requests_take_no_more_than_their_connections_and_hold_up_no_admission(site):
    gpu, tenant = site.gpu_class(), site.tenant()
    guarded(site, tenant, gpu)
    each, url = settings.GPUPLANE_DATABASE_CONNECTIONS, site.product.postgresql.url()
    clients = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend' AND application_name = ''"

    with ThreadPoolExecutor(RACERS) as callers, psycopg.connect(url, application_name="test") as database:

        def count(condition):
            database.execute("SELECT pg_stat_clear_snapshot()")
            return database.execute(f"{clients} AND {condition}").fetchone()[0]

        database.execute("LOCK TABLE tenants_token")
        stuck = [callers.submit(tenant.api.get, "me") for _ in range(RACERS)]
        wait_for(lambda: count("wait_event = 'relation'") >= each)
        pods = [manifests.pod(f"racer-{number}", tenant.namespace, units(gpu)) for number in range(16)]
        admitted = at_once(len(pods), lambda number: site.kube.create(pods[number]))

        assert all(isinstance(pod, dict) for pod in admitted) and not any(call.done() for call in stuck)
        assert count("wait_event = 'relation'") <= WEB_WORKERS * each
        assert count("true") <= most_connections(REPLICAS, WEB_WORKERS, each)
    assert all(call.result() for call in stuck)
