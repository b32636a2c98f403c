"""The routes for VMs and images, with no cluster behind them."""

from decimal import Decimal

import pytest
from django.db import connection

from clusters import rights
from clusters.models import Cluster, PassState
from gpus.models import GPUDevice
from tenants.models import Tenant
from tests import factories
from tests.api import answer, changing_nothing, detail, refusal
from workers.models import VM

BODY = {"name": "desk", "gpu_class": "a100", "count": 2, "image": "ubuntu", "ssh_keys": ["laptop"]}


@pytest.fixture(autouse=True)
def a100(acme, east):
    factories.VMImageFactory(name="ubuntu", max_disk_gib=100)
    factories.SSHKeyFactory(tenant=acme.tenant, name="laptop")
    prices = {"price_per_gpu_hour": Decimal(2), "spot_price_per_gpu_hour": Decimal("0.5")}
    gpu_class = factories.GPUClassFactory(
        name="a100", mode="passthrough", cpu_per_gpu="8", memory_per_gpu="32Gi", max_count=4, **prices
    )
    factories.ClassStatusFactory(
        cluster=east, gpu_class=gpu_class, free=2, hold_obstacles=[[8, "NO_FREE_GPUS"]]
    )
    return gpu_class


def stopped(client, **fields):
    made = client.create("vms", **BODY | fields)
    VM.objects.update(should_run=False, phase="Stopped")
    return f"vms/{made['id']}"


def test_a_vm_needs_five_fields_and_gets_a_hold_a_size_and_a_price(acme):
    made = acme.create("vms", **BODY)

    expected = {"namespace": "acme", "cluster": "east", "disk_gib": 20, "cores": 16, "memory_mib": 63744}
    assert made.items() >= (expected | {"phase": "Provisioning", "ssh": None, "ssh_keys": ["laptop"]}).items()
    (hold,) = acme.list("gpu-devices")
    assert (hold["count"], hold["for_vm"]) == (2, {"namespace": "acme", "name": "desk"})


@pytest.mark.parametrize(
    ("fields", "running", "at_rest", "holds"),
    [({}, "3.00", "3.00", 1), ({"keep_gpus": False}, "3.00", "0.00", 0), ({"spot": True}, "1.00", "0.00", 0)],
)
def test_its_cost_follows_the_tenants_price_and_whether_it_keeps_its_gpus(
    fields, running, at_rest, holds, acme, a100
):
    factories.PriceFactory(tenant=acme.tenant, gpu_class=a100, price_per_gpu_hour=Decimal("1.5"))

    made = acme.create("vms", **BODY, **fields)

    assert (made["cost_per_hour"], made["cost_per_hour_stopped"]) == (running, at_rest)
    assert GPUDevice.objects.count() == holds


def test_a_dry_run_says_whether_it_would_start_now(acme):
    with changing_nothing():
        now, later = (
            answer(acme.request("POST", "vms", BODY | {"count": count}, query={"dry_run": "true"}))
            for count in (2, 3)
        )

    assert (now["message"], later["phase"], later["reason"]) == (
        "It would start now.",
        "Waiting",
        "NoCapacity",
    )


@pytest.mark.parametrize(
    ("fields", "refused"),
    [
        ({"image": "windows"}, (400, "does_not_exist", "image")),
        ({"ssh_keys": []}, (400, "invalid", "ssh_keys")),
        ({"ssh_keys": ["laptop", "theirs"]}, (400, "does_not_exist", "ssh_keys")),
        ({"gpu_class": "l40s"}, (400, "invalid", "gpu_class")),
        ({"count": 5}, (400, "max_count", "count")),
        ({"disk_gib": 101}, (400, "invalid", "disk_gib")),
        ({"namespace": "globex"}, (400, "does_not_exist", "namespace")),
        ({"spot": True, "keep_gpus": True}, (400, "invalid", "keep_gpus")),
        ({"user_data": "ls"}, (400, "invalid", "user_data")),
    ],
)
def test_what_cannot_work_is_refused_and_nothing_is_ordered(fields, refused, acme, globex, l40s):
    factories.SSHKeyFactory(tenant=globex.tenant, name="theirs")
    with changing_nothing():
        assert refusal(acme.post("vms", **BODY | fields)) == refused


@pytest.mark.parametrize("keep_gpus", [True, False])
def test_a_full_quota_refuses_a_vm_before_the_cluster_has_seen_the_last(keep_gpus, acme):
    factories.QuotaFactory(tenant=acme.tenant, gpu_class=None, limit=3)
    acme.create("vms", **BODY, keep_gpus=keep_gpus)

    with changing_nothing():
        refused = acme.post("vms", **BODY | {"name": "more"}, keep_gpus=keep_gpus)

    assert refusal(refused)[:2] == (409, "quota_exceeded")


