"""Fixtures that start real servers. A test that uses one is marked `live`."""

import itertools
from contextlib import suppress
from dataclasses import dataclass

import pytest

from controlplane.sandbox import manifests
from controlplane.sandbox.api import Api, ApiError
from controlplane.sandbox.cluster import ControlPlane
from controlplane.sandbox.installation import CLUSTER_NAME, Installation
from controlplane.sandbox.kube import KubeError
from controlplane.sandbox.pgbouncer import PgBouncer
from controlplane.sandbox.postgresql import PostgreSQL
from controlplane.sandbox.waiting import wait_for

__all__ = ["NOTICE", "SHORT_GRACES", "wait_for"]

NOTICE = 4
SHORT_GRACES = {
    "GPUPLANE_SPOT_NOTICE_SECONDS": str(NOTICE),
    "GPUPLANE_ATTACHMENT_GRACE_SECONDS": "6",
    "GPUPLANE_LOST_GRACE_SECONDS": "6",
    "GPUPLANE_FULL_PASS_SECONDS": "3",
}
# Owners first, so that nothing is made again.
WORKLOAD_KINDS = (
    *("VirtualMachine", "VirtualMachineInstance"),
    *("Deployment", "ReplicaSet", "StatefulSet", "DaemonSet", "Job", "Pod"),
)
LOG_FOLDERS = pytest.StashKey[dict]()
numbers = itertools.count(1)


def unique(name):
    return f"{name}-{next(numbers)}"


def phase_of(kube, known):
    """The phase that a pod or VMI has now, or None if it is gone."""
    return kube.refresh(known).get("status", {}).get("phase")


def wait_until_running(kube, known, timeout=60):
    """Returns the pod or VMI once it runs. For a VM, returns its VMI."""
    if known["kind"] == "VirtualMachine":
        known = known | {"kind": "VirtualMachineInstance"}

    def running():
        current = kube.refresh(known)
        assert current["status"]["phase"] == "Running", current["status"]
        assert "deletionTimestamp" not in current["metadata"]
        return current

    return wait_for(running, f"{known['kind']} {known['metadata']['name']} to run", timeout=timeout)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """Show with a failure what the servers logged during that test."""
    report = yield
    if "log_folders" in item.fixturenames:
        read_up_to = item.config.stash.setdefault(LOG_FOLDERS, {})
        folders = getattr(item, "funcargs", {}).get("log_folders", [])
        for log in sorted(log for folder in folders for log in folder.glob("logs/*.log")):
            if report.failed and (news := log.read_bytes()[read_up_to.get(log, 0) :]):
                lines = news.decode(errors="replace").splitlines()
                kept = 5 if log.stem in ("etcd", "apiserver", "scheduler", "controller-manager") else 40
                report.sections.append((str(log), "\n".join(line[:400] for line in lines[-kept:])))
            if call.when == "teardown":
                read_up_to[log] = log.stat().st_size
    return report


@pytest.fixture(scope="session")
def log_folders():
    """Folders whose logs/ are shown with a failure. Using this fixture marks a test `live`."""
    return []


@pytest.fixture(scope="session")
def sandbox_folder(tmp_path_factory, log_folders):
    """Makes a folder for a ControlPlane or an Installation of a test's own."""

    def make(name="sandbox"):
        log_folders.append(tmp_path_factory.mktemp(name))
        return log_folders[-1]

    return make


@pytest.fixture(scope="session")
def control_plane(sandbox_folder):
    """A cluster that no running gpuplane manages."""
    with ControlPlane(sandbox_folder("cluster")) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def postgresql(sandbox_folder):
    with PostgreSQL(sandbox_folder("postgresql") / "logs" / "postgresql.log") as server:
        yield server


@pytest.fixture(scope="session")
def pgbouncer(postgresql, sandbox_folder):
    with PgBouncer(postgresql, sandbox_folder("pgbouncer") / "logs" / "pgbouncer.log") as server:
        yield server


