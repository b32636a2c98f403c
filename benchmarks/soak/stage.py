"""What a soak runs on: a cluster, a cloud stand-in, gpuplane on PostgreSQL, and a small hoster."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
import psycopg

from benchmarks.soak import clocks, market
from controlplane.processes.process import Process
from controlplane.processes.roles import ROLES
from controlplane.sandbox import manifests
from controlplane.sandbox.api import Api, ApiError
from controlplane.sandbox.cloud import cloud_stand_in
from controlplane.sandbox.cluster import ControlPlane
from controlplane.sandbox.guard_probe import is_guarded
from controlplane.sandbox.installation import CLUSTER_NAME, Installation
from controlplane.sandbox.kube import UNREACHABLE, Json, Kube, KubeError
from controlplane.sandbox.waiting import wait_for

LEASE_SECONDS = 3
LOST_GRACE_SECONDS = 3
SETTINGS = {
    "GPUPLANE_LEASE_SECONDS": str(LEASE_SECONDS),
    "GPUPLANE_LOST_GRACE_SECONDS": str(LOST_GRACE_SECONDS),
    # A few nodes take a year's faults in minutes, and no hoster is there to restore them.
    "GPUPLANE_INCIDENTS_PER_WEEK": "1000",
    "GPUPLANE_ATTACHMENT_GRACE_SECONDS": "10",
    "GPUPLANE_CLOUD_SETTLE_SECONDS": "20",
    "GPUPLANE_FULL_PASS_SECONDS": "10",
    **market.SETTINGS,
}

POD_CLASS, VM_CLASS = "h100", "l40s"
RESOURCES = {POD_CLASS: "nvidia.com/gpu", VM_CLASS: "nvidia.com/l40s", market.BOOKABLE: "nvidia.com/h200"}
GPUS_PER_NODE = 4
CREDENTIAL = "stand-in"
NODES = {"pods-1": POD_CLASS, "pods-2": POD_CLASS, "vms-1": VM_CLASS, "vms-2": VM_CLASS, "vms-3": VM_CLASS}
NODES |= dict.fromkeys(("booked-1", "booked-2", "booked-3"), market.BOOKABLE)
# Together the quotas allow more than the fleet has, so tenants run into both limits.
PARENTS = {"ada": "group", "bo": "group", "cy": None}
QUOTAS = {"group": 15, "ada": 9, "bo": 9, "cy": 9}

# The checker asks who deleted a pod. The rest is for tracing why.
AUDITED: list[Json] = [
    {"level": "Metadata", "verbs": ["delete"], "resources": [{"resources": ["pods", "nodes"]}]},
    {"level": "Metadata", "verbs": ["create"], "resources": [{"resources": ["pods", "pods/eviction"]}]},
    {
        "level": "Request",
        "verbs": ["create", "update", "patch", "delete"],
        "resources": [{"group": "apps", "resources": ["deployments", "replicasets"]}],
    },
]

# What a call may raise while a fault is under way.
DATABASE_OUTAGES = (psycopg.OperationalError, psycopg.InternalError)
OUTAGES = (ApiError, KubeError, httpx.TransportError, *DATABASE_OUTAGES, *UNREACHABLE)


@dataclass
class Stage:
    cluster: ControlPlane
    product: Installation
    cloud: httpx.Client
    cloud_file: Path
    # For each tenant, a client of each web replica.
    clients: dict[str, list[Api]]

    @property
    def kube(self) -> Kube:
        return self.cluster.kube

    @property
    def database_url(self) -> str:
        return self.product.env["DATABASE_URL"]

    def replicas(self, role: str) -> list[Process]:
        return [process for process in self.product.roles if process.name.partition("-")[0] == role]


def node(name: str) -> Json:
    return manifests.node(name, {RESOURCES[NODES[name]]: GPUS_PER_NODE})


@contextmanager
def staged(folder: Path) -> Iterator[Stage]:
    with ExitStack() as running:
        cluster = running.enter_context(ControlPlane(folder, audit=AUDITED))
        stand_in, credential = cloud_stand_in(cluster, folder)
        running.callback(stand_in.stop)
        stand_in.start()
        # A process that is killed leaves its temporary files.
        env = SETTINGS | {"TMPDIR": str(folder)} | clocks.environment(folder)
        replicas = dict.fromkeys(ROLES, 2)
        product = Installation(folder, cluster, postgresql=True, relayed=True, env=env, replicas=replicas)
        for process in product.roles:
            if "default" in process.command:
                process.command = [*process.command, "--concurrency=2"]
        running.enter_context(product)
        for process in product.roles:
            running.callback(process.kill)
        clients = _open_for_business(cluster.kube, product)
        clients |= market.widen(cluster.kube, product, RESOURCES)
        product.api.post("cloud-credentials", name=CREDENTIAL, **credential)
        headers = {"Authorization": f"Bearer {credential['token']}"}
        cloud = httpx.Client(base_url=credential["endpoint"], headers=headers, timeout=60, trust_env=False)
        cloud_file = folder / "cloud" / "digitalocean.json"
        yield Stage(cluster, product, running.enter_context(cloud), cloud_file, clients)


def _open_for_business(kube: Kube, product: Installation) -> dict[str, list[Api]]:
    hoster, clients = product.api, {}
    for name in NODES:
        kube.create(node(name))
    for name, mode in ((POD_CLASS, "container"), (VM_CLASS, "passthrough")):
        offer = {
            "vendor": "nvidia",
            "model": name,
            "resource_name": RESOURCES[name],
            "price_per_gpu_hour": "2",
        }
        hoster.post("gpu-classes", name=name, mode=mode, **offer)
    hoster.post("tenants", name="group")
    for name, parent in PARENTS.items():
        hoster.post("tenants", name=name, parent=parent)
        hoster.post("namespaces", tenant=name, cluster=CLUSTER_NAME, name=name)
        token = hoster.post("tokens", name=name, tenant=name)["token"]
        clients[name] = [Api(url, token) for url in product.urls]
    for name, limit in QUOTAS.items():
        hoster.post("quotas", tenant=name, gpu_class=None, limit=limit)
    probes = [manifests.pod("probe", name, {RESOURCES[VM_CLASS]: 1}) for name in PARENTS]
    wait_for(lambda: all(is_guarded(kube, probe) for probe in probes), "the webhook to know the classes")
    return clients
