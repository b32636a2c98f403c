"""A fresh cluster for one measurement, with kube-scheduler alone or with gpuplane in front of it."""

import tempfile
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.fleets import RESOURCE, SMALL_TASK, WHOLE_NODE, Fleet
from controlplane.processes.process import Process, stop_all
from controlplane.sandbox import manifests
from controlplane.sandbox.cluster import ControlPlane
from controlplane.sandbox.guard_probe import is_guarded
from controlplane.sandbox.installation import CLUSTER_NAME, Installation
from controlplane.sandbox.kube import Json, Kube
from controlplane.sandbox.waiting import wait_for

DATABASES = {"postgresql": "PostgreSQL", "sqlite": "SQLite"}
NAMESPACE = "bench"
GPU_CLASS = "gpu"
PATIENCE_SECONDS = 900

_WEIGHTS = [{"name": RESOURCE, "weight": 5}, {"name": "cpu", "weight": 1}, {"name": "memory", "weight": 1}]
_MOST_ALLOCATED = {"scoringStrategy": {"type": "MostAllocated", "resources": _WEIGHTS}}
PACKING_SCHEDULER = {"profiles": [{"pluginConfig": [{"name": "NodeResourcesFit", "args": _MOST_ALLOCATED}]}]}


@dataclass(frozen=True)
class Site:
    cluster: ControlPlane
    product: Installation | None = None

    @property
    def kube(self) -> Kube:
        return self.cluster.kube

    @property
    def gpuplane(self) -> Installation:
        assert self.product
        return self.product

    @property
    def processes(self) -> dict[str, Process]:
        return self.cluster.processes | (self.product.processes if self.product else {})


@contextmanager
def control_plane(scheduler: Json | None = None) -> Iterator[ControlPlane]:
    with tempfile.TemporaryDirectory(prefix="gpuplane-bench-") as folder:
        cluster = ControlPlane(Path(folder), kubevirt=False, scheduler=scheduler, qps=5000)
        # Every measurement ends when a pod is bound, so a stand-in kubelet would only take CPU from it.
        del cluster.processes["kubelet"]
        with cluster:
            cluster.kube.create(manifests.namespace(NAMESPACE))
            yield cluster


@contextmanager
def installation(cluster: ControlPlane, database: str, source: Path | None = None) -> Iterator[Installation]:
    """With one class, and one tenant that owns NAMESPACE. It runs the code in `source`, or else ours."""
    env = {"PYTHONPATH": str(source)} if source else {}
    with Installation(cluster.folder, cluster, postgresql=database == "postgresql", env=env) as product:
        api = product.api
        add_tenant(product, NAMESPACE)
        offer = {"vendor": "NVIDIA", "model": "any", "mode": "container", "price_per_gpu_hour": "2"}
        api.post("gpu-classes", name=GPU_CLASS, resource_name=RESOURCE, **offer)
        probe = SMALL_TASK.pod("probe", NAMESPACE)
        wait_for(
            lambda: is_guarded(cluster.kube, probe), "the webhook to know the class", timeout=PATIENCE_SECONDS
        )
        yield product


@contextmanager
def unmanaged(fleet: Fleet, scheduler: Json | None = None, *, controllers: bool = False) -> Iterator[Site]:
    with control_plane(scheduler) as cluster:
        if not controllers:
            stop_controllers(cluster)
        _add_nodes(cluster.kube, fleet)
        yield Site(cluster)


@contextmanager
def managed(
    fleet: Fleet, database: str, source: Path | None = None, *, controllers: bool = False
) -> Iterator[Site]:
    """Its tenant's quota is checked at every start, and is a little more than a fill asks for."""
    with control_plane() as cluster, installation(cluster, database, source) as product:
        product.api.post("quotas", tenant=NAMESPACE, gpu_class=None, limit=fleet.gpus + WHOLE_NODE)
        if not controllers:
            stop_controllers(cluster)
        _add_nodes(cluster.kube, fleet)
        wait_for(lambda: availability(product)["free"] == fleet.gpus, "gpuplane to see every node")
        yield Site(cluster, product)


def add_tenant(product: Installation, name: str) -> None:
    """With a namespace of the same name."""
    product.api.post("tenants", name=name)
    product.api.post("namespaces", tenant=name, cluster=CLUSTER_NAME, name=name)


def stop_controllers(cluster: ControlPlane) -> None:
    """Enrolment needs them. Plain pods don't."""
    stop_all([cluster.processes["controller-manager"]])


def availability(product: Installation) -> Json:
    return product.api.get(f"gpu-classes/{GPU_CLASS}")["availability"][0]


def create_all(kube: Kube, objects: Iterable[Json]) -> None:
    """In no particular order."""

    def create(obj: Json) -> None:
        kube.create(obj)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(create, objects))


def watch_pods(kube: Kube, namespace: str, **query: str) -> Iterator[Json]:
    """The events from now on, however much later they are read."""
    version = kube.listing("Pod", namespace, limit="1")["metadata"]["resourceVersion"]
    return kube.watch("Pod", version, namespace, **query)


def _add_nodes(kube: Kube, fleet: Fleet) -> None:
    for name, shape in fleet.nodes.items():
        kube.create(shape.node(name))
