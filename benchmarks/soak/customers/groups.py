"""One group at a time, whose last member often comes late."""

from benchmarks.soak.customers.spot import as_spot
from benchmarks.soak.people import Action, Desk, Habit
from controlplane.sandbox import manifests
from controlplane.sandbox.kube import Json

GROUP = "group-"


class Groups(Habit):
    def __init__(self, desk: Desk, gpu_class: str, *, spot: bool = False) -> None:
        super().__init__(desk)
        self._gpu_class, self._spot = gpu_class, spot
        self._to_come: list[Json] = []

    def actions(self) -> dict[Action, int]:
        return {self.advance: 4}

    def advance(self) -> None:
        desk = self.desk
        if self._to_come:
            self._create(len(self._to_come))
        elif not desk.pods(GROUP):
            self._to_come = self._members()
            self._create(len(self._to_come) - desk.happens(0.6))
        elif desk.happens(0.5):
            self.leave()

    def leave(self) -> None:
        for pod in self.desk.pods(GROUP):
            self.desk.delete(pod, gracePeriodSeconds=1)

    def _members(self) -> list[Json]:
        desk = self.desk
        name, size = desk.fresh(GROUP), desk.chance.randint(2, 3)
        annotations = {
            "gpuplane.io/gpus": f"{self._gpu_class}={desk.chance.choice([1, 1, 2])}",
            "gpuplane.io/group": name,
            "gpuplane.io/group-size": str(size),
        }
        template: Json = {"annotations": annotations, "labels": {"app": name}}
        if self._spot:
            template |= as_spot(annotations)
        elif desk.happens(0.5):
            template["activeDeadlineSeconds"] = desk.chance.randint(5, 15)
        return [manifests.pod(f"{name}-{number}", desk.name, **template) for number in range(size)]

    def _create(self, count: int) -> None:
        desk = self.desk
        for member in self._to_come[:count]:
            name, group = member["metadata"]["name"], member["metadata"]["labels"]["app"]
            desk.diary.members.setdefault((desk.name, group), set()).add(name)
            if "activeDeadlineSeconds" in member["spec"]:
                desk.diary.stopping(desk.name, group)
            # An earlier try may have worked, and only its answer was lost.
            if not desk.kube.refresh(member):
                desk.kube.create(member)
            self._to_come.remove(member)
