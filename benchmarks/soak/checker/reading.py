"""One look at the cluster, the database and the cloud stand-in."""

import json
import time
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path
from typing import Any

import psycopg
from psycopg.rows import dict_row

from controlplane.sandbox.kube import Json, Kube

Row = dict[str, Any]

GPU_PREFIX = "nvidia.com/"
QUERIES = {
    "devices": """
        SELECT d.name, t.name AS tenant, c.resource_name AS resource, d.count, d.type = 'held' AS held, d.phase,
               d.phase IN ('Bound', 'Attached') AS placed, d.node, d.reason, d.message,
               d.released_at IS NOT NULL AS released, a.pod_uid
        FROM gpus_gpudevice d JOIN tenants_tenant t ON t.id = d.tenant_id
        JOIN gpus_gpuclass c ON c.id = d.gpu_class_id LEFT JOIN gpus_attachment a ON a.id = d.attachment_id""",
    "attachments": "SELECT kind, namespace, name, uid FROM gpus_attachment",
    "claims": "SELECT owner FROM gpus_claim",
    "workloads": "SELECT namespace, name, phase, reason, message FROM gpus_workload",
    "quotas": """
        SELECT t.name, q.limit, array(SELECT name FROM tenants_tenant WHERE t.id IN (id, parent_id)) AS members
        FROM gpus_quota q JOIN tenants_tenant t ON t.id = q.tenant_id""",
    "passes": "SELECT error, extract(epoch FROM now() - succeeded_at)::float AS age FROM clusters_passstate",
    "worker_pools": """
        SELECT n.name AS namespace, p.name, p.replicas
        FROM workers_workerpool p JOIN clusters_namespace n ON n.id = p.namespace_id""",
    "machine_pools": "SELECT name, replicas FROM workers_machinepool",
    "machines": "SELECT name, node, phase, message FROM workers_machine",
}
USAGE = """
    SELECT tenant_name AS tenant, device_id, device, workload, count, estimated,
           extract(epoch FROM started_at)::float AS start, extract(epoch FROM ended_at)::float AS end
    FROM gpus_usagerecord ORDER BY started_at, ended_at"""


@dataclass(frozen=True)
class Pod:
    """A GPU pod that has not ended. A terminating one still has its GPUs."""

    uid: str
    namespace: str
    name: str
    resource: str
    gpus: int
    node: str = ""
    hold: str = ""
    vm: str = ""
    # The Deployment or pool that it belongs to.
    group: str = ""
    created_at: float = 0

    def __str__(self) -> str:
        return f"{'VirtualMachineInstance' if self.vm else 'Pod'}/{self.namespace}/{self.vm or self.name}"


@dataclass(frozen=True)
class Node:
    uid: str
    resource: str
    # What the hardware has, which is the most it was ever seen to advertise.
    gpus: int
    healthy: bool = True
    in_cloud: bool = False


@dataclass
class Cluster:
    at: float
    pods: dict[str, Pod] = field(default_factory=dict)
    nodes: dict[str, Node] = field(default_factory=dict)
    # By (namespace, name): the on-demand GPUs that each VM may start at any time.
    vms: dict[tuple[str, str], int] = field(default_factory=dict)

    def is_healthy(self, node: str) -> bool:
        return node in self.nodes and self.nodes[node].healthy


@dataclass
class Sample:
    """The database at one moment, between two looks at the cluster and at the cloud.

    What both looks show was so at that moment, so no rule needs a tolerance for the time between reads.
    """

    before: Cluster
    ledger: dict[str, list[Row]]
    after: Cluster
    # The names of the droplets, volumes and keys that both looks show, by kind and id.
    cloud: dict[tuple[str, str], str] = field(default_factory=dict)

    @property
    def running(self) -> list[Pod]:
        return [pod for pod in self.before.pods.values() if pod.node and pod.uid in self.after.pods]

    @property
    def devices(self) -> list[Row]:
        return self.ledger["devices"]


