"""VMs with the real processes and gpuplane's own account, on the real API server and scheduler."""

import pytest

from controlplane.sandbox import manifests
from controlplane.sandbox.kubevirt.statuses import NEVER_BOOTS
from tests.factories import public_key
from tests.gpus.live import guarded, held, name_of, order
from tests.live import unique, wait_for


@pytest.fixture
def l40s(site):
    site.api.patch("clusters/sandbox", ssh_service_type="LoadBalancer", storage_class="")
    prices = {"price_per_gpu_hour": "2", "spot_price_per_gpu_hour": "1"}
    return site.gpu_class("passthrough", cpu_per_gpu="4", memory_per_gpu="16Gi", **prices)


class Machine:
    def __init__(self, site, gpu_class, count=1, **fields):
        self.tenant = site.tenant()
        guarded(site, self.tenant, gpu_class)
        image = site.api.post("vm-images", name=unique("image"), url="docker://registry.example/u", user="u")
        self.tenant.api.post("ssh-keys", name="laptop", public_key=public_key())
        body = {
            "gpu_class": gpu_class["name"],
            "count": count,
            "image": image["name"],
            "ssh_keys": ["laptop"],
        }
        self.path = f"vms/{self.tenant.api.post('vms', name='desk', **body, **fields)['id']}"

    def becomes(self, phase, reason=""):
        def current():
            found = self.tenant.api.get(self.path)
            assert (found["phase"], found["reason"]) == (phase, reason), found
            return found

        return wait_for(current, f"the VM to be {phase}")

    def ask(self, action):
        self.tenant.api.post(f"{self.path}/{action}")


def test_a_vm_on_a_local_disk_waits_for_capacity_fills_its_node_and_grows_where_its_disk_is(site, l40s):
    # The node has exactly what its GPUs set aside.
    node, other = site.node(l40s, 2, cpu=8, memory="32Gi"), site.tenant()
    local = site.kube.create(manifests.late_binding_storage_class(unique("local")))
    site.kube.create(manifests.local_volume(unique("disk"), name_of(node), name_of(local)))
    site.api.patch("clusters/sandbox", storage_class=name_of(local))
    theirs = held(site, other, l40s, 2)
    vm = Machine(site, l40s)
    vm.becomes("Waiting", "NoCapacity")

    other.api.delete(f"gpu-devices/{theirs['id']}")
    vm.becomes("Running")
    vm.ask("stop")
    vm.becomes("Stopped")
    site.node(l40s, 2)
    vm.tenant.api.patch(vm.path, count=2)
    vm.becomes("Stopped")
    vm.ask("start")
    assert vm.becomes("Running")["ssh"]["port"] == 22

    (hold,) = site.api.list("gpu-devices", tenant=vm.tenant.name)
    assert (hold["count"], hold["node"], hold["phase"]) == (2, name_of(node), "Attached")
    vm.tenant.api.delete(vm.path)
    wait_for(lambda: not vm.tenant.api.get(vm.path), "the VM to go")
    assert vm.tenant.api.list("gpu-devices") == []
    for kind in ("VirtualMachine", "Pod", "Service", "Secret", "DataVolume", "PersistentVolumeClaim"):
        assert site.kube.list(kind, vm.tenant.namespace) == [], kind


def test_a_spot_vm_is_reclaimed_and_comes_back_and_a_guest_that_does_not_boot_is_not_running(site, l40s):
    site.node(l40s, 1)
    vm, other = Machine(site, l40s, spot=True), site.tenant()
    vm.becomes("Running")

    theirs = order(other, l40s)
    vm.becomes("Waiting", "NoCapacity")
    stuck = {"spec": {"template": {"metadata": {"annotations": {NEVER_BOOTS: "No IOMMU."}}}}}
    site.kube.patch(site.kube.get("VirtualMachine", "desk", vm.tenant.namespace), stuck)
    other.api.delete(f"gpu-devices/{theirs['id']}")
    vm.ask("restart")

    assert "KubeVirt says: No IOMMU." in vm.becomes("Starting", "SyncFailed")["message"]
