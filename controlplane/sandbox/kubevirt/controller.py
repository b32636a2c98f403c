"""Starts and stops VMIs as their VMs ask, and keeps a launcher pod for each VMI."""

from typing import NoReturn

from controlplane.sandbox import manifests
from controlplane.sandbox.controller import Controller, if_unchanged, is_ending, is_final, key_of
from controlplane.sandbox.kube import Json, Kube, KubeError, Objects
from controlplane.sandbox.kubevirt import backoff, rendering
from controlplane.sandbox.kubevirt.rendering import CREATED_BY, FINALIZER
from controlplane.sandbox.kubevirt.statuses import is_temporary, run_strategy, vm_status, vmi_status

VMI_NAME = "vm.kubevirt.io/name"
START = {"action": "Start"}


class Blocked(Exception):
    """Something cannot be created yet. It shows in a condition and is tried again."""


class KubeVirt:
    """Each look reads the live objects."""

    def __init__(self, kube: Kube) -> None:
        self.kube = kube
        self.controller = Controller(kube, self.reconcile)
        # By a VM's UID, how often in a row its VMI has been refused.
        self.refusals: dict[str, int] = {}

    def run(self) -> NoReturn:
        look_at = self.controller.look_at
        for kind in ("VirtualMachine", "VirtualMachineInstance"):
            self.controller.follow(kind, lambda known: look_at(key_of(known)))
        self.controller.follow(
            "Pod",
            lambda pod: look_at((pod["metadata"]["namespace"], pod["metadata"]["labels"][VMI_NAME])),
            labelSelector=VMI_NAME,
        )
        self.controller.run()

    def reconcile(self, namespace: str, name: str) -> None:
        vmi = self.kube.get("VirtualMachineInstance", name, namespace)
        if vmi:
            vmi = self.reconcile_vmi(vmi)
        if vm := self.kube.get("VirtualMachine", name, namespace):
            self.reconcile_vm(vm, vmi)

    def reconcile_vm(self, vm: Json, vmi: Json) -> None:
        refusals = self.refusals.pop(vm["metadata"]["uid"], 0)
        if is_ending(vm):
            if vmi:
                self.delete(vmi)
            else:
                self.set_finalizer(vm, present=False)
            return
        vm = self.set_finalizer(vm, present=True)
        strategy, old, fault = run_strategy(vm), vm.get("status", {}), ""
        requests = old.get("stateChangeRequests", [])
        if strategy == "RerunOnFailure":
            is_new = not vmi and old.get("runStrategy") != strategy
            if is_new or (vmi.get("status", {}).get("phase") == "Failed" and not is_ending(vmi)):
                requests = [START]
        if vmi:
            is_spent = is_final(vmi) and strategy in ("Always", "RerunOnFailure")
            if strategy == "Halted" or is_spent or any(_stops(request, vmi) for request in requests):
                self.set_vm_status(vm, vmi, requests)
                self.delete(vmi)
                return
        elif strategy in ("Always", "RerunOnFailure") and (left := backoff.seconds_until_restart(vm)):
            self.controller.look_again(key_of(vm), left)
        elif strategy in ("Always", "Once") or (strategy != "Halted" and START in requests):
            try:
                vmi, requests = self.start(vm), []
            except (Blocked, KubeError) as error:
                fault = f"Failure while starting VMI: {error}"
                self.refusals[vm["metadata"]["uid"]] = refusals + 1
                self.controller.look_again(key_of(vm), backoff.after_refusals(vm, refusals + 1))
        self.set_vm_status(vm, vmi, [request for request in requests if request == START], fault)

    def start(self, vm: Json) -> Json:
        namespace, instancetype = vm["metadata"]["namespace"], None
        if matcher := vm["spec"].get("instancetype"):
            if matcher.get("kind", "").lower().rstrip("s") == "virtualmachineinstancetype":
                instancetype = self.kube.get("VirtualMachineInstancetype", matcher["name"], namespace)
            else:
                instancetype = self.kube.get("VirtualMachineClusterInstancetype", matcher["name"])
            if not instancetype:
                raise Blocked(f'instancetype "{matcher["name"]}" not found')
        for template in vm["spec"].get("dataVolumeTemplates", []):
            # In a real cluster CDI makes the claim, and fills it.
            storage = template["spec"].get("pvc") or template["spec"].get("storage", {})
            claim = manifests.claim(template["metadata"]["name"], namespace, "", **storage)
            claim["metadata"]["ownerReferences"] = rendering.owned_by(vm)
            if not self.kube.refresh(claim):
                self.kube.create(claim)
        return self.kube.create(rendering.vmi_of(vm, instancetype))

    def set_vm_status(self, vm: Json, vmi: Json, requests: Objects, fault: str = "") -> None:
        status = vm_status(vm, vmi, fault) | ({"stateChangeRequests": requests} if requests else {})
        if status != vm.get("status"):
            self.kube.replace(vm | {"status": status}, "status")

    def reconcile_vmi(self, vmi: Json) -> Json:
        """Returns the VMI as it is afterwards."""
        own_pods = f"{CREATED_BY}={vmi['metadata']['uid']}"
        pods, fault = self.kube.list("Pod", vmi["metadata"]["namespace"], labels=own_pods), ""
        if is_ending(vmi):
            for pod in pods:
                self.delete(pod)
            if not pods:
                self.set_finalizer(vmi, present=False)
                return self.kube.refresh(vmi)
        else:
            vmi = self.set_finalizer(vmi, present=True)
            if vmi.get("status", {}).get("phase", "Pending") == "Pending":
                try:
                    pods = self.launch(vmi, pods)
                except (Blocked, KubeError) as error:
                    fault = f"failed to create virtual machine pod: {error}"
                    self.controller.look_again(key_of(vmi))
        status = vmi_status(vmi, pods, fault)
        return vmi if status == vmi.get("status") else self.kube.replace(vmi | {"status": status})

    def launch(self, vmi: Json, pods: Objects) -> Objects:
        """Returns the VMI's pods afterwards. The real one waits until a temporary one is gone."""
        if pods and not any(map(is_temporary, pods)):
            return pods
        needs_consumer = self.has_disk_without_node(vmi)
        if not needs_consumer and self.has_disk_to_import(vmi):
            self.controller.look_again(key_of(vmi), 0.3)
            return pods
        if not pods:
            self.require_permitted_devices(vmi)
            return [self.kube.create(rendering.launcher_of(vmi, temporary=needs_consumer))]
        if needs_consumer:
            self.controller.look_again(key_of(vmi), 0.3)
        else:
            for pod in filter(is_temporary, pods):
                self.delete(pod)
        return pods

    def has_disk_without_node(self, vmi: Json) -> bool:
        for name in rendering.claim_names(vmi).values():
            claim = self.kube.get("PersistentVolumeClaim", name, vmi["metadata"]["namespace"])
            if not claim:
                raise Blocked(f'persistentvolumeclaim "{name}" not found')
            class_name = claim["spec"].get("storageClassName")
            if claim["status"]["phase"] == "Pending" and class_name:
                storage_class = self.kube.get("StorageClass", class_name)
                if storage_class.get("volumeBindingMode") == "WaitForFirstConsumer":
                    return True
        return False

    def has_disk_to_import(self, vmi: Json) -> bool:
        names = (
            each["dataVolume"]["name"] for each in vmi["spec"].get("volumes", []) if "dataVolume" in each
        )
        disks = filter(
            None, (self.kube.get("DataVolume", name, vmi["metadata"]["namespace"]) for name in names)
        )
        return any(disk.get("status", {}).get("phase") != "Succeeded" for disk in disks)

    def require_permitted_devices(self, vmi: Json) -> None:
        for installed in self.kube.list("KubeVirt"):
            permitted = installed.get("spec", {}).get("configuration", {}).get("permittedHostDevices")
            if permitted is None:
                continue
            names = {device["resourceName"] for devices in permitted.values() for device in devices}
            for name in rendering.device_names(vmi):
                if name not in names:
                    raise Blocked(f"GPU {name} is not permitted in permittedHostDevices configuration")

    def delete(self, known: Json) -> None:
        if not is_ending(known):
            self.kube.delete(known, preconditions={"uid": known["metadata"]["uid"]})

    def set_finalizer(self, known: Json, *, present: bool) -> Json:
        finalizers = known["metadata"].get("finalizers", [])
        if (FINALIZER in finalizers) == present:
            return known
        finalizers = (
            [*finalizers, FINALIZER] if present else [each for each in finalizers if each != FINALIZER]
        )
        return self.kube.patch(known, if_unchanged(known, {"metadata": {"finalizers": finalizers}}))


def _stops(request: Json, vmi: Json) -> bool:
    return request["action"] == "Stop" and request.get("uid") in (None, vmi["metadata"]["uid"])
