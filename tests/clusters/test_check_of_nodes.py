"""What `cluster check` says of the software on GPU nodes, with gpuplane's own rights on a real API server."""

import pytest

from controlplane.sandbox import manifests
from gpus.inventory import classes, cluster_changes
from tests.clusters.conftest import GPU, run
from tests.factories import TenantFactory
from tests.live import wait_for

TAINT = {"key": "nvidia.com/gpu", "value": "present", "effect": "NoSchedule"}
TOLERATION = {"key": "nvidia.com/gpu", "operator": "Exists"}
REFUSING = {"ACCEPT_NVIDIA_VISIBLE_DEVICES_ENVVAR_WHEN_UNPRIVILEGED": "false"}
HANDLER = "virt-handler (in the KubeVirt object's spec.workloads.nodePlacement.tolerations)"


def said_of(subject):
    lines = run("check", "east").splitlines()
    return "\n".join(line for line in lines if line[8:].startswith(f"{subject}: "))


def pod_of(kube, daemon_set):
    """Once the real controller has made it and the scheduler has bound it."""
    meta = daemon_set["metadata"]
    bound = {"labels": f"app={meta['name']}", "fields": "spec.nodeName!="}
    return wait_for(lambda: kube.list("Pod", meta["namespace"], **bound)[0])


@pytest.fixture
def tolerate_in_kubevirt(kube):
    def change(workloads):
        kube.patch(manifests.kubevirt(), {"spec": {"workloads": workloads}})

    yield lambda: change({"nodePlacement": {"tolerations": [TOLERATION]}})
    change(None)


def test_it_names_every_toleration_that_a_taint_needs_before_and_after_the_taint(
    cluster, kube, namespace, tolerate_in_kubevirt
):
    for_vms = classes.create(
        name="vms", vendor="n", model="m", mode="passthrough", resource_name=GPU, actor="test"
    )
    node = kube.create(manifests.node("n1", {GPU: 1}))
    storage = kube.create(manifests.daemon_set("storage", namespace))
    network = kube.create(manifests.daemon_set("network", namespace, tolerations=[{"operator": "Exists"}]))
    handler = kube.create(
        manifests.daemon_set("virt-handler", namespace, labels={"kubevirt.io": "virt-handler"})
    )
    for each in (storage, network, handler):
        pod_of(kube, each)
    needed = f"the DaemonSet {namespace}/storage, the class vms, {HANDLER}."

    advice = said_of("taints")
    assert (
        f"such as nvidia.com/gpu=present:NoSchedule. Before you add it, give its toleration to: {needed}"
        in advice
    )
    assert "CDI needs it too" in advice

    kube.patch(node, {"spec": {"taints": [TAINT]}})
    assert f"of n1 is not tolerated by: {needed}" in said_of("tolerations")

    for each in (storage, handler):
        pod = pod_of(kube, each)
        kube.delete(each)
        kube.delete(pod, gracePeriodSeconds=0)
    classes.update(for_vms, {"tolerations": [TOLERATION]}, actor="test")
    assert f"is not tolerated by: {HANDLER}." in said_of("tolerations")

    tolerate_in_kubevirt()
    assert said_of("tolerations").startswith("ok") and said_of("taints").startswith("ok")


def test_a_cordon_is_not_taken_for_a_taint_that_keeps_pods_off(cluster, gpu, kube):
    cordon = {"key": "node.kubernetes.io/unschedulable", "effect": "NoSchedule"}
    kube.create(manifests.node("n1", {GPU: 1}, taints=[cordon]))
    kube.create(manifests.node("n2", {GPU: 1}, taints=[{"key": "own", "effect": "NoSchedule"}]))

    report = run("check", "east")

    assert "need on n1. Only a taint keeps them off, such as own:NoSchedule." in report
    assert "node.kubernetes.io" not in report and "virt-handler" not in report


def test_it_notices_hami_and_kais_gpu_sharing(cluster, kube, namespace):
    kube.create(manifests.pod("own-note", namespace, annotations={"gpu-memory": "large"}))
    kube.create(manifests.pod("whole-card", namespace, {GPU: 1}, schedulerName="kai-scheduler"))
    report = run("check", "east")
    assert "ok      HAMi" in report and "ok      KAI" in report

    node = manifests.node("shared", {"nvidia.com/gpu": 10})
    node["metadata"]["annotations"] = {"hami.io/node-nvidia-register": "[]"}
    kube.create(node)
    kube.create(manifests.pod("slice", namespace, {"nvidia.com/gpu": 1, "nvidia.com/gpumem": 3000}))
    kube.create(
        manifests.pod("half", namespace, annotations={"gpu-fraction": "0.5"}, schedulerName="kai-scheduler")
    )
    kube.create(manifests.pod("reservation", namespace, labels={"runai-gpu-group": "a"}, nodeName="shared"))

    report = run("check", "east")
    assert "warning HAMi: HAMi shares the GPUs of shared." in report
    assert f"{namespace}/slice asked for HAMi's GPU memory" in report
    assert f"warning KAI: KAI's GPU sharing is used by {namespace}/half, {namespace}/reservation." in report


@pytest.fixture
def install(kube):
    def install(name, where, **env):
        variables = [{"name": key, "value": value} for key, value in env.items()]
        container = manifests.container(name) | {"env": variables, "securityContext": {"privileged": True}}
        pod_of(kube, kube.create(manifests.daemon_set(name, where, containers=[container])))

    return install


def test_it_reads_nvidias_settings_from_the_hosters_pods_and_not_from_a_tenants(
    cluster, tenant, kube, namespace, install
):
    kube.create(manifests.node("n1", {"nvidia.com/gpu": 1}))
    install("nvidia-device-plugin", "default", DEVICE_LIST_STRATEGY="envvar")
    install("nvidia-device-plugin", namespace, DEVICE_LIST_STRATEGY="cdi-cri")
    install("nvidia-container-toolkit-ctr", "default", **REFUSING)

    assert said_of("container runtime").startswith(
        "error   container runtime: Pods on n1 are billed for GPUs and get none"
    )


def test_the_default_tenants_pods_vouch_for_no_node_until_their_namespace_is_exempt(
    cluster, kube, namespace, install
):
    def exempt(name):
        cluster_changes.update(cluster, {"exempt_namespaces": [name]}, actor="test")

    cluster_changes.update(cluster, {"default_tenant": TenantFactory()}, actor="test")
    kube.create(manifests.node("n1", {"nvidia.com/gpu": 1}))
    install("nvidia-container-toolkit-ctr", "default")
    install("nvidia-container-toolkit-ctr", namespace, **REFUSING)
    install("nvidia-device-plugin-ctr", namespace, DEVICE_LIST_STRATEGY="cdi-cri")

    exempt("default")
    warning, note = said_of("container runtime").splitlines()
    assert warning.startswith("warning") and "Any pod can take every GPU of n1" in warning
    assert f"doesn't trust the pods named like NVIDIA's in {namespace}," in note

    exempt(namespace)
    [note] = said_of("container runtime").splitlines()
    assert note.startswith("note") and "named like NVIDIA's in default," in note

    cluster_changes.update(cluster, {"exempt_namespaces": [namespace, "default"]}, actor="test")
    assert "doesn't trust" not in said_of("container runtime")
