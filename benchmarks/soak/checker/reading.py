"""One look at the cluster, the database and the cloud stand-in."""

import json
import time
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from pathlib import Path

import psycopg
from psycopg.rows import dict_row

from benchmarks.soak.checker.deletions import Deletions
from benchmarks.soak.checker.queries import QUERIES, Row
from benchmarks.soak.terms import CARDS, DRA_DRIVER
from controlplane.sandbox.kube import Json, Kube

GPU_PREFIX = "nvidia.com/"
VM_LABEL = "gpuplane.io/vm"


@dataclass(frozen=True)
class Pod:
    """A GPU pod that has not ended. A terminating one still has its GPUs. Pods that share a claim are one."""

    uid: str
    namespace: str
    name: str
    resource: str
    gpus: int
    node: str = ""
    hold: str = ""
    vm: str = ""
    # The Deployment, pool or group that it belongs to.
    app: str = ""
    created_at: float = 0
    # How many start together with it, itself included, if it is in a group.
    group_size: int = 0
    spot: bool = False
    gated: bool = False
    # The node that its gate was opened for.
    pin: str = ""
    # The grace that it was deleted with. None while it isn't terminating.
    grace: int | None = None
    # The DRA devices that it has, by pool and name.
    cards: tuple[tuple[str, str], ...] = ()
    version: int = 0

    @property
    def is_ending(self) -> bool:
        return self.grace is not None

    def __str__(self) -> str:
        name = self.vm or self.name.partition(".")[0]
        return f"{'VirtualMachineInstance' if self.vm else 'Pod'}/{self.namespace}/{name}"


@dataclass(frozen=True)
class Node:
    uid: str
    resource: str
    # What the hardware has, which is the most it was ever seen to advertise.
    gpus: int
    healthy: bool = True
    in_cloud: bool = False
    # Then it isn't healthy either, though it may have no fault.
    cordoned: bool = False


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
    # By (namespace, name): who first asked for each pod's deletion.
    deleters: dict[tuple[str, str], str] = field(default_factory=dict)

    @cached_property
    def throughout(self) -> list[Pod]:
        """The pods that both looks show, as the later one does."""
        return [pod for pod in self.after.pods.values() if pod.uid in self.before.pods]

    @cached_property
    def running(self) -> list[Pod]:
        return [pod for pod in self.throughout if self.before.pods[pod.uid].node and pod.node]

    @property
    def devices(self) -> list[Row]:
        return self.ledger["devices"]

    @property
    def now(self) -> float:
        return self.ledger["clock"][0]["now"]

    @property
    def passed_at(self) -> float:
        """When the last pass succeeded, by gpuplane's own clock."""
        return max((state["succeeded_at"] or 0 for state in self.ledger["passes"]), default=0)

    @cached_property
    def device_of(self) -> dict[str, Row]:
        """By the UID of its pod."""
        return {device["pod_uid"]: device for device in self.devices if device["pod_uid"]}

    def deleter_of(self, pod: Pod) -> str:
        return self.deleters.get((pod.namespace, pod.name), "Nobody")

    def hold_of(self, pod: Pod) -> str:
        """The one that it names, or that it was put on or inside."""
        if pod.hold or not (device := self.device_of.get(pod.uid)):
            return pod.hold
        return device["name"] if device["held"] else device["within"] or ""

    def placed_on(self, node: str) -> list[Row]:
        """The devices that take GPUs there. Spot work gives way, and what is within a hold takes the hold's."""
        here = (device for device in self.devices if device["placed"] and device["node"] == node)
        return [device for device in here if not (device["spot"] or device["within"])]

    def is_over(self, device: Row) -> bool:
        return device["firm_end"] is not None and device["firm_end"] <= max(self.now, self.passed_at)


