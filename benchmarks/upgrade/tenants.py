"""A small hoster, and tenants who keep holds and want more on demand than the holds leave."""

import itertools
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress

import httpx

from benchmarks.upgrade.checking import GPUS_PER_NODE, Diary
from controlplane.sandbox import manifests
from controlplane.sandbox.api import Api, ApiError
from controlplane.sandbox.guard_probe import is_guarded
from controlplane.sandbox.installation import CLUSTER_NAME, Installation
from controlplane.sandbox.kube import Json, Kube, KubeError
from controlplane.sandbox.waiting import wait_for

POD_CLASS, VM_CLASS = "h100", "l40s"
RESOURCES = {POD_CLASS: "nvidia.com/gpu", VM_CLASS: "nvidia.com/l40s"}
MODES = {POD_CLASS: "container", VM_CLASS: "passthrough"}
NODES = {POD_CLASS: 5, VM_CLASS: 3}
NAMES = ("ada", "bo", "cy")
# Each tenant's. One runs a pod from first to last, one is idle as long, and the others are used in turns.
HOLDS = {"steady": (POD_CLASS, 1), "idle": (POD_CLASS, 2), "pods": (POD_CLASS, 2), "vms": (VM_CLASS, 2)}
QUOTA, MOST_ON_DEMAND = 16, 4
PAUSE_SECONDS = 1
PATIENCE_SECONDS = 180


class Tenant:
    """`attempts` has when each action ended, and whether it went through."""

    def __init__(self, name: str, api: Api, kube: Kube, diary: Diary, seed: int) -> None:
        self.name, self.api, self.kube, self.diary = name, api, kube, diary
        self.attempts: list[tuple[float, bool]] = []
        self._chance = random.Random(f"{seed} {name}")
        self._numbers = itertools.count(1)
        self._on_holds: dict[str, Json] = {}
        self._on_demand: list[Json] = []
        self._extra_hold: Json = {}

    def move_in(self) -> None:
        for use, (gpu_class, count) in HOLDS.items():
            self._order(f"{self.name}-{use}", gpu_class, count)
        self._start_on("steady")

    def work(self, stopping: threading.Event) -> None:
        actions: list[Callable[[], None]] = [self._use_a_hold, self._use_on_demand] * 3 + [self._change_holds]
        while not stopping.wait(self._chance.uniform(0, 2 * PAUSE_SECONDS)):
            went_through = False
            with suppress(ApiError, KubeError, httpx.TransportError):
                self._chance.choice(actions)()
                went_through = True
            self.attempts.append((time.time(), went_through))

    def use_every_hold(self) -> set[str]:
        """Returns the names of the workloads."""
        for use in HOLDS:
            self._start_on(use)
        return {workload["metadata"]["name"] for workload in self._on_holds.values()}

    def stop_everything(self) -> None:
        for workload in (*self._on_holds.values(), *self._on_demand):
            self._stop(workload)
        self._on_holds, self._on_demand = {}, []

    def _use_a_hold(self) -> None:
        if workload := self._on_holds.pop(use := self._chance.choice(["pods", "vms"]), None):
            self._stop(workload)
        else:
            self._start_on(use)

    def _use_on_demand(self) -> None:
        if len(self._on_demand) >= self._chance.randint(2, MOST_ON_DEMAND):
            self._stop(self._on_demand.pop(0))
        else:
            gpu_class = self._chance.choice(list(RESOURCES))
            self._on_demand.append(
                self._start(gpu_class, {RESOURCES[gpu_class]: self._chance.randint(1, 2)}, {})
            )

    def _change_holds(self) -> None:
        if hold := self._extra_hold:
            self.diary.given_up.setdefault(hold["name"], time.time())
            self._extra_hold = {}
            self.api.delete(f"gpu-devices/{hold['id']}")
        else:
            self._extra_hold = self._order(f"{self.name}-extra-{next(self._numbers)}", POD_CLASS, 1)

    def _order(self, name: str, gpu_class: str, count: int) -> Json:
        hold = self.api.post("gpu-devices", name=name, gpu_class=gpu_class, count=count)
        self.diary.orders[name] = time.time(), count
        return hold

    def _start_on(self, use: str) -> None:
        self._on_holds[use] = self._start(HOLDS[use][0], {}, {"gpuplane.io/devices": f"{self.name}-{use}"})

    def _start(self, gpu_class: str, gpus: dict[str, int], annotations: dict[str, str]) -> Json:
        build = manifests.vm if gpu_class == VM_CLASS else manifests.pod
        return self.kube.create(
            build(f"{self.name}-{next(self._numbers)}", self.name, gpus, annotations=annotations)
        )

    def _stop(self, workload: Json) -> None:
        self.diary.given_up.setdefault(workload["metadata"]["name"], time.time())
        self.kube.delete(workload)


def open_for_business(kube: Kube, product: Installation, diary: Diary, seed: int) -> list[Tenant]:
    hoster, tenants = product.api, []
    for gpu_class, resource in RESOURCES.items():
        for number in range(NODES[gpu_class]):
            kube.create(manifests.node(f"{gpu_class}-{number}", {resource: GPUS_PER_NODE}))
        offer = {"vendor": "nvidia", "model": gpu_class, "resource_name": resource, "price_per_gpu_hour": "2"}
        hoster.post("gpu-classes", name=gpu_class, mode=MODES[gpu_class], **offer)
    for name in NAMES:
        hoster.post("tenants", name=name)
        hoster.post("namespaces", tenant=name, cluster=CLUSTER_NAME, name=name)
        hoster.post("quotas", tenant=name, gpu_class=None, limit=QUOTA)
        api = product.client(hoster.post("tokens", name=name, tenant=name)["token"])
        tenants.append(Tenant(name, api, kube, diary, seed))
    probes = [manifests.pod("probe", name, {RESOURCES[POD_CLASS]: 1}) for name in NAMES]
    wait_for(lambda: all(is_guarded(kube, probe) for probe in probes), "admission", timeout=PATIENCE_SECONDS)
    for tenant in tenants:
        tenant.move_in()
    wait_for(lambda: all(hold["node"] for hold in hoster.list("gpu-devices")), "the holds to be placed")
    return tenants
