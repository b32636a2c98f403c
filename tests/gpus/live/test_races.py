"""Requests that race through several server processes, by the API and through the API server's webhooks."""

import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import pytest

from controlplane.sandbox import manifests
from controlplane.sandbox.api import ApiError
from controlplane.sandbox.installation import CLUSTER_NAME, Installation
from controlplane.sandbox.kube import KubeError
from tests.gpus.live import guarded, name_of, order, reservation_becomes, reserve, units
from tests.live import Site, clear, wait_for

RACERS, LIMIT = 50, 10


@pytest.fixture(scope="module", params=["sqlite", "postgresql"])
def site(request, control_plane, sandbox_folder):
    options = {"postgresql": request.param == "postgresql", "env": {"GPUPLANE_WEB_WORKERS": "3"}}
    with Installation(sandbox_folder("races"), control_plane, replicas={"worker": 0}, **options) as product:
        yield Site(product)
        clear(control_plane.kube)
        product.api.http.delete(f"clusters/{CLUSTER_NAME}/", params={"confirm": "true"}).raise_for_status()
        wait_for(lambda: not control_plane.kube.get("ServiceAccount", "gpuplane-agent", "kube-system"))


@pytest.mark.parametrize("children", [0, 2])
def test_fifty_racing_orders_pods_and_vms_against_a_quota_of_ten_admit_exactly_ten(site, children):
    containers, passthrough = site.gpu_class(), site.gpu_class("passthrough")
    payer = site.tenant()
    tenants = [site.tenant(parent=payer.name) for _ in range(children)] or [payer]
    quota = site.api.post("quotas", tenant=payer.name, limit=LIMIT)
    guarded(site, tenants[-1], passthrough)
    gun = threading.Barrier(RACERS)

    def race(number):
        tenant, name = tenants[number % len(tenants)], f"racer-{number}"
        ways = [
            lambda: order(tenant, containers, name=name),
            lambda: site.kube.create(manifests.pod(name, tenant.namespace, units(containers))),
            lambda: site.kube.create(
                manifests.vm(name, tenant.namespace, units(passthrough), run_strategy="Halted")
            ),
        ]
        gun.wait()
        try:
            return bool(ways[number % 3]())
        except (ApiError, KubeError) as refusal:
            assert f"is {LIMIT} GPUs: {LIMIT} used" in str(refusal)
            return False

    with ThreadPoolExecutor(RACERS) as pool:
        admitted = sum(pool.map(race, range(RACERS)))

    assert (admitted, site.api.get(f"quotas/{quota['id']}")["used"]) == (LIMIT, LIMIT)


def test_of_thirty_racing_bookings_exactly_those_that_fit_are_booked(site):
    gpu = site.gpu_class(reserved_price_per_gpu_hour="2")
    nodes = {name_of(site.node(gpu, 8)) for _ in range(5)}
    tenants, gun = [site.tenant() for _ in range(3)], threading.Barrier(30)
    noon = datetime.now(UTC) + timedelta(days=1)

    def race(number):
        """Every window has noon in it, so no two can share a node."""
        tenant, margin = tenants[number % 3], timedelta(minutes=number + 5)
        window = {"starts_at": (noon - margin).isoformat(), "ends_at": (noon + margin).isoformat()}
        gun.wait()
        return reserve(tenant, gpu, 2, name=f"racer-{number}", **window)

    with ThreadPoolExecutor(30) as pool:
        asked = list(pool.map(race, range(30)))
    answers = [reservation_becomes(site, each, phase=("Booked", "Rejected")) for each in asked]

    booked = [node for each in answers if each["phase"] == "Booked" for node in each["booked_nodes"]]
    assert (len(booked), len(set(booked)), set(booked) < nodes) == (4, 4, True)
    assert Counter(each["reason"] for each in answers) == {"": 2, "NoCapacity": 28}
