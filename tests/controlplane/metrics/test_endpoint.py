import os
import signal

import httpx
import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.meters import family
from clusters.models import Cluster
from controlplane.sandbox.installation import Installation
from gpus.models import ClassStatus, GPUClass, PlacementTime
from tenants.models import Tenant
from tests import factories
from tests.controlplane.console import one_of_everything
from tests.live import wait_for

BEARER = {"Authorization": "Bearer metrics-token"}


def samples(text):
    """By name, then the labels' values in the order of the labels' names."""
    return {
        (sample.name, *(value for _, value in sorted(sample.labels.items()))): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


def ours(client):
    found = samples(client.get("/metrics", headers=BEARER).text)
    return {
        (key[0].removeprefix("gpuplane_"), *key[1:]): found[key] for key in found if "gpuplane_" in key[0]
    }


@pytest.mark.parametrize("header", ["", "Bearer ", "Bearer wrong", "Basic metrics-token", "Bearer \xe9"])
def test_metrics_need_their_token(client, header):
    assert client.get("/metrics", headers={"Authorization": header}).status_code == 401


def test_without_a_token_set_nobody_gets_in(client, settings):
    settings.GPUPLANE_METRICS_TOKEN = ""
    assert client.get("/metrics", headers={"Authorization": "Bearer "}).status_code == 401


def test_metrics_say_what_the_ledger_does(client, db):
    rows = one_of_everything("acme")
    ClassStatus.objects.update(in_use=2, used_by_others=1, free=4, max_free_per_node=3)
    child = factories.TenantFactory(name="child", parent=rows[Tenant])
    factories.DeviceFactory(tenant=child, cluster=rows[Cluster], gpu_class=rows[GPUClass], count=4)
    for bucket, count in ((0, 5), (3, 2)):
        PlacementTime.objects.create(cluster=rows[Cluster], bucket=bucket, count=count, seconds=10)
    where = "acme-cluster", "acme-class"
    expected = {
        ("class_allocatable_gpus", *where): 8,
        ("class_requested_gpus", *where): 3,
        ("class_held_gpus", *where): 1,
        ("class_free_gpus", *where): 4,
        ("class_largest_free_block_gpus", *where): 3,
        ("devices", *where, "Pending"): 1,
        ("devices", *where, "Lost"): 0,
        ("tenant_gpus", "acme-class", "acme"): 1,
        ("quota_used_gpus", "*", "acme"): 5,
        ("quota_limit_gpus", "*", "acme"): 10,
        ("time_to_place_seconds_bucket", "acme-cluster", "5.0"): 5,
        ("time_to_place_seconds_bucket", "acme-cluster", "15.0"): 7,
        ("time_to_place_seconds_sum", "acme-cluster"): 20,
        ("machines", "acme-cluster", "Error", "acme-burst"): 1,
        ("cloud_orphans", "acme-cloud"): 1,
        ("worker_pool_replicas", "acme-cluster", "acme"): 1,
    }
    found = ours(client)
    assert {key: found.get(key) for key in expected} == expected


def test_more_devices_add_no_series_and_more_tenants_no_queries(client, db):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            ours(client)
        return len(captured)

    rows = one_of_everything("acme")
    series, few = ours(client).keys(), queries()
    own = {"tenant": rows[Tenant], "cluster": rows[Cluster], "gpu_class": rows[GPUClass]}
    factories.DeviceFactory.create_batch(20, **own, attached=True)
    assert ours(client).keys() == series
    one_of_everything("globex")
    assert queries() == few


def test_requests_and_queries_add_up_across_gunicorns_processes(sandbox_folder):
    roles = dict.fromkeys(("watch", "beat", "placement", "worker"), 0)
    with (
        Installation(sandbox_folder(), env={"GPUPLANE_WEB_WORKERS": "3"}, replicas=roles) as product,
        # A new connection each time, so that the requests spread over the processes.
        httpx.Client(base_url=product.url, headers={"Connection": "close"}, timeout=30) as http,
    ):
        for _ in range(60):
            http.get("/readyz")
        for _ in range(6):
            bearer = {"Authorization": f"Bearer {product.metrics_token}"}
            found = samples(http.get("/metrics", headers=bearer).text)
            view = "controlplane.health.ready"
            assert (
                found["django_http_requests_total_by_view_transport_method_total", "GET", "http", view] == 60
            )
            assert found["django_db_execute_total", "default", "sqlite"] >= 60


def test_a_web_worker_that_has_nowhere_to_count_ends_its_server_rather_than_fail_every_request(
    sandbox_folder, tmp_path
):
    (counts := tmp_path / "counts").mkdir()
    roles = dict.fromkeys(("watch", "beat", "placement", "worker"), 0)
    with Installation(
        sandbox_folder(), env={"PROMETHEUS_MULTIPROC_DIR": str(counts)}, replicas=roles
    ) as product:
        web = product.processes["web"]
        counts.rename(tmp_path / "elsewhere")
        # The web process, its first server, and that server's worker.
        os.kill(list(family(web.pid))[2], signal.SIGKILL)

        wait_for(lambda: not web.running, "the web process to end")
        assert "FileNotFoundError" in web.last_lines(200)