def test_what_the_hoster_has_yet_to_do_is_named(acme):
    Cluster.objects.update(ssh_service_type="")
    assert "must set the cluster's ssh_service_type" in detail(acme.post("vms", **BODY))

    PassState.objects.update(missing_rights=[rights.VMS.name])
    assert "gpuplane cluster add east" in detail(acme.post("vms", **BODY))

    acme.tenant.namespaces.all().delete()
    assert "The hoster must assign one" in detail(acme.post("vms", **BODY))


def test_user_data_is_stored_encrypted_and_never_shown(acme):
    body = BODY | {"user_data": "#!/bin/sh\necho hush"}
    made = acme.request("POST", "vms", body, headers={"Idempotency-Key": "a"})

    with connection.cursor() as cursor:
        tables = ("workers_vm", "tenants_event", "tenants_idempotentrequest")
        rows = [cursor.execute(f"SELECT * FROM {table}") and cursor.fetchall() for table in tables]
    assert all(rows) and "hush" not in str(rows) + made.text + acme.get("vms").text
    assert VM.objects.get().user_data.open() == body["user_data"]


def test_only_a_stopped_vm_is_resized_and_the_rest_of_it_never_changes(acme):
    made = acme.create("vms", **BODY)
    path = f"vms/{made['id']}"
    assert refusal(acme.patch(path, count=1)) == (409, "not_stopped", "count")
    assert answer(acme.post(f"{path}/stop"))["phase"] == "Stopping"
    assert refusal(acme.patch(path, count=1)) == (409, "not_stopped", "count")
    VM.objects.update(phase="Stopped")

    assert acme.change(path, **made | {"count": 1})["cores"] == 8

    for field, value in {"disk_gib": 30, "ssh_keys": ["other"], "user_data": "#!", "namespace": "x"}.items():
        assert refusal(acme.patch(path, **{field: value})) == (400, "immutable", field)


def test_a_suspended_tenant_can_stop_and_delete_but_not_start(acme):
    path = f"vms/{acme.create('vms', **BODY)['id']}"
    Tenant.objects.update(suspended=True)

    assert refusal(acme.post(f"{path}/restart"))[1] == "tenant_suspended"
    assert acme.post(f"{path}/stop").status_code == 200
    assert refusal(acme.post(f"{path}/start"))[1] == "tenant_suspended"
    assert acme.delete(path).status_code == 202
    assert (acme.read(path)["phase"], acme.list("gpu-devices")) == ("Deleting", [])
    assert "still being deleted" in detail(acme.post("vms", **BODY))


def test_a_start_takes_the_share_that_the_class_has_today(acme, hoster):
    path = stopped(acme)
    hoster.change("gpu-classes/a100", cpu_per_gpu="2")

    assert answer(acme.post(f"{path}/start"))["cores"] == 4


def test_only_a_hoster_forgets_a_vm_whose_cluster_is_gone_and_is_told_what_stays(acme, hoster):
    factories.QuotaFactory(tenant=acme.tenant, gpu_class=None, limit=2)
    path = stopped(acme, keep_gpus=False)
    assert acme.delete(path, force="true").status_code == 403

    hoster.delete(path, force="true")

    assert "kubectl -n acme delete vm,datavolume" in acme.list("events", reason="LeftBehind")[0]["message"]
    acme.create("vms", **BODY)


def test_what_a_vm_stands_on_cannot_be_deleted(acme, hoster):
    stopped(acme)
    namespace = hoster.list("namespaces", name="acme")[0]["id"]
    for path in ("vm-images/ubuntu", "gpu-classes/a100", f"namespaces/{namespace}", "clusters/east"):
        assert "1 VM" in detail(hoster.delete(path)), path


@pytest.mark.parametrize(
    "fields",
    [
        {"url": "http://images.example/a.img"},
        {"url": "https://me:hush@images.example/a.img"},
        {"url": "docker://ubuntu"},
        {"user": "a b"},
        {"min_disk_gib": 50, "max_disk_gib": 40},
    ],
)
def test_an_image_that_could_not_work_is_refused(fields, hoster):
    body = {"name": "new", "url": "docker://registry.example/ubuntu:24.04", "user": "ubuntu"}
    assert refusal(hoster.post("vm-images", **body | fields))[::2] == (400, [*fields][-1])
