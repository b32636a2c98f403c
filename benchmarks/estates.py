"""A hoster of a given size, built quickly: its pods are running already when gpuplane is installed."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from benchmarks import figures, sites
from benchmarks.fleets import SERVER, Shape
from controlplane.processes.process import python_module
from controlplane.sandbox import manifests
from controlplane.sandbox.installation import Installation
from controlplane.sandbox.kube import Json
from controlplane.sandbox.waiting import wait_for

HOLD_GPUS = 2
# As the API server lists it, a pod then has the 12 KB of a KubeVirt launcher pod.
PADDING_BYTES = 7700


@dataclass(frozen=True)
class Estate:
    """For every five nodes: a tenant, 16 devices with a pod, four idle holds and 1,000 usage records."""

    tenants: int

    @property
    def nodes(self) -> int:
        return 5 * self.tenants

    @property
    def pods(self) -> int:
        return 16 * self.tenants

    @property
    def holds(self) -> int:
        return 4 * self.tenants

    @property
    def bookings(self) -> int:
        return 10 * self.tenants

    @property
    def usage_records(self) -> int:
        return 1000 * self.tenants

    def tenant(self, number: int) -> str:
        """Also the name of its namespace."""
        return f"tenant-{number % self.tenants:04}"


@contextmanager
def built(estate: Estate, database: str) -> Iterator[tuple[sites.Site, Installation]]:
    figures.progress(f"creating {estate.nodes} nodes and {estate.pods} pods")
    with sites.control_plane() as cluster:
        kube = cluster.kube
        sites.create_all(kube, (manifests.namespace(estate.tenant(n)) for n in range(estate.tenants)))
        sites.create_all(kube, (SERVER.node(node_name(n)) for n in range(estate.nodes)))
        sites.create_all(kube, (_pod(estate, n) for n in range(estate.pods)))
        figures.progress("installing gpuplane")
        with sites.installation(cluster, database) as product:
            sites.stop_controllers(cluster)
            figures.progress(f"adding {estate.tenants} tenants and {estate.usage_records} usage records")
            inside(product, "records.populate", estate.tenants)

            def is_settled() -> bool:
                totals = sites.availability(product)
                return not totals["used_by_others"] and totals["held_idle"] == HOLD_GPUS * estate.holds

            wait_for(is_settled, "every device to be placed", timeout=sites.PATIENCE_SECONDS)
            yield sites.Site(cluster, product), product


def inside(product: Installation, step: str, *arguments: int) -> Any:
    """Runs a function of a module here with the installation's settings, and returns its result."""
    command = python_module("benchmarks.inside", step, *map(str, arguments))
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent.parent), product.env.get("PYTHONPATH")]))
    env = product.env | {"PYTHONPATH": path, "DJANGO_SETTINGS_MODULE": "controlplane.settings"}
    return json.loads(subprocess.check_output(command, env=env, timeout=sites.PATIENCE_SECONDS))


def node_name(number: int) -> str:
    return f"node-{number:04}"


def _pod(estate: Estate, number: int) -> Json:
    # Four pods have 6 of a node's 8 GPUs, and a fifth of the nodes have none.
    gpus = 1 + number % 2
    pod = Shape(gpus, 8000 * gpus, 65536 * gpus).pod(f"work-{number:05}", estate.tenant(number // 16))
    folders = ["cache", "config", "data", "scratch", "sockets", "state"]
    pod["metadata"]["labels"] = {"app": "training", "job": f"job-{number // 4}", "worker": str(number % 4)}
    pod["metadata"]["annotations"] = {"example.com/notes": "x" * PADDING_BYTES}
    pod["spec"] |= {
        "nodeName": node_name(number // 4),
        "volumes": [{"name": folder, "emptyDir": {}} for folder in folders],
    }
    pod["spec"]["containers"][0] |= {
        "env": [{"name": f"SETTING_{n}", "value": f"value-{n}"} for n in range(12)],
        "volumeMounts": [{"name": folder, "mountPath": f"/var/{folder}"} for folder in folders],
    }
    return pod
