"""The faults. Each breaks one thing, and ends as a supervisor or the hardware would end it."""

import itertools
import random
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import redis

from benchmarks.soak import stage as staging
from benchmarks.soak.diary import Diary
from benchmarks.soak.stage import LEASE_SECONDS, LOST_GRACE_SECONDS, NODES, OUTAGES, Stage
from benchmarks.soak.striking import LEASES, PATIENCE_SECONDS, Targets, freeze_mid_task, insist
from benchmarks.soak.surroundings import clock_steps, cuts, full_disks, serve_kills
from controlplane.processes.process import Process, start_all
from controlplane.sandbox import manifests
from controlplane.sandbox.controller import is_ending, key_of
from controlplane.sandbox.kube import Json
from controlplane.sandbox.waiting import wait_for


@dataclass(frozen=True)
class Kind:
    name: str
    weight: int
    inject: Callable[[random.Random], None]


class Faults:
    def __init__(self, stage: Stage, diary: Diary) -> None:
        self.stage, self.diary, self.kube = stage, diary, stage.kube
        self.processes = stage.product.processes | {"apiserver": stage.cluster.processes["apiserver"]}
        # How often a worker was struck while it held a lease.
        self.mid_task: Counter[str] = Counter()
        # The last words of the processes that exited by themselves.
        self.exits: Counter[str] = Counter()
        # What the faults that could miss unnoticed were seen to do.
        self.struck: Counter[str] = Counter()
        self.targets = Targets(stage, diary, self.struck)
        full_disks.prepare(stage.database_url)
        self.kinds = [
            Kind("kill web", 3, partial(self.kill, "web")),
            Kind("kill watcher", 3, partial(self.kill, "watch")),
            Kind("kill beat", 2, partial(self.kill, "beat")),
            Kind("kill placement worker", 3, partial(self.kill, "placement")),
            Kind("kill default worker", 3, partial(self.kill, "worker")),
            Kind("pause placement worker", 4, partial(self.pause, "placement")),
            Kind("pause default worker", 2, partial(self.pause, "worker")),
            Kind("pause watcher", 2, partial(self.pause, "watch")),
            Kind("flush Redis", 3, self.flush_redis),
            Kind("restart Redis", 2, partial(self.restart, "redis")),
            Kind("restart PostgreSQL", 2, partial(self.restart, "postgresql")),
            Kind("restart API server", 1, partial(self.restart, "apiserver")),
            Kind("node NotReady", 3, self.flap_readiness),
            Kind("node advertises no GPUs", 2, self.flap_gpus),
            Kind("delete node", 2, self.delete_node),
            Kind("cloud errors", 2, self.spoil_cloud_answers),
            Kind("all of gpuplane down", 1, self.take_everything_down),
            Kind("disk nearly full", 1, partial(full_disks.fail_some_writes, self.targets)),
            Kind("disk full", 1, partial(full_disks.fail_every_write, self.targets)),
            Kind("clock steps", 2, partial(clock_steps.step, self.targets)),
            Kind("cut that refuses", 1, partial(cuts.refuse, self.targets)),
            Kind("cut that black-holes", 1, partial(cuts.black_hole, self.targets)),
            Kind("kill serve", 1, partial(serve_kills.kill, self.targets)),
        ]

    def keep_only(self, words: list[str]) -> None:
        if unknown := [word for word in words if not any(word in kind.name for kind in self.kinds)]:
            names = ", ".join(kind.name for kind in self.kinds)
            raise SystemExit(f"No kind of fault has {unknown[0]!r} in its name. The kinds are: {names}.")
        self.kinds = [kind for kind in self.kinds if any(word in kind.name for word in words)]

    def schedule(self, seed: int, count: int) -> list[Kind]:
        """Each kind once, then shuffled decks in which each comes up as often as its weight."""
        chance = random.Random(f"{seed} faults")
        deck = [kind for kind in self.kinds for _ in range(kind.weight)]
        dealt = chance.sample(self.kinds, len(self.kinds))
        while len(dealt) < count:
            dealt += chance.sample(deck, len(deck))
        return dealt[:count]

    def repeated(self, name: str, count: int) -> list[Kind]:
        return [kind for kind in self.kinds if kind.name == name] * count

    def supervise(self) -> None:
        """Starts again what has exited by itself, as a process does that starts while the database is down."""
        for process in self.stage.product.roles:
            if (lock := self.targets.lock(process.name)).acquire(blocking=False):
                if not process.running:
                    self.exits[f"{process.name}: {process.last_lines(1)[:60]}"] += 1
                    process.launch()
                lock.release()

    def kill(self, role: str, chance: random.Random) -> None:
        process = chance.choice(self.stage.replicas(role))
        with self.targets.holding(process.name):
            if role in LEASES:
                self.mid_task[f"{role} killed"] += self._freeze_mid_task(process, role)
            process.kill()
            time.sleep(chance.uniform(0, 3))
            insist(process.start)

    def pause(self, role: str, chance: random.Random) -> None:
        process = chance.choice(self.stage.replicas(role))
        with self.targets.holding(process.name):
            if role in LEASES:
                self.mid_task[f"{role} paused"] += self._freeze_mid_task(process, role)
            process.pause()
            time.sleep(LEASE_SECONDS * (4 if role == "worker" else 1) + chance.uniform(1, 4))
            process.resume()

    def flush_redis(self, _: random.Random) -> None:
        url = self.stage.product.env["REDIS_URL"]
        with self.targets.holding("redis"), redis.Redis.from_url(url, socket_timeout=30) as client:
            client.flushall()

    def restart(self, name: str, chance: random.Random) -> None:
        with self.targets.holding(name):
            self.processes[name].stop()
            time.sleep(chance.uniform(0, 3))
            self.processes[name].start()
            if name == "apiserver":
                self.diary.reconnected_at = time.time()

    def flap_readiness(self, chance: random.Random) -> None:
        with self.targets.holding(name := chance.choice(list(NODES))):
            self._flap(name, manifests.readiness(False), manifests.readiness(True), chance)

    def flap_gpus(self, chance: random.Random) -> None:
        with self.targets.holding(name := chance.choice(list(NODES))):
            resource = staging.RESOURCES[NODES[name]]
            gone, back = (manifests.advertising({resource: count}) for count in (0, staging.GPUS_PER_NODE))
            self._flap(name, gone, back, chance)

    def delete_node(self, chance: random.Random) -> None:
        """The node registers again later: with its pods, or after they have been collected."""
        with self.targets.holding(name := chance.choice(list(NODES))):
            insist(lambda: self.kube.delete(staging.node(name)))
            time.sleep(chance.uniform(1, 4))
            if chance.random() < 0.5:
                insist(partial(self._collect_pods, name))
            time.sleep(chance.uniform(0, 2))
            insist(lambda: self.kube.get("Node", name) or self.kube.create(staging.node(name)))

    def spoil_cloud_answers(self, chance: random.Random) -> None:
        """The next create or delete of each kind of resource fails, before or after it takes effect."""
        requests = [
            {"effect": chance.choice(["error", "throttle", "lost_reply", "error_after"]), "request": request}
            for request in map(
                " /v2/".join, itertools.product(["POST", "DELETE"], ["droplets", "volumes", "account"])
            )
        ]
        self.stage.cloud.put("/faults", json={"requests": requests}).raise_for_status()

    def take_everything_down(self, _: random.Random) -> None:
        """Web is killed and the rest frozen. Meanwhile a plain pod must start, and GPU work must stop."""
        roles = self.stage.product.roles
        webs = self.stage.replicas("web")
        with self.targets.holding("apiserver", "serve", *(process.name for process in roles)):
            for process in roles:
                process.pause()
            for process in webs:
                process.kill()
            for probe in (self._start_a_plain_pod, self._stop_gpu_work):
                try:
                    probe()
                except (TimeoutError, *OUTAGES) as error:
                    self.diary.held_up.append(str(error))
            for process in roles:
                process.resume()
            insist(lambda: start_all(webs))

    def _start_a_plain_pod(self) -> None:
        pod = self.kube.create(manifests.pod(f"plain-{time.monotonic_ns()}", "cy", labels={"app": "plain"}))
        self.diary.stopping("cy", "plain")
        # The simulated tenant may delete the pod before it starts.
        wait_for(
            lambda: self.kube.refresh(pod).get("status", {}).get("phase") != "Pending",
            "a pod without GPUs to start",
            timeout=PATIENCE_SECONDS,
        )
        self.kube.delete(pod, gracePeriodSeconds=0)

    def _stop_gpu_work(self) -> None:
        if vmi := next((vmi for vmi in self.kube.list("VirtualMachineInstance") if not is_ending(vmi)), None):
            self.diary.stopping(*key_of(vmi))
            wait_for(partial(self._halt, vmi), "a VM with GPUs to stop", timeout=PATIENCE_SECONDS)

    def _halt(self, vmi: Json) -> bool:
        """Again and again, since its tenant may start it meanwhile."""
        if vm := self.kube.refresh(vmi | {"kind": "VirtualMachine"}):
            self.kube.patch(vm, {"spec": {"runStrategy": "Halted"}})
        return not self.kube.refresh(vmi)

    def _flap(self, name: str, bad: Json, good: Json, chance: random.Random) -> None:
        insist(lambda: self.kube.patch(staging.node(name), bad, "status"))
        self.diary.troubling(name)
        # Some are shorter than the grace, and some longer.
        time.sleep(chance.uniform(1, 3 * LOST_GRACE_SECONDS))
        insist(lambda: self.kube.patch(staging.node(name), good, "status"))

    def _collect_pods(self, node: str) -> None:
        for pod in self.kube.list("Pod", fields=f"spec.nodeName={node}"):
            self.kube.delete(pod, gracePeriodSeconds=0)

    def _freeze_mid_task(self, process: Process, role: str) -> bool:
        return freeze_mid_task(self.stage.database_url, role, process.pause, process.resume)
