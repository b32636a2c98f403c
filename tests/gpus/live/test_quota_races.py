"""Requests that race through several server processes, by the API and through the API server's webhooks."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from controlplane.sandbox import manifests
from controlplane.sandbox.api import ApiError
from controlplane.sandbox.installation import CLUSTER_NAME, Installation
from controlplane.sandbox.kube import KubeError
from tests.gpus.live import guarded, order, units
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
