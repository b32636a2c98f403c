"""VMs that are ordered through the API: kept, on demand and spot."""

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from benchmarks.soak.market import IMAGE
from benchmarks.soak.people import Action, Desk, Habit
from benchmarks.soak.stage import VM_CLASS
from benchmarks.soak.terms import KEPT
from controlplane.sandbox.kube import Json

# One VM of each, by the start of its name.
TERMS: dict[str, Json] = {KEPT: {}, "demand-": {"keep_gpus": False}, "spot-": {"spot": True}}


class VMs(Habit):
    def __init__(self, desk: Desk) -> None:
        super().__init__(desk)
        key = Ed25519PrivateKey.generate().public_key().public_bytes(Encoding.OpenSSH, PublicFormat.OpenSSH)
        self._key = desk.api.post("ssh-keys", name="soak", public_key=key.decode())

    def actions(self) -> dict[Action, int]:
        return {self.tend: 1}

    def tend(self) -> None:
        """Creates one that is missing, or changes one that has done what it was last asked."""
        desk, vms = self.desk, self.desk.api.list("vms")
        for prefix, terms in TERMS.items():
            if not any(vm["name"].startswith(prefix) for vm in vms):
                size = {"gpu_class": VM_CLASS, "count": desk.chance.randint(1, 2)}
                desk.api.post("vms", name=desk.fresh(prefix), image=IMAGE, ssh_keys=["soak"], **size, **terms)
                return
        vm = desk.chance.choice(vms)
        if vm["phase"] == "Stopped":
            self._change_stopped(vm)
        elif vm["phase"] in ("Running", "Waiting") and vm["should_run"]:
            self._change_started(vm)

    def leave(self) -> None:
        for vm in self.desk.api.list("vms"):
            self._delete(vm)
        self.desk.api.delete(f"ssh-keys/{self._key['id']}")

    def _change_stopped(self, vm: Json) -> None:
        desk, way = self.desk, self.desk.chance.random()
        if way < 0.15:
            self._delete(vm)
            return
        if way < 0.7:
            desk.api.patch(f"vms/{vm['id']}", count=3 - vm["count"])
        desk.api.post(f"vms/{vm['id']}/start")

    def _change_started(self, vm: Json) -> None:
        desk, way = self.desk, self.desk.chance.random()
        if way < 0.3 and vm["name"].startswith("demand-"):
            desk.api.patch(f"vms/{vm['id']}", keep_gpus=not vm["keep_gpus"])
        elif way > 0.9:
            self._delete(vm)
        elif vm["phase"] == "Running" or way < 0.5:
            desk.diary.stopping(desk.name, vm["name"])
            desk.api.post(f"vms/{vm['id']}/{'stop' if way < 0.7 else 'restart'}")

    def _delete(self, vm: Json) -> None:
        self.desk.diary.stopping(self.desk.name, vm["name"])
        self.desk.api.delete(f"vms/{vm['id']}")
