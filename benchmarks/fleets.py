"""The nodes to fill and the tasks to fill them with: a public trace, or a generated fleet."""

import random
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from msgspec import Meta, Struct

from benchmarks.trace_files import Amount, Name, csv_rows, unreadable
from controlplane.sandbox import manifests
from controlplane.sandbox.kube import Json

RESOURCE = "nvidia.com/gpu"
NODE_FILE = "openb_node_list_gpu_node.csv"
TASK_FILE = "openb_pod_list_multigpu50.csv"
WHOLE_NODE = 8


class Shape(NamedTuple):
    """What a node has, or what a task asks for."""

    gpus: int
    cpu_milli: int
    memory_mib: int

    def node(self, name: str) -> Json:
        return manifests.node(name, {RESOURCE: self.gpus}, vms=False, **self._beside_gpus)

    def pod(self, name: str, namespace: str) -> Json:
        return manifests.pod(name, namespace, {RESOURCE: self.gpus}, **self._beside_gpus)

    def job(self, name: str, namespace: str, pods: int) -> Json:
        return manifests.job(name, namespace, {RESOURCE: self.gpus}, pods=pods, **self._beside_gpus)

    @property
    def _beside_gpus(self) -> dict[str, Any]:
        return {"cpu": f"{self.cpu_milli}m", "memory": f"{self.memory_mib}Mi"}


SERVER = Shape(WHOLE_NODE, 128_000, 1024 * 1024)
SMALL_TASK = Shape(1, 4000, 16384)


@dataclass(frozen=True)
class Fleet:
    nodes: dict[str, Shape]
    tasks: list[Shape]

    @property
    def gpus(self) -> int:
        return sum(node.gpus for node in self.nodes.values())

    def draw(self, seed: int, share: float = 1) -> list[Shape]:
        """Tasks drawn at random until they ask for that share of the fleet's GPUs."""
        chance, drawn, wanted = random.Random(seed), [], share * self.gpus
        while wanted > 0:
            drawn.append(task := chance.choice(self.tasks))
            wanted -= task.gpus
        return drawn


class _NodeRow(Struct):
    sn: Name
    gpu: Amount
    cpu_milli: Amount
    memory_mib: Amount


class _TaskRow(Struct):
    name: Name
    num_gpu: Annotated[int, Meta(ge=0, le=WHOLE_NODE)]
    cpu_milli: Amount
    memory_mib: Amount


def from_trace(folder: Path) -> Fleet:
    """Alibaba's cluster-trace-gpu-v2023. A share of a GPU counts as a whole one."""
    nodes, tasks = csv_rows(folder / NODE_FILE, _NodeRow), csv_rows(folder / TASK_FILE, _TaskRow)
    ((name, times),) = Counter(row.sn for row in nodes).most_common(1)
    if times > 1:
        raise unreadable(folder / NODE_FILE, f"{times} nodes are called {name}.")
    fleet = Fleet(
        {row.sn: Shape(row.gpu, row.cpu_milli, row.memory_mib) for row in nodes},
        [Shape(row.num_gpu, row.cpu_milli, row.memory_mib) for row in tasks if row.num_gpu],
    )
    if not (fleet.gpus and fleet.tasks):
        raise unreadable(folder, "it needs nodes with GPUs, and tasks that ask for some.")
    return fleet


def generated(node_count: int) -> Fleet:
    """Three generations of server, and tasks that mostly want one GPU and differ in what they need with it."""
    servers = [Shape(8, 128_000, 1024 * 1024), Shape(8, 96_000, 512 * 1024), Shape(4, 48_000, 256 * 1024)]
    tasks = [
        Shape(gpus, gpus * cores * 1000, gpus * gibibytes * 1024)
        for gpus, weight in {1: 16, 2: 3, 4: 2, 8: 2}.items()
        for cores, gibibytes in [(4, 16), (8, 32), (8, 64), (12, 48), (15, 96)] * weight
    ]
    return Fleet({f"node-{number:04}": servers[number % 3] for number in range(node_count)}, tasks)
