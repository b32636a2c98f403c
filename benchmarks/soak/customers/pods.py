"""Bare pods, Deployments and worker pools."""

from dataclasses import dataclass

from benchmarks.soak.customers.holds import by_annotation
from benchmarks.soak.people import Action, Habit
from benchmarks.soak.stage import POD_CLASS, RESOURCES
from controlplane.sandbox import kubelet, manifests
from controlplane.sandbox.controller import is_ending, is_final

POD, DEPLOYMENT, POOL = "pod-", "service", "pool"


@dataclass(eq=False)
class Pods(Habit):
    gpu_class: str
    most: int = 3
    # How many of them have a firm end, and so may use booked GPUs.
    with_deadline: float = 0

    def actions(self) -> dict[Action, int]:
        return {self.start: 5, self.stop: 3}

    def start(self) -> None:
        desk = self.desk
        if len(desk.pods(POD)) >= self.most:
            self.stop()
            return
        name, annotations, spec = desk.fresh(POD), by_annotation(desk, self.gpu_class), {}
        gpus = {} if annotations else {RESOURCES[self.gpu_class]: desk.count()}
        if desk.happens(self.with_deadline):
            desk.diary.stopping(desk.name, name)
            spec["activeDeadlineSeconds"] = desk.chance.randint(2, 12)
        elif desk.happens(0.3):
            desk.diary.stopping(desk.name, name)
            annotations[kubelet.RUN_SECONDS] = str(desk.chance.randint(1, 15))
        desk.kube.create(manifests.pod(name, desk.name, gpus, annotations=annotations, **spec))

    def stop(self) -> None:
        desk = self.desk
        if pods := desk.pods(POD):
            pod, way = desk.chance.choice(pods), desk.chance.random()
            if way < 0.25 and not (is_ending(pod) or is_final(pod)):
                # The pod keeps its GPUs, Terminating, until it is picked again.
                kubelet.linger(desk.kube, pod)
            desk.delete(pod, gracePeriodSeconds=0 if way > 0.75 or is_ending(pod) else 30)

    def leave(self) -> None:
        for pod in self.desk.pods(POD):
            self.desk.delete(pod, gracePeriodSeconds=0)


class Replicas(Habit):
    def actions(self) -> dict[Action, int]:
        return {self.scale_deployment: 1, self.scale_pool: 2}

    def scale_deployment(self) -> None:
        desk = self.desk
        desk.diary.stopping(desk.name, DEPLOYMENT)
        gpus, replicas = {RESOURCES[POD_CLASS]: 1}, desk.chance.randint(0, 3)
        desk.kube.apply(manifests.deployment(DEPLOYMENT, desk.name, gpus, replicas=replicas))

    def scale_pool(self) -> None:
        desk = self.desk
        api, replicas = desk.api, desk.chance.randint(0, 2)
        desk.diary.stopping(desk.name, POOL)
        if pools := api.list("worker-pools"):
            api.patch(f"worker-pools/{pools[0]['id']}", replicas=replicas)
        else:
            workers = {"image": manifests.IMAGE, "gpu_class": POD_CLASS, "gpus_per_worker": 1}
            api.post("worker-pools", name=POOL, namespace=desk.name, replicas=replicas, **workers)

    def leave(self) -> None:
        desk = self.desk
        desk.diary.stopping(desk.name, POOL)
        for pool in desk.api.list("worker-pools"):
            desk.api.delete(f"worker-pools/{pool['id']}")
        desk.delete(manifests.deployment(DEPLOYMENT, desk.name))
