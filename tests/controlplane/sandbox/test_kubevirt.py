"""What the stand-in does in a cluster. test_kubevirt_recording.py compares it with the real KubeVirt."""

from pathlib import Path

import pytest

from controlplane.sandbox import kubelet, manifests
from controlplane.sandbox.kubevirt.rendering import TEMPORARY
from tests.live import phase_of, unique, wait_for, wait_until_running

GPU = "example.com/gpu"


@pytest.fixture(autouse=True)
def node(kube):
    return kube.create(manifests.node("node", {GPU: 8}))


def condition(kube, known, kind):
    return {each["type"]: each for each in kube.refresh(known)["status"]["conditions"]}[kind]


def launcher(kube, vmi):
    (pod,) = kube.list("Pod", labels=f"kubevirt.io/created-by={vmi['metadata']['uid']}")
    return pod


def wait_for_successor(kube, vmi):
    wait_for(lambda: kube.refresh(vmi)["metadata"]["uid"] != vmi["metadata"]["uid"])
    return wait_until_running(kube, vmi)


def wait_until_stopped(kube, vm):
    wait_for(lambda: condition(kube, vm, "Ready").get("reason") == "VMINotExists")


@pytest.mark.parametrize("strategy", ["Always", "Once"])
def test_a_deleted_vmi_comes_back_with_a_new_uid(kube, namespace, strategy):
    vmi = wait_until_running(kube, kube.create(manifests.vm("vm", namespace, run_strategy=strategy)))
    kube.delete(vmi)
    wait_for_successor(kube, vmi)


def test_rerun_on_failure_restarts_after_a_failure_only(kube, namespace):
    vm = kube.create(manifests.vm("vm", namespace, run_strategy="RerunOnFailure"))
    first = wait_until_running(kube, vm)
    kubelet.finish(kube, launcher(kube, first), exit_code=1)
    second = wait_for_successor(kube, first)
    kubelet.finish(kube, launcher(kube, second))
    wait_until_stopped(kube, vm)
    assert "stateChangeRequests" not in kube.refresh(vm)["status"]


def test_a_manual_vm_starts_and_stops_on_request(kube, namespace):
    vm = kube.create(manifests.vm("vm", namespace, run_strategy="Manual"))
    wait_until_stopped(kube, vm)
    kube.patch(vm, {"status": {"stateChangeRequests": [{"action": "Start"}]}}, "status")
    wait_for(lambda: kube.refresh(vm)["status"]["printableStatus"] == "Running")
    kube.patch(vm, {"status": {"stateChangeRequests": [{"action": "Stop"}]}}, "status")
    wait_until_stopped(kube, vm)


def test_a_vmi_without_a_vm_ends_with_its_pod(kube, namespace):
    vmi = wait_until_running(kube, kube.create(manifests.vmi("alone", namespace)))
    kubelet.finish(kube, launcher(kube, vmi))
    wait_for(lambda: phase_of(kube, vmi) == "Succeeded")


def test_deleting_a_vm_removes_its_vmi_and_pod(kube, namespace):
    vm = kube.create(manifests.vm("vm", namespace))
    vmi = wait_until_running(kube, vm)
    kube.delete(vm)
    wait_for(lambda: not kube.refresh(vm))
    assert not kube.refresh(vmi)
    assert not kube.list("Pod", namespace)


def test_every_way_of_naming_a_gpu_reaches_the_launcher(kube, namespace):
    offer = kube.create(manifests.instancetype(unique("two-gpus"), {GPU: 2}))["metadata"]["name"]
    host_device = {"hostDevices": [{"name": "card", "deviceName": GPU}]}
    by_resources = manifests.vm("resources", namespace)
    by_resources["spec"]["template"]["spec"]["domain"]["resources"]["limits"] = {GPU: "3"}
    vms = {
        "1": manifests.vm("host-device", namespace, devices=host_device),
        "2": manifests.vm("instancetype", namespace, instancetype=offer),
        "3": by_resources,
    }
    for count, vm in vms.items():
        pod = launcher(kube, wait_until_running(kube, kube.create(vm)))
        assert pod["spec"]["containers"][0]["resources"]["requests"][GPU] == count


def test_a_gpu_that_is_not_permitted_gets_no_pod_until_it_is(kube, namespace):
    kube.apply(manifests.kubevirt(permitted=[]))
    vmi = kube.create(manifests.vmi("vmi", namespace, {GPU: 1}))
    wait_for(lambda: "not permitted" in condition(kube, vmi, "Synchronized")["message"])
    assert (phase_of(kube, vmi), kube.list("Pod", namespace)) == ("Pending", [])
    kube.apply(manifests.kubevirt(permitted=[GPU]))
    wait_until_running(kube, vmi)


def test_a_refused_vmi_shows_on_its_vm_and_is_tried_again(kube, namespace):
    hard = {"count/virtualmachineinstances.kubevirt.io": "0"}
    quota = kube.create(manifests.manifest("v1", "ResourceQuota", "none", namespace, spec={"hard": hard}))
    wait_for(lambda: kube.refresh(quota)["status"]["used"])
    vm = kube.create(manifests.vm("vm", namespace))
    wait_for(lambda: "exceeded quota" in condition(kube, vm, "Failure")["message"])
    kube.delete(quota)
    wait_until_running(kube, vm)


def test_a_late_binding_disk_first_gets_a_temporary_pod_with_the_gpus(kube, namespace):
    storage = kube.create(manifests.late_binding_storage_class(unique("local")))["metadata"]["name"]
    vm = manifests.vm("vm", namespace, {GPU: 1}, volumes=[{"name": "disk", "dataVolume": {"name": "disk"}}])
    template = {"metadata": {"name": "disk"}, "spec": {"storage": {"storageClassName": storage}}}
    vm["spec"]["dataVolumeTemplates"] = [template]
    kube.create(manifests.local_volume(storage, "node", storage))
    before = kube.listing("Pod", namespace)["metadata"]["resourceVersion"]
    kube.create(vm)

    temporary = next(kube.watch("Pod", before, namespace))["object"]
    assert TEMPORARY in temporary["metadata"]["annotations"]
    assert temporary["spec"]["containers"][0]["resources"]["limits"][GPU] == "1"
    vmi = wait_until_running(kube, vm)
    assert TEMPORARY not in launcher(kube, vmi)["metadata"]["annotations"]


def test_a_vm_runs_on_the_node_that_the_manual_adds_unless_it_is_stalled(control_plane, kube, namespace):
    page = (Path(__file__).parents[3] / "docs" / "sandbox.md").read_text()
    control_plane.kubectl("create", "-f", "-", stdin=page.split("<<EOF\n")[1].split("EOF\n")[0])
    vm = manifests.vm("vm", namespace, {"nvidia.com/AD102GL_L40S": 4}, annotations={kubelet.STALL: "true"})
    kube.create(vm)

    (pod,) = wait_for(lambda: kube.list("Pod", namespace, fields="spec.nodeName=l40s-3"))
    wait_until_running(kube, kube.create(manifests.pod("later", namespace)))
    assert phase_of(kube, pod) == "Pending"
    kube.patch(pod, {"metadata": {"annotations": {kubelet.STALL: None}}})
    assert wait_until_running(kube, vm)["status"]["nodeName"] == "l40s-3"
