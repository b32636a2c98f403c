"""The home page, the map, discovery, and what detail pages explain."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from clusters.models import Cluster, PassState
from clusters.objects import facts
from controlplane import rollups
from controlplane.console import node_cells
from controlplane.console.pages.machines import progress
from controlplane.console.widgets import url, url_of
from gpus.inventory import discovery
from gpus.models import ClassStatus, GPUClass, GPUDevice, Node, Quota, UsageRecord
from tenants.models import Tenant
from tests import factories
from tests.controlplane.console import one_of_everything, tally, text_of
from workers.models import Machine, Orphan


def ago(**span):
    return timezone.now() - timedelta(**span)


def test_an_empty_install_shows_one_step_after_another(operator):
    def next_step():
        return getattr(operator.get("/admin/").context.get("next_step"), "title", None)

    assert next_step() == "Enrol a cluster"
    cluster = factories.ClusterFactory(mode="observe")
    assert next_step() == "Create a GPU class"
    factories.GPUClassFactory()
    assert next_step() == "Add a tenant"
    tenant = factories.TenantFactory()
    assert next_step() == "Assign a namespace"
    factories.NamespaceFactory(tenant=tenant, cluster=cluster)
    assert next_step() == "Enforce"
    Cluster.objects.update(mode="enforce")
    assert next_step() is None


def test_home_links_each_trouble_to_its_fix(operator, rows):
    own = {"tenant": rows[Tenant], "cluster": rows[Cluster], "gpu_class": rows[GPUClass]}
    PassState.objects.update(succeeded_at=ago(minutes=2))
    ClassStatus.objects.update(conditions=[{"type": "NoEligibleNodes", "message": "None."}])
    Quota.objects.update(limit=1)
    lost = factories.DeviceFactory(**own, bound=True, phase="Lost")
    waiting = factories.DeviceFactory(**own, created_at=ago(minutes=6))
    factories.DeviceFactory(**own, created_at=ago(minutes=4))
    on_demand = own | {"attached": True, "type": "on_demand"}
    unbilled = factories.DeviceFactory(**on_demand, attachment__unbound_since=ago(minutes=6))
    factories.DeviceFactory(**on_demand, attachment__unbound_since=ago(minutes=4))
    rollups.refresh()
    assert {item.label: item.href for item in operator.get("/admin/").context["attention"]} == {
        "Stale": url_of(rows[Cluster]),
        "NoEligibleNodes": url_of(rows[GPUClass]),
        "Over quota": url_of(rows[Quota]),
        "Lost": url_of(lost),
        "Waiting 6 min": url_of(waiting),
        "Not billed": url_of(unbilled),
        "Stuck machine": url_of(rows[Machine]),
        "Orphan": url_of(rows[Orphan]),
    }


def test_home_draws_usage_without_reading_the_large_tables(operator, rows):
    factories.UsageFactory(started_at=ago(days=3), hours=10, count=4)
    factories.UsageFactory(started_at=ago(days=40))
    rollups.refresh()
    with CaptureQueriesContext(connection) as queries:
        charts = operator.get("/admin/").context["charts"]
    assert [chart["total"] for chart in charts] == ["40", "80.00 USD"]
    for sql in (query["sql"] for query in queries):
        assert not any(f'FROM "gpus_{table}"' in sql for table in ("usagerecord", "quota"))
        assert "LIMIT" in sql or not any(f'FROM "gpus_{table}"' in sql for table in ("gpudevice", "node"))


def test_the_map_has_a_cell_for_each_gpu_and_names_the_tenant(rows):
    node = rows[Node]
    node.gpus = {"acme-class": tally(held_idle=1, in_use=2, used_by_others=1, unavailable=2, free=2)}
    where = {"cluster": rows[Cluster], "gpu_class": rows[GPUClass], "node": node.name}
    factories.DeviceFactory(**where, attached=True, count=2, tenant__name="beta")
    factories.DeviceFactory(**where, phase="Lost", tenant__name="gamma")
    ((_, blocks),) = node_cells.draw([node], tenant="acme")[0]["classes"]
    assert [(block.state, block.count, block.is_dimmed) for block in blocks] == [
        *(("held_idle", 1, False), ("in_use", 2, True), ("lost", 1, True)),
        *(("used_by_others", 1, True), ("unavailable", 1, True), ("free", 2, True)),
    ]
    assert blocks[0].said == "acme: acme-hold, 1 acme-class GPU, held idle"


@pytest.mark.parametrize(
    "query", [{"cluster": "acme-cluster"}, {"class": "acme-class"}, {"tenant": "acme"}, {"q": "ACME"}]
)
def test_the_map_narrows(query, operator, rows):
    one_of_everything("globex")
    assert list(operator.get("/admin/map/", query).context["pages"]) == [rows[Node]]


def test_the_map_pages_through_5000_nodes(operator, rows):
    gpus = {"acme-class": tally(free=8)}
    Node.objects.bulk_create(Node(cluster=rows[Cluster], name=f"n{i:04}", gpus=gpus) for i in range(4999))
    last = text_of(operator, "/admin/map/", p=21)
    assert last.count("data-node") == 200 and "n4998" in last and "4,801 to 5,000 of 5,000" in last


@pytest.mark.parametrize(
    ("resource", "product", "name", "mode"),
    [
        ("nvidia.com/gpu", "NVIDIA-H100-80GB-HBM3", "h100-80gb-hbm3", "container"),
        ("nvidia.com/mig-1g.10gb", "NVIDIA-A100", "a100-mig-1g-10gb", "container"),
        ("amd.com/gpu", "", "amd-gpu-2", "container"),
        ("nvidia.com/AD102GL_L40S", "", "ad102gl-l40s", "passthrough"),
        ("nvidia.com/NVIDIA_L40S-24C", "", "l40s-24c", "vgpu"),
    ],
)
def test_a_proposed_class_is_valid_as_it_stands(resource, product, name, mode, operator):
    node = facts.Node(uid="1", name="a", taints=({"key": "nvidia.com/gpu"}, {"key": "reserved"}))
    selector = (("nvidia.com/gpu.product", product),) if product else ()
    operator.post(url(GPUClass, "add"), discovery.propose(resource, selector, [node], {"amd-gpu"}))
    made = GPUClass.objects.get()
    assert (made.name, made.mode, made.node_selector) == (name, mode, dict(selector))
    assert made.tolerations == [{"key": "nvidia.com/gpu", "operator": "Exists"}]
    assert made.max_count == (1 if mode == "vgpu" else None)


def test_a_waiting_device_says_how_many_nodes_each_rule_excluded(operator, rows):
    GPUDevice.objects.update(reason="NoCapacity", exclusions={"cordoned": 3, "too few free GPUs": 9})
    text = text_of(operator, url_of(rows[GPUDevice]))
    assert "Too few free GPUs" in text and 'width:75%"></i></span>9' in text


def test_a_machine_shows_the_step_it_failed_at(rows):
    assert [state for _, state in progress(rows[Machine])] == ["done"] * 6 + ["failed", "ahead", "ahead"]


def test_a_months_summary_and_export_follow_the_filters(operator, rows):
    factories.UsageFactory(tenant=rows[Tenant], hours=24 * 30, device="spans-two-months")
    factories.UsageFactory(device="theirs")
    query = {"month": "2025-01", "tenant": "acme"}
    assert "816.00 USD" in text_of(operator, url(UsageRecord, "summary"), **query)
    lines = operator.get(url(UsageRecord, "export"), query).getvalue().decode().splitlines()
    assert len(lines) == 2 and "spans-two-months" in lines[1]


def test_a_deleted_tenants_usage_is_found_by_its_name_until_the_name_is_used_again(operator):
    tenant = factories.TenantFactory(name="initech")
    factories.UsageFactory(tenant=tenant, device="their-last")
    tenant.delete()
    assert "their-last" in text_of(operator, url(UsageRecord), tenant="initech")

    factories.TenantFactory(name="initech")
    assert "their-last" not in text_of(operator, url(UsageRecord), tenant="initech")
