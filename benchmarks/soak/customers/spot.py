"""Spot work: Deployments that come back for every idle GPU, and bare pods."""

from benchmarks.soak.market import BOOKABLE
from benchmarks.soak.people import Action, Habit
from benchmarks.soak.stage import POD_CLASS
from benchmarks.soak.terms import NOTICE_SECONDS
from controlplane.sandbox import kubelet, manifests
from controlplane.sandbox.kube import Json

POD, MOST_PODS, REPLICAS = "spot-", 2, 3
CLASSES = (POD_CLASS, BOOKABLE)


def as_spot(annotations: dict[str, str]) -> Json:
    """For a pod's template. It uses up all of its grace, and its own is longer than the notice."""
    return {
        "annotations": annotations | {"gpuplane.io/spot": "true", kubelet.IGNORE_SIGTERM: "true"},
        "terminationGracePeriodSeconds": 2 * NOTICE_SECONDS,
    }


class Spot(Habit):
    def actions(self) -> dict[Action, int]:
        return {self.deploy: 2, self.start_or_stop: 3}

    def deploy(self) -> None:
        for deployment in self._deployments():
            self.desk.kube.apply(deployment)

    def start_or_stop(self) -> None:
        desk = self.desk
        if len(pods := desk.pods(POD)) >= MOST_PODS:
            desk.delete(desk.chance.choice(pods))
        else:
            asked = {"gpuplane.io/gpus": f"{desk.chance.choice(CLASSES)}={desk.chance.randint(1, 2)}"}
            desk.kube.create(manifests.pod(desk.fresh(POD), desk.name, **as_spot(asked)))

    def leave(self) -> None:
        for workload in (*self._deployments(), *self.desk.pods(POD)):
            self.desk.delete(workload)

    def _deployments(self) -> list[Json]:
        return [
            manifests.deployment(
                f"sweep-{name}",
                self.desk.name,
                replicas=REPLICAS,
                **as_spot({"gpuplane.io/gpus": f"{name}=1"}),
            )
            for name in CLASSES
        ]
