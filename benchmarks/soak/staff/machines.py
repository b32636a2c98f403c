"""A pool of cloud machines that grows and shrinks."""

from benchmarks.soak.people import Action, Desk, Habit
from benchmarks.soak.stage import CREDENTIAL
from controlplane.sandbox.installation import CLUSTER_NAME

MACHINE_POOL = {
    "name": "burst",
    "cluster": CLUSTER_NAME,
    "credential": CREDENTIAL,
    "region": "tor1",
    "instance_type": "gpu-h100x1-80gb",
    "image": "gpu-h100x1-base",
    "replicas": 1,
    "volumes": [{"size_gib": 100, "mount_path": "/data", "filesystem": "xfs"}],
}


class MachinePool(Habit):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        # Machines reach the API server directly, and not by the way that a fault cuts.
        self._pool = desk.api.post("machine-pools", join_url=desk.stage.cluster.url, **MACHINE_POOL)

    def actions(self) -> dict[Action, int]:
        return {self.resize: 1}

    def resize(self) -> None:
        replicas = self.desk.chance.choice([count for count in range(4) if count != self._pool["replicas"]])
        self._pool = self.desk.api.patch(f"machine-pools/{self._pool['id']}", replicas=replicas)

    def leave(self) -> None:
        self.desk.api.delete(f"machine-pools/{self._pool['id']}")