@pytest.fixture(scope="session")
def product(sandbox_folder):
    """gpuplane's processes, enforcing on a cluster of their own."""
    folder = sandbox_folder("product")
    with ControlPlane(folder) as cluster, Installation(folder, cluster, env=SHORT_GRACES) as installation:
        yield installation


@pytest.fixture
def kube(control_plane):
    """The administrator of `control_plane`. Afterwards its nodes and workloads are gone."""
    yield control_plane.kube
    revive(control_plane)
    clear(control_plane.kube)


@pytest.fixture
def namespace(kube):
    return kube.create(manifests.namespace(unique("test")))["metadata"]["name"]


@pytest.fixture
def site(product):
    """One test's share of `product`. Afterwards every process runs, and nodes and workloads are gone."""
    site = Site(product)
    yield site
    revive(product.cluster)
    revive(product)
    site.delete_vms()
    clear(site.kube)
    site.withdraw_classes()


def revive(sandbox):
    for process in sandbox.processes.values():
        process.resume()
        process.launch()
    for process in sandbox.processes.values():
        process.wait_until_ready()


def clear_workloads(kube):
    for kind in (
        *WORKLOAD_KINDS,
        "ResourceQuota",
        "PodDisruptionBudget",
        "DataVolume",
        "PersistentVolumeClaim",
        "ResourceClaim",
    ):
        with suppress(KubeError):
            for namespace in {each["metadata"]["namespace"] for each in kube.list(kind)}:
                kube.delete_all(kind, namespace, gracePeriodSeconds=0)


def clear(kube):
    clear_workloads(kube)
    for kind in ("PersistentVolume", "Node", "ResourceSlice", "DeviceClass"):
        kube.delete_all(kind)
    with suppress(KubeError):
        kube.patch(manifests.kubevirt(), {"spec": {"configuration": {"permittedHostDevices": None}}})


@dataclass
class Customer:
    name: str
    namespace: str
    api: Api


class Site:
    """Makes tenants, classes and nodes whose names and resource names no other test has used."""

    def __init__(self, product):
        self.product = product
        self.processes = product.processes
        self.api = product.api
        self.kube = product.cluster.kube
        self._classes = []

    def tenant(self, name="tenant", **fields):
        """A tenant with a token, and a namespace of the same name."""
        name = unique(name)
        self.api.post("tenants", name=name, **fields)
        self.api.post("namespaces", tenant=name, cluster=CLUSTER_NAME, name=name)
        token = self.api.post("tokens", name=name, tenant=name)["token"]
        wait_for(lambda: self.kube.get("Namespace", name))
        return Customer(name, name, self.product.client(token))

    def gpu_class(self, mode="container", **fields):
        name = unique("class")
        usual = {"name": name, "vendor": "nvidia", "model": "L40S", "resource_name": f"example.com/{name}"}
        self._classes.append(self.api.post("gpu-classes", mode=mode, **(usual | fields)))
        return self._classes[-1]

    def node(self, gpu_class, gpus, **options):
        """Returns the Node once gpuplane knows of it. Takes the options of `manifests.node`."""
        name = unique("node")
        node = self.kube.create(manifests.node(name, {gpu_class["resource_name"]: gpus}, **options))
        wait_for(lambda: self.api.list("nodes", name=name))
        return node

    def delete_vms(self):
        """Or gpuplane would make their objects again."""
        for vm in self.api.list("vms"):
            self.api.delete(f"vms/{vm['id']}", force="true")

    def withdraw_classes(self):
        for gpu_class in self._classes:
            with suppress(ApiError):
                for device in self.api.list("gpu-devices", gpu_class=gpu_class["name"]):
                    if device["type"] == "held":
                        self.api.delete(f"gpu-devices/{device['id']}")
            with suppress(ApiError):
                self.api.delete(f"gpu-classes/{gpu_class['name']}")
