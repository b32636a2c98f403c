"""The faults that the stand-ins can act out, and the controllers that make claims for pods."""

import pytest

from controlplane.sandbox import kubelet, manifests
from controlplane.sandbox.kubevirt import backoff, statuses
from tests import kubelet_cases
from tests.live import phase_of, unique, wait_for, wait_until_running

GPU = "example.com/gpu"


@pytest.fixture
def add_node(kube):
    def add(gpus, annotations=None):
        node = manifests.node(unique("node"), {GPU: gpus})
        node["metadata"]["annotations"] = annotations or {}
        return kube.create(node)["metadata"]["name"]

    return add


def status_once(kube, known, phase):
    wait_for(lambda: phase_of(kube, known) == phase, f"the phase {phase}")
    return kube.refresh(known)["status"]


def condition(status, kind):
    return next(each for each in status["conditions"] if each["type"] == kind)


def test_the_stand_in_kubelet_reports_pods_as_the_real_one_does(kube, namespace):
    node = manifests.node("node", {kubelet_cases.GPU: 8})
    node["metadata"]["annotations"] = {kubelet.COUNT_DEVICES: ""}
    kube.create(node)

    assert kubelet_cases.play(kube, namespace, "node") == kubelet_cases.SEEN


def test_a_broken_node_rejects_pods_with_devices_and_any_pod_can_ask_to_be_rejected(
    kube, namespace, add_node
):
    add_node(2, {kubelet.REJECT: "a lost GPU"})
    pods = {
        "a lost GPU": kube.create(manifests.pod("gpu", namespace, {GPU: 1})),
        "no healthy devices": kube.create(manifests.pod("asks", namespace, annotations={kubelet.REJECT: ""})),
    }

    wait_until_running(kube, kube.create(manifests.pod("plain", namespace)))
    for cause, pod in pods.items():
        status = status_once(kube, pod, "Failed")
        assert (status["reason"], "containerStatuses" in status) == ("UnexpectedAdmissionError", False)
        assert cause in status["message"]


def test_a_node_that_counts_its_devices_rejects_a_pod_too_many(kube, namespace, add_node):
    node = add_node(3, {kubelet.COUNT_DEVICES: ""})
    pods = [kube.create(manifests.pod(name, namespace, {GPU: 2}, nodeName=node)) for name in ("a", "b")]

    wait_for(lambda: sorted(phase_of(kube, pod) for pod in pods) == ["Failed", "Running"])
    assert any("Requested: 2, Available: 1" in kube.refresh(pod)["status"].get("message", "") for pod in pods)


def test_a_pull_fails_and_backs_off_until_it_is_mended_and_a_vm_says_so(kube, namespace, add_node):
    add_node(1)
    version = kube.listing("Pod", namespace)["metadata"]["resourceVersion"]
    pod, doomed = (
        kube.create(manifests.pod(name, namespace, annotations={kubelet.FAIL_PULL: ""}))
        for name in ("pod", "doomed")
    )
    vm = kube.create(manifests.vm("vm", namespace, annotations={kubelet.FAIL_PULL: ""}))
    wait_for(lambda: kube.refresh(vm)["status"]["printableStatus"] == "ImagePullBackOff")
    wait_for(lambda: "ImagePullBackOff" in str(kube.refresh(doomed)["status"]))

    kube.delete(doomed)
    kube.patch(pod, {"metadata": {"annotations": {kubelet.FAIL_PULL: None}}})

    wait_until_running(kube, pod)
    wait_for(lambda: not kube.refresh(doomed))
    states = []
    for event in kube.watch("Pod", version, namespace, fieldSelector="metadata.name=doomed"):
        states += [each["state"] for each in event["object"]["status"].get("containerStatuses", [])]
        if event["type"] == "DELETED":
            break
    reasons = dict.fromkeys(detail["reason"] for state in states for detail in state.values())
    assert list(reasons) == ["ErrImagePull", "ImagePullBackOff", "ContainerStatusUnknown"]
    assert not states[-1]["terminated"]["startedAt"]


def test_a_guest_that_never_boots_stays_scheduled_and_says_why(kube, namespace, add_node):
    add_node(1)
    vmi = kube.create(manifests.vmi("guest", namespace, annotations={statuses.NEVER_BOOTS: "No IOMMU."}))

    synchronized = condition(status_once(kube, vmi, "Scheduled"), "Synchronized")
    wait_until_running(kube, kube.create(manifests.vmi("later", namespace)))

    assert (synchronized["status"], synchronized["message"]) == ("False", "No IOMMU.")
    assert phase_of(kube, vmi) == "Scheduled"
    kube.patch(vmi, {"metadata": {"annotations": {statuses.NEVER_BOOTS: None}}})
    wait_until_running(kube, vmi)


def test_a_failed_start_backs_off_unless_the_vm_caps_that(kube, namespace, add_node):
    node = add_node(2, {kubelet.REJECT: ""})
    patient = kube.create(manifests.vm("patient", namespace, {GPU: 1}))
    hasty = manifests.vm("hasty", namespace, {GPU: 1})
    hasty["metadata"]["annotations"] = {backoff.LONGEST_BACKOFF: "0"}
    hasty = kube.create(hasty)

    def failures(vm):
        return kube.refresh(vm)["status"]["startFailure"]["consecutiveFailCount"]

    # Three failures in a row would otherwise take 50 seconds or more.
    wait_for(lambda: failures(hasty) >= 3 and failures(patient))
    assert failures(patient) < 3
    wait_for(lambda: kube.refresh(patient)["status"]["printableStatus"] == "CrashLoopBackOff")
    kube.patch(manifests.node(node), {"metadata": {"annotations": {kubelet.REJECT: None}}})
    wait_until_running(kube, hasty)
    wait_for(lambda: "startFailure" not in kube.refresh(hasty)["status"])


def test_a_namespaced_instancetype_gives_its_gpus(kube, namespace, add_node):
    add_node(2)
    kind = kube.create(manifests.instancetype("own", {GPU: 2}, namespace=namespace))["kind"]

    vm = kube.create(manifests.vm("vm", namespace, instancetype="own", instancetype_kind=kind))

    assert len(wait_until_running(kube, vm)["spec"]["domain"]["devices"]["gpus"]) == 2


def test_templates_of_volumes_and_of_resource_claims_get_their_claims(kube, namespace):
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.example.com"}}
    spec = {"spec": {"devices": {"requests": [request]}}}
    kube.create(
        manifests.manifest("resource.k8s.io/v1", "ResourceClaimTemplate", "gpu", namespace, spec=spec)
    )
    template = {"spec": manifests.claim("", "", "none")["spec"]}
    volumes = [{"name": "scratch", "ephemeral": {"volumeClaimTemplate": template}}]
    claims = [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]

    kube.create(manifests.pod("job", namespace, volumes=volumes, resourceClaims=claims))

    assert wait_for(lambda: kube.get("PersistentVolumeClaim", "job-scratch", namespace))
    assert wait_for(lambda: kube.list("ResourceClaim", namespace))
