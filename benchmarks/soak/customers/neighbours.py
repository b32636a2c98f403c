"""A tenant that writes odd text and queues without end, and one beside it that only wants a pod to start."""

from benchmarks.soak.market import CALM_CLASS, CALM_RESOURCE
from benchmarks.soak.people import Action, Desk, Habit
from benchmarks.soak.stage import POD_CLASS, RESOURCES
from benchmarks.soak.terms import ODD_MARK
from controlplane.sandbox import manifests
from controlplane.sandbox.kube import Json

QUEUE, QUEUE_LENGTH = "queue", 150
JOB, MOST_JOBS = "odd-", 4
ODD_TEXTS = ("da\0ta", "x" * 5000, "\x1b[2J\r\n", "%s{0}'; --", "a/../b", "\u202e" + "é" * 300)
ONE_GPU = {CALM_RESOURCE: 1}


class Hostility(Habit):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        self._queue = manifests.deployment(QUEUE, desk.name, ONE_GPU, replicas=QUEUE_LENGTH)
        desk.kube.create(self._queue)

    def actions(self) -> dict[Action, int]:
        return {self.flood: 3, self.write_odd_job: 4, self.report_odd_status: 1, self.send_odd_request: 2}

    def flood(self) -> None:
        """Its queue is far past its quota, and each pod that it deletes is made again."""
        desk = self.desk
        pods = sorted(desk.pods(QUEUE), key=lambda pod: "nodeName" not in pod["spec"])
        for pod in pods[:3]:
            desk.delete(pod)

    def write_odd_job(self) -> None:
        desk = self.desk
        if len(jobs := desk.kube.list("Job", desk.name)) >= MOST_JOBS:
            desk.delete(desk.chance.choice(jobs))
        name = desk.fresh(JOB)
        group = {"gpuplane.io/group": f"{name} {self._odd()}", "gpuplane.io/group-size": "2"}
        term = {"matchExpressions": [{"key": "shelf", "operator": "NotIn", "values": ["a"]}]}
        terms = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term] * 150}}
        oddities: list[Json] = [
            {"annotations": group},
            {"annotations": {"gpuplane.io/spread": self._odd(), "scheduling.k8s.io/group-name": self._odd()}},
            {"volumes": [{"name": "odd", "persistentVolumeClaim": {"claimName": self._odd()}}]},
            {"affinity": {"nodeAffinity": terms}},
            {"cpu": "9e15", "memory": "8Ei"},
        ]
        # Of another class than its queue, so that its quota lets some of them reach the planner.
        gpus = {RESOURCES[POD_CLASS]: 1}
        desk.kube.create(manifests.job(name, desk.name, gpus, **desk.chance.choice(oddities)))

    def report_odd_status(self) -> None:
        """A container's last words end up in its pod's status."""
        if pods := self.desk.pods(""):
            status = {"status": {"reason": self._odd(), "message": self._odd()}}
            self.desk.kube.patch(self.desk.chance.choice(pods), status, "status")

    def send_odd_request(self) -> None:
        field = self.desk.chance.choice(["name", "gpu_class", "for_vm", "for_namespace"])
        self.desk.api.post(
            "gpu-devices", **{"name": "odd", "gpu_class": CALM_CLASS, "count": 9, field: self._odd()}
        )

    def leave(self) -> None:
        desk = self.desk
        for workload in (self._queue, *desk.kube.list("Job", desk.name)):
            desk.delete(workload)

    def _odd(self) -> str:
        return ODD_MARK + self.desk.chance.choice(ODD_TEXTS)


class Bystanding(Habit):
    def actions(self) -> dict[Action, int]:
        return {self.start_the_next: 1}

    def start_the_next(self) -> None:
        """Once the last has started, however long that takes."""
        desk = self.desk
        if not (pods := desk.pods("")):
            desk.kube.create(manifests.pod(desk.fresh("pod-"), desk.name, ONE_GPU))
        elif "nodeName" in pods[0]["spec"]:
            desk.delete(pods[0])

    def leave(self) -> None:
        for pod in self.desk.pods(""):
            self.desk.delete(pod)