class Reader:
    def __init__(self, kube: Kube, database_url: str, cloud_file: Path) -> None:
        self._kube, self._database_url, self._cloud_file = kube, database_url, cloud_file
        self._database: psycopg.Connection[Row] | None = None
        self._hardware: dict[str, tuple[str, int]] = {}

    def sample(self, before: Cluster | None = None) -> Sample:
        before, earlier = before or self._cluster(), self._cloud()
        ledger = self.query(QUERIES)
        cloud = {key: name for key, name in self._cloud().items() if key in earlier}
        return Sample(before, ledger, self._cluster(), cloud)

    def query(self, queries: dict[str, str]) -> dict[str, list[Row]]:
        if self._database is None or self._database.closed:
            self._database = psycopg.connect(self._database_url, row_factory=dict_row, connect_timeout=10)
            self._database.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            self._database.read_only = True
        with self._database.transaction():
            return {name: self._database.execute(query).fetchall() for name, query in queries.items()}

    def deployments(self) -> dict[tuple[str, str], int]:
        return {_key(each): each["spec"]["replicas"] for each in self._kube.list("Deployment")}

    def close(self) -> None:
        if self._database:
            self._database.close()

    def _cluster(self) -> Cluster:
        at = time.time()
        pods = filter(None, map(_pod, self._kube.list("Pod")))
        vms = [vm for vm in self._kube.list("VirtualMachine") if "deletionTimestamp" not in vm["metadata"]]
        return Cluster(
            at,
            {pod.uid: pod for pod in pods},
            {node["metadata"]["name"]: self._node(node) for node in self._kube.list("Node")},
            {_key(vm): _declared(vm["spec"]["template"]) for vm in vms},
        )

    def _node(self, node: Json) -> Node:
        name, status = node["metadata"]["name"], node["status"]
        resource, advertised = _gpus_in(status["allocatable"])
        if advertised > self._hardware.setdefault(name, ("", 0))[1]:
            self._hardware[name] = resource, advertised
        is_ready = any((each["type"], each["status"]) == ("Ready", "True") for each in status["conditions"])
        healthy = is_ready and advertised > 0 and not node["spec"].get("unschedulable")
        return Node(node["metadata"]["uid"], *self._hardware[name], healthy, "providerID" in node["spec"])

    def _cloud(self) -> dict[tuple[str, str], str]:
        """From the stand-in's own state, which no injected fault or rate limit distorts."""
        state = json.loads(self._cloud_file.read_bytes()) if self._cloud_file.exists() else {}
        return {
            (kind, each["id"]): each["name"]
            for kind in ("droplets", "volumes", "keys")
            for each in state.get(kind, {}).values()
            if not each.get("deleted")
        }


def _key(obj: Json) -> tuple[str, str]:
    return obj["metadata"]["namespace"], obj["metadata"]["name"]


def _gpus_in(amounts: Json) -> tuple[str, int]:
    return next(((name, int(n)) for name, n in amounts.items() if name.startswith(GPU_PREFIX)), ("", 0))


def _pod(pod: Json) -> Pod | None:
    meta, labels = pod["metadata"], pod["metadata"].get("labels", {})
    resource, gpus = _gpus_in(pod["spec"]["containers"][0]["resources"].get("limits", {}))
    if not gpus or pod["status"]["phase"] in ("Succeeded", "Failed"):
        return None
    owners = {owner["kind"]: owner["name"] for owner in meta.get("ownerReferences", [])}
    return Pod(
        meta["uid"],
        *_key(pod),
        resource,
        gpus,
        node=pod["spec"].get("nodeName", ""),
        hold=meta.get("annotations", {}).get("gpuplane.io/devices", ""),
        vm=owners.get("VirtualMachineInstance", ""),
        group=labels.get("gpuplane.io/worker-pool") or labels.get("app", ""),
        created_at=datetime.fromisoformat(meta["creationTimestamp"]).timestamp(),
    )


def _declared(template: Json) -> int:
    by_class = template.get("metadata", {}).get("annotations", {}).get("gpuplane.io/gpus", "=0")
    return int(by_class.partition("=")[2]) + len(template["spec"]["domain"]["devices"].get("gpus", []))
