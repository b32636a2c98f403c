"""The OpenAPI schema and its page, and the names that scripts are written against."""

import re
from pathlib import Path

import pytest
from django.contrib.staticfiles import finders
from django.core.management import call_command

from tests.controlplane.api.routes import OPERATIONS, ROUTES, Operation

MANUAL = Path(__file__).parents[3] / "docs" / "api.md"

# By route: the required, the optional and the read-only fields. More may be added, and none may go.
PROMISED = {
    "clusters": ("name", "mode exempt_namespaces default_tenant", "health last_pass"),
    "nodes": ("", "", "cluster name ready gpus"),
    "tenants": ("name", "parent external_id default_cluster suspended", "id"),
    "members": ("email role", "tenant", "id status"),
    "namespaces": ("tenant name", "cluster managed", "id"),
    "vm-images": ("name url user", "min_disk_gib max_disk_gib", ""),
    "ssh-keys": ("name public_key", "tenant", "id fingerprint"),
    "vms": (
        "name gpu_class count image ssh_keys",
        "disk_gib user_data keep_gpus spot namespace cluster tenant",
        "id phase reason message ssh cost_per_hour",
    ),
    "tokens": ("name", "role tenant read_only expires_at", "id"),
    "gpu-classes": (
        "name vendor model mode",
        "resource_name dra gpu_fraction profile memory_mib node_selector tolerations max_count cpu_per_gpu "
        "memory_per_gpu price_per_gpu_hour",
        "availability",
    ),
    "gpu-devices": (
        "name gpu_class count",
        "cluster tenant expires_at for_vm",
        "id type phase reason message released_at attached_to node",
    ),
    "quotas": ("tenant limit", "gpu_class", "id used remaining"),
    "workloads": ("", "", "kind cluster namespace name devices phase reason message"),
    "prices": ("tenant gpu_class price_per_gpu_hour", "", "id"),
    "usage": (
        "",
        "",
        "id tenant cluster device workload gpu_class count started_at ended_at estimated gpu_hours "
        "price_per_gpu_hour cost currency",
    ),
    "events": ("", "", "time object reason message actor"),
    "webhooks": ("url", "reasons tenant", "id phase"),
    "worker-pools": (
        "name namespace image replicas",
        "cluster tenant gpu_class gpus_per_worker template",
        "status",
    ),
    "cloud-credentials": ("name provider", "token keys endpoint", ""),
    "machine-pools": (
        "name cluster credential region instance_type image replicas",
        "volumes labels taints batch_size gpu_class min_replicas max_replicas",
        "status",
    ),
    "machines": ("", "", "pool name phase message external_id ip_address node"),
}


@pytest.mark.parametrize("route", PROMISED)
def test_a_route_keeps_its_promised_fields(route, own, hoster):
    required, optional, read = (set(names.split()) for names in PROMISED[route])

    assert hoster.list(route)[0].keys() >= (required | optional | read) - {"token", "keys", "user_data"}
    if required:
        create = Operation("POST", f"{route}/")
        assert set(create.body["required"]) == required
        assert set(create.fields) >= optional


def test_the_schema_is_valid_and_generated_without_warnings(tmp_path):
    call_command("spectacular", "--validate", "--fail-on-warn", f"--file={tmp_path / 'schema.yaml'}")

    assert "/api/v1/usage/summary/" in (tmp_path / "schema.yaml").read_text()


def test_the_docs_page_needs_no_token_and_loads_nothing_from_elsewhere(client):
    page = client.get("/api/docs/").content.decode()

    links = re.findall(r'(?:src|href)="([^"]+)"', page)
    assert "/api/schema/" in page and not re.search("https?://", page)
    assert len(links) >= 3
    assert all(finders.find(link.removeprefix("/static/")) for link in links)


def test_the_manual_lists_every_route_and_action():
    rows = dict(re.findall(r"^\| `([-a-z]+)/` (.*)", MANUAL.read_text(), re.MULTILINE))

    for operation in OPERATIONS:
        verb = operation.path.split("/")[-2]
        assert verb in (operation.route, "{id}", "{name}") or f"`{verb}`" in rows[operation.route], operation
    assert rows.keys() == set(ROUTES)