class Reader:
    def __init__(self, kube: Kube, database_url: str, cloud_file: Path, audit_log: Path) -> None:
        self._kube, self._database_url, self._cloud_file = kube, database_url, cloud_file
        self._deletions = Deletions(audit_log)
        self._database: psycopg.Connection[Row] | None = None
        self._hardware: dict[str, tuple[str, int]] = {}

    def sample(self, before: Cluster | None = None) -> Sample:
        before, earlier = before or self._cluster(), self._cloud()
        ledger = self.query(QUERIES)
        cloud = {key: name for key, name in self._cloud().items() if key in earlier}
        return Sample(before, ledger, self._cluster(), cloud, self._deletions.first_askers())

    def query(self, queries: dict[str, str]) -> dict[str, list[Row]]:
        if self._database is None or self._database.closed:
            self._database = psycopg.connect(self._database_url, row_factory=dict_row, connect_timeout=10)
            self._database.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
            self._database.read_only = True
        with self._database.transaction():
            return {name: self._database.execute(query).fetchall() for name, query in queries.items()}

    def deployments(self) -> dict[tuple[str, str], int]:
        return {_key(each): each["spec"]["replicas"] for each in self._kube.list("Deployment")}

    def parts_of_vms(self) -> list[str]:
        kinds = ("VirtualMachine", "DataVolume", "Service", "Secret")
        found = (each for kind in kinds for each in self._kube.list(kind, labels=VM_LABEL))
        return ["{} {}/{}".format(each["kind"], *_key(each)) for each in found]

    def close(self) -> None:
        if self._database:
            self._database.close()

    def _cluster(self) -> Cluster:
        at = time.time()
        # A claim is allocated before its pod is bound, and until after that has ended.
        listed, cards = self._kube.list("Pod"), _cards_by_pod(self._kube.list("ResourceClaim"))
        pods = [replace(pod, cards=cards.get(pod.uid, ())) for pod in map(_pod, listed) if pod]
        slices = Counter[str]()
        for each in self._kube.list("ResourceSlice"):
            slices[each["spec"]["nodeName"]] += len(each["spec"]["devices"])
        return Cluster(
            at,
            {pod.uid: pod for pod in _as_users(pods)},
            {node["metadata"]["name"]: self._node(node, slices) for node in self._kube.list("Node")},
            {
                _key(vm): _declared(vm["spec"]["template"])
                for vm in self._kube.list("VirtualMachine", labels=f"!{VM_LABEL}")
                if "deletionTimestamp" not in vm["metadata"]
            },
        )

    def _node(self, node: Json, slices: Counter[str]) -> Node:
        name, status = node["metadata"]["name"], node["status"]
        resource, advertised = (DRA_DRIVER, slices[name]) if slices[name] else _gpus_in(status["allocatable"])
        if advertised > self._hardware.setdefault(name, ("", 0))[1]:
            self._hardware[name] = resource, advertised
        resource, gpus = self._hardware[name]
        conditions = {each["type"] for each in status["conditions"] if each["status"] == "True"}
        is_sound = "Ready" in conditions and "GpuXidError" not in conditions and 0 < advertised == gpus
        in_cloud, cordoned = "providerID" in node["spec"], bool(node["spec"].get("unschedulable"))
        return Node(node["metadata"]["uid"], resource, gpus, is_sound and not cordoned, in_cloud, cordoned)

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
    meta, spec = pod["metadata"], pod["spec"]
    labels, annotations = meta.get("labels", {}), meta.get("annotations", {})
    limits = spec["containers"][0]["resources"].get("limits", {})
    resource, gpus = (DRA_DRIVER, int(labels[CARDS])) if CARDS in labels else _gpus_in(limits)
    if not gpus or pod["status"]["phase"] in ("Succeeded", "Failed"):
        return None
    owners = {owner["kind"]: owner["name"] for owner in meta.get("ownerReferences", [])}
    return Pod(
        meta["uid"],
        *_key(pod),
        resource,
        gpus,
        node=spec.get("nodeName", ""),
        hold=annotations.get("gpuplane.io/devices", ""),
        vm=owners.get("VirtualMachineInstance", ""),
        app=labels.get("gpuplane.io/worker-pool") or labels.get("app", ""),
        created_at=datetime.fromisoformat(meta["creationTimestamp"]).timestamp(),
        group_size=int(annotations.get("gpuplane.io/group-size", 0)),
        spot=annotations.get("gpuplane.io/spot") == "true",
        gated=bool(spec.get("schedulingGates")),
        pin=_pin(spec),
        grace=meta.get("deletionGracePeriodSeconds"),
        version=int(meta["resourceVersion"]),
    )


def _pin(spec: Json) -> str:
    required = (
        spec.get("affinity", {}).get("nodeAffinity", {}).get("requiredDuringSchedulingIgnoredDuringExecution")
    )
    fields = required["nodeSelectorTerms"][0].get("matchFields") if required else None
    return fields[-1]["values"][0] if fields else ""


def _as_users(pods: list[Pod]) -> list[Pod]:
    """Of the pods that share a claim, the one that is furthest along stands for all, under a UID for all."""
    sharers = sorted((pod for pod in pods if "." in pod.name), key=lambda pod: (pod.node, not pod.is_ending))
    users = {(uid := f"{pod.namespace}/{pod.app}"): replace(pod, uid=uid) for pod in sharers}
    return [*(pod for pod in pods if "." not in pod.name), *users.values()]


def _cards_by_pod(claims: list[Json]) -> dict[str, tuple[tuple[str, str], ...]]:
    cards: dict[str, tuple[tuple[str, str], ...]] = defaultdict(tuple)
    for status in (claim.get("status", {}) for claim in claims):
        results = status.get("allocation", {}).get("devices", {}).get("results", [])
        for user in status.get("reservedFor", []):
            cards[user["uid"]] += tuple((each["pool"], each["device"]) for each in results)
    return cards


def _declared(template: Json) -> int:
    by_class = template.get("metadata", {}).get("annotations", {}).get("gpuplane.io/gpus", "=0")
    return int(by_class.partition("=")[2]) + len(template["spec"]["domain"]["devices"].get("gpus", []))
