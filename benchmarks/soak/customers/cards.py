"""Pods on DRA devices: by annotation, from a template, and in pairs that share one claim."""

from benchmarks.soak.customers.holds import holds_of
from benchmarks.soak.market import DRA_CLASS
from benchmarks.soak.people import Action, Habit
from benchmarks.soak.terms import CARDS, DRA_DRIVER
from controlplane.sandbox import dra, manifests
from controlplane.sandbox.kube import Json

POD, MOST_PODS = "dra-", 3


class Cards(Habit):
    def actions(self) -> dict[Action, int]:
        return {self.start: 7, self.stop: 3}

    def start(self) -> None:
        desk = self.desk
        if len(desk.pods(POD)) >= MOST_PODS:
            self.stop()
            return
        way = desk.chance.choice([self._by_class, self._on_a_hold, self._from_a_template, self._sharing])
        for pod in way(desk.fresh(POD), desk.count()):
            desk.kube.create(pod)

    def stop(self) -> None:
        if pods := self.desk.pods(POD):
            self.desk.delete(self.desk.chance.choice(pods))

    def leave(self) -> None:
        for pod in self.desk.pods(POD):
            self.desk.delete(pod)
        self.desk.kube.delete_all("ResourceClaim", self.desk.name)

    def _by_class(self, name: str, count: int) -> list[Json]:
        asked = {"gpuplane.io/gpus": f"{DRA_CLASS}={count}"}
        return [manifests.pod(name, self.desk.name, annotations=asked, labels=_labels(name, count))]

    def _on_a_hold(self, name: str, count: int) -> list[Json]:
        if not (holds := holds_of(self.desk)):
            return self._by_class(name, count)
        hold = self.desk.chance.choice(holds)
        asked = {"gpuplane.io/devices": hold["name"]}
        return [manifests.pod(name, self.desk.name, annotations=asked, labels=_labels(name, hold["count"]))]

    def _from_a_template(self, name: str, count: int) -> list[Json]:
        template = dra.template(f"cards-{count}", self.desk.name, dra.request(DRA_DRIVER, count))
        return [dra.pod(name, self.desk.kube.apply(template), labels=_labels(name, count))]

    def _sharing(self, name: str, count: int) -> list[Json]:
        """The checker takes pods whose names agree up to a dot for one user of GPUs."""
        claim = self.desk.kube.create(dra.claim(name, self.desk.name, dra.request(DRA_DRIVER, count)))
        return [dra.pod(f"{name}.{each}", claim, labels=_labels(name, count)) for each in "ab"]


def _labels(name: str, count: int) -> dict[str, str]:
    return {"app": name, CARDS: str(count)}
