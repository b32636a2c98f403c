"""The objects that a VM stands for."""

import base64

from clusters import kube, matching
from clusters.kube.resources import DATA_VOLUMES, SERVICES
from clusters.objects import Json, names
from workers.models import VM
from workers.terms import INSTALLATION_LABEL
from workers.vms import cloud_init

# On a VM's template, and so on each of its guests: which start that is from.
BOOT = "gpuplane.io/boot"
DISK, SECRET, SERVICE = "DataVolume", "Secret", "Service"
CLAIM = "PersistentVolumeClaim"
# In the order in which they are written.
RESOURCES = {DISK: DATA_VOLUMES, SECRET: kube.SECRETS, SERVICE: SERVICES, names.VM: kube.VMS}


def name_of(vm: VM, kind: str) -> str:
    return vm.name if kind == names.VM else vm.stem


def labels(vm: VM, tag: str) -> dict[str, str]:
    return names.MANAGED_BY | {INSTALLATION_LABEL: tag, names.VM_ID: str(vm.pk)}


def belongs_to(vm: VM, live: Json) -> bool:
    meta = live["metadata"]
    return meta["uid"] in vm.uids.values() or matching.has_labels(
        meta.get("labels", {}), {names.VM_ID: str(vm.pk)}
    )


def disk(vm: VM, tag: str) -> Json:
    """It isn't one of the VirtualMachine's templates, so the data outlives that object's deletion by mistake."""
    storage: Json = {"resources": {"requests": {"storage": f"{vm.disk_gib}Gi"}}}
    storage |= {"storageClassName": vm.cluster.storage_class} if vm.cluster.storage_class else {}
    source = {"registry" if vm.image.url.startswith("docker://") else "http": {"url": vm.image.url}}
    return _object(vm, DISK, tag, spec={"source": source, "storage": storage})


def secret(vm: VM, tag: str) -> Json:
    user_data = vm.user_data.open() if vm.user_data else ""
    whole = cloud_init.combined(vm.ssh_user, sorted(vm.public_keys.values()), user_data)
    return _object(vm, SECRET, tag, data={"userdata": base64.b64encode(whole.encode()).decode()})


def service(vm: VM, tag: str, service_type: str) -> Json:
    port = {"name": "ssh", "protocol": "TCP", "port": names.SSH_PORT, "targetPort": names.SSH_PORT}
    spec = {"type": service_type, "selector": {names.VM_ID: str(vm.pk)}, "ports": [port]}
    return _object(vm, SERVICE, tag, spec=spec)


def virtual_machine(vm: VM, tag: str, *, runs: bool) -> Json:
    annotations = {names.GPUS: f"{vm.gpu_class}={vm.count}", BOOT: str(vm.boot)}
    annotations |= {names.SPOT: "true"} if vm.spot else {}
    # cloud-init knows a machine by its firmware's UUID, and configures its network by the card's address.
    mac_address = bytes([2, *vm.pk.bytes[-5:]]).hex(":")
    domain = {
        "cpu": {"cores": vm.cores},
        "memory": {"guest": _canonical(vm.memory_mib, "Mi", "Gi", 1024)},
        "resources": {"requests": {"cpu": _canonical(vm.cpu_millis, "m", "", 1000)}},
        "firmware": {"uuid": str(vm.pk), "serial": str(vm.pk)},
        "devices": {
            "disks": [{"name": name, "disk": {"bus": "virtio"}} for name in ("root", "cloud-init")],
            "interfaces": [{"name": "default", "masquerade": {}, "macAddress": mac_address}],
        },
    }
    guest = {
        "domain": domain,
        "networks": [{"name": "default", "pod": {}}],
        "volumes": [
            {"name": "root", "dataVolume": {"name": vm.stem}},
            {"name": "cloud-init", "cloudInitNoCloud": {"secretRef": {"name": vm.stem}}},
        ],
    }
    template = {"metadata": {"labels": {names.VM_ID: str(vm.pk)}, "annotations": annotations}, "spec": guest}
    spec = {"runStrategy": "Always" if runs else "Halted", "template": template}
    return _object(vm, names.VM, tag, spec=spec)


def _object(vm: VM, kind: str, tag: str, **fields: Json) -> Json:
    metadata = {"name": name_of(vm, kind), "namespace": vm.namespace.name, "labels": labels(vm, tag)}
    return {"apiVersion": RESOURCES[kind].api_version, "kind": kind, "metadata": metadata, **fields}


def _canonical(amount: int, unit: str, larger_unit: str, factor: int) -> str:
    """As KubeVirt writes it back, or the VM would seem to have drifted."""
    return f"{amount}{unit}" if amount % factor else f"{amount // factor}{larger_unit}"
