"""The procedures of docs/operations.md for a bad day."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from cryptography.fernet import Fernet

from controlplane.processes import programs
from controlplane.processes.process import start_all, stop_all
from controlplane.sandbox import manifests
from controlplane.sandbox.cloud import cloud_stand_in
from controlplane.sandbox.installation import Installation
from tests.gpus.live import device_becomes, guarded, held, units, using, waits
from tests.live import wait_for, wait_until_running

PAGE = Path(__file__).parents[2] / "docs" / "operations.md"
# The next sweep would otherwise come up to two minutes later.
SWEEP_NOW = "from core import jobs; [jobs.wake(each) for each in Listing.objects.all()]"
# The mirror of a backup that is seconds old is still trusted, so the sweep could miss the new Node.
AGE_THE_BACKUP = "Feed.objects.update(fresh_until='2000-01-01T00:00Z')"


def follow(heading, *, folder=None, **env):
    """Runs the first commands under that heading."""
    script = re.search(rf"^#+ {heading}\n.*?```sh\n(.*?)```", PAGE.read_text(), re.DOTALL | re.MULTILINE)[1]
    env = {"PATH": env.pop("PATH") + os.pathsep + os.defpath, **env}
    done = subprocess.run(
        ["/bin/sh", "-c", script], cwd=folder, env=env, capture_output=True, text=True, timeout=120
    )
    assert done.returncode == 0, done.stderr


def workloads_with_devices(tenant):
    devices = tenant.api.list("gpu-devices", phase="Attached")
    return {device["attached_to"]["name"]: device["type"] for device in devices}


def test_the_emergency_exit_needs_only_kubectl_and_gpuplane_adopts_what_started_meanwhile(site, tmp_path):
    kube, gpu_class, holder, other = site.kube, site.gpu_class(), site.tenant(), site.tenant()
    site.node(gpu_class, 2)
    hold = held(site, holder, gpu_class, 2)
    guarded(site, other, gpu_class)
    gated = kube.create(manifests.pod("gated", other.namespace, units(gpu_class)))
    foreign_gate = [{"name": "example.com/review"}]
    twice = kube.create(
        manifests.pod("twice", other.namespace, units(gpu_class), schedulingGates=foreign_gate)
    )
    waits(other, "gated", "NoCapacity")

    stop_all(site.product.roles)
    kubectl = {"PATH": str(programs.find("kubectl").parent), "KUBECONFIG": str(kube.kubeconfig)}
    follow("Emergency exit", HOME=str(tmp_path), **kubectl)
    wait_until_running(kube, gated)
    assert kube.refresh(twice)["spec"]["schedulingGates"] == foreign_gate
    kube.delete(twice)
    wait_until_running(kube, kube.create(manifests.pod("meanwhile", other.namespace, units(gpu_class))))
    assert kube.list("MutatingWebhookConfiguration") == kube.list("ValidatingAdmissionPolicy") == []

    start_all(site.product.roles)
    wait_for(lambda: workloads_with_devices(other) == {"gated": "on_demand", "meanwhile": "on_demand"})
    guarded(site, other, gpu_class)
    device_becomes(site, hold, phase="Lost")
    kube.delete_all("Pod", other.namespace)
    device_becomes(site, hold, phase="Bound")


@pytest.fixture
def machine_pool(site, sandbox_folder):
    """An empty pool in the stand-in cloud."""
    process, credential = cloud_stand_in(site.product.cluster, sandbox_folder("cloud"))
    process.start()
    site.api.post("cloud-credentials", name="restored", **credential)
    size = {"region": "tor1", "instance_type": "gpu-h100x1-80gb", "image": "gpu-h100x1-base", "replicas": 0}
    pool = site.api.post("machine-pools", name="restored", cluster="sandbox", credential="restored", **size)
    yield pool
    site.api.delete(f"machine-pools/{pool['id']}")
    wait_for(lambda: not site.api.get(f"machine-pools/{pool['id']}"), timeout=120)
    site.api.delete("cloud-credentials/restored", force=True)
    process.stop()


def test_a_restore_loses_no_running_work_and_no_machine_made_after_the_backup(site, machine_pool, tmp_path):
    kube, product, gpu_class, tenant = site.kube, site.product, site.gpu_class(), site.tenant()
    site.node(gpu_class, 4)
    kept, released = (held(site, tenant, gpu_class, name=name) for name in ("kept", "released"))
    guarded(site, tenant, gpu_class)
    product.manage("backup", tmp_path / "backup")

    site.api.patch(f"machine-pools/{machine_pool['id']}", replicas=1)
    tenant.api.delete(f"gpu-devices/{released['id']}")
    held(site, tenant, gpu_class, name="later-idle")
    later = held(site, tenant, gpu_class, name="later-busy")
    pods = [
        wait_until_running(
            kube, kube.create(manifests.pod(name, tenant.namespace, annotations=using(device)))
        )
        for name, device in (("on-kept", kept), ("on-later", later))
    ]
    (bought,) = wait_for(
        lambda: site.api.list("machines", pool=machine_pool["id"], phase="Ready"), timeout=120
    )
    stop_all(product.roles)
    assert "is not a sound gpuplane database" in product.run("restore", __file__).stderr
    replaced = product.manage("restore", tmp_path / "backup").split()[-1].rstrip(".")
    product.manage("shell", "-c", f"{AGE_THE_BACKUP}; {SWEEP_NOW}")
    start_all(product.roles)

    assert Path(replaced).exists()
    wait_for(lambda: workloads_with_devices(tenant) == {"on-kept": "held", "on-later": "on_demand"})
    assert {device["name"] for device in tenant.api.list("gpu-devices", type="held")} == {"kept", "released"}
    for pod in pods:
        assert wait_until_running(kube, pod)["metadata"]["uid"] == pod["metadata"]["uid"]

    (orphan,) = wait_for(lambda: site.api.list("orphans", credential="restored", kind="instance"))
    assert (orphan["external_id"], orphan["protected"]) == (bought["external_id"], True)
    adopted = site.api.post(f"orphans/{orphan['id']}/adopt", pool=machine_pool["name"])
    wait_for(lambda: site.api.get(f"machines/{adopted['id']}")["node"] == bought["node"])


def test_a_wrong_or_missing_key_stops_a_start_and_no_new_key_is_made(site, tmp_path):
    wrong = site.product.run("watch", env={"GPUPLANE_ENCRYPTION_KEYS": Fernet.generate_key().decode()})
    assert wrong.returncode == 1
    assert wrong.stderr.startswith("gpuplane: A stored secret was encrypted with a key that is not in")

    database = f"sqlite:///{site.product.state_dir}/gpuplane.sqlite3"
    missing = site.product.run("init", env={"GPUPLANE_STATE_DIR": str(tmp_path), "DATABASE_URL": database})
    assert missing.returncode == 1
    assert "GPUPLANE_ENCRYPTION_KEYS is not set" in missing.stderr
    assert not (tmp_path / "secrets").exists()


def test_postgresql_is_dumped_and_restored_into_a_new_database(postgresql, sandbox_folder, tmp_path):
    old, new = (postgresql.create_database(name) for name in ("dumped", "restored"))
    product = Installation(sandbox_folder(), env={"DATABASE_URL": old})
    product.manage("init")
    add = "from clusters import enrolment; enrolment.add('before', actor='test')"
    product.manage("shell", "--verbosity=0", "-c", add)

    tools = str(programs.find("pg_dump").parent)
    follow("With PostgreSQL", folder=tmp_path, PATH=tools, POSTGRESQL_URL=old, NEW_POSTGRESQL_URL=new)
    assert product.manage("keys", "rotate", env={"DATABASE_URL": new}).startswith("Encrypted 1 secret ")
