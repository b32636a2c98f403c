"""The nodes to fill and the tasks to fill them with: a public trace, or a generated fleet."""

import csv
import random
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from controlplane.sandbox import manifests
from controlplane.sandbox.kube import Json

RESOURCE = "nvidia.com/gpu"
NODE_FILE = "openb_node_list_gpu_node.csv"
TASK_FILE = "openb_pod_list_multigpu50.csv"


class Shape(NamedTuple):
    """What a node has, or what a task asks for."""

    gpus: int
    cpu_milli: int
    memory_mib: int

    def node(self, name: str) -> Json:
        cpu, memory = f"{self.cpu_milli}m", f"{self.memory_mib}Mi"
        return manifests.node(name, {RESOURCE: self.gpus}, cpu=cpu, memory=memory, vms=False)

    def pod(self, name: str, namespace: str) -> Json:
        cpu, memory = f"{self.cpu_milli}m", f"{self.memory_mib}Mi"
        return manifests.pod(name, namespace, {RESOURCE: self.gpus}, cpu=cpu, memory=memory)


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


def from_trace(folder: Path) -> Fleet:
    """Alibaba's cluster-trace-gpu-v2023. A share of a GPU counts as a whole one."""

    def shapes(file: str, name: str, gpus: str) -> dict[str, Shape]:
        rows = csv.DictReader((folder / file).read_text().splitlines())
        return {
            row[name]: Shape(int(row[gpus]), int(row["cpu_milli"]), int(row["memory_mib"])) for row in rows
        }

    tasks = shapes(TASK_FILE, "name", "num_gpu").values()
    return Fleet(shapes(NODE_FILE, "sn", "gpu"), [task for task in tasks if task.gpus])


def generated(node_count: int) -> Fleet:
    """Three generations of server, and tasks that mostly want one GPU and differ in what they need with it."""
    servers = [Shape(8, 128_000, 1024 * 1024), Shape(8, 96_000, 512 * 1024), Shape(4, 48_000, 256 * 1024)]
    tasks = [
        Shape(gpus, gpus * cores * 1000, gpus * gibibytes * 1024)
        for gpus, weight in {1: 16, 2: 3, 4: 2, 8: 2}.items()
        for cores, gibibytes in [(4, 16), (8, 32), (8, 64), (12, 48), (15, 96)] * weight
    ]
    return Fleet({f"node-{number:04}": servers[number % 3] for number in range(node_count)}, tasks)
