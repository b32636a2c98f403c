"""VMs that a tenant writes to the cluster itself."""

from benchmarks.soak.customers.holds import by_annotation
from benchmarks.soak.people import Action, Habit
from benchmarks.soak.stage import RESOURCES, VM_CLASS
from controlplane.sandbox import manifests
from controlplane.sandbox.kube import Json

MOST_VMS = 2


class KubeVirtVMs(Habit):
    def actions(self) -> dict[Action, int]:
        return {self.create: 2, self.start_or_stop: 4, self.delete: 1}

    def create(self) -> None:
        desk = self.desk
        if len(self._vms()) < MOST_VMS:
            annotations = by_annotation(desk, VM_CLASS)
            gpus = {} if annotations else {RESOURCES[VM_CLASS]: desk.count()}
            desk.kube.create(manifests.vm(desk.fresh("vm-"), desk.name, gpus, annotations=annotations))

    def start_or_stop(self) -> None:
        desk = self.desk
        if vms := self._vms():
            vm = desk.chance.choice(vms)
            desk.diary.stopping(desk.name, vm["metadata"]["name"])
            if vm["spec"]["runStrategy"] == "Halted":
                desk.kube.patch(vm, {"spec": {"runStrategy": "Always"}})
            elif desk.happens(0.5):
                desk.kube.patch(vm, {"spec": {"runStrategy": "Halted"}})
            else:
                # A restart: KubeVirt makes a new one of the same name.
                desk.kube.delete(vm | {"kind": "VirtualMachineInstance"})

    def delete(self) -> None:
        if vms := self._vms():
            self.desk.delete(self.desk.chance.choice(vms))

    def leave(self) -> None:
        for vm in self._vms():
            self.desk.delete(vm)

    def _vms(self) -> list[Json]:
        return self.desk.kube.list("VirtualMachine", self.desk.name)
