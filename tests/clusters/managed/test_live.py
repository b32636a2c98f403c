"""Managed namespaces with the real processes and gpuplane's own account, on the real API server."""

import pytest

from clusters.objects import names
from controlplane.sandbox import manifests
from controlplane.sandbox.kube import Kube, KubeError
from tests.gpus.live import guarded, units
from tests.live import wait_for, wait_until_running

KEPT = ("NetworkPolicy", "ResourceQuota", "RoleBinding")


def managed(site):
    tenant = site.tenant()
    path = f"namespaces/{tenant.api.list('namespaces')[0]['id']}"
    site.api.patch(path, managed=True)
    wait_for(lambda: tenant.api.get(path)["phase"] == "Ready", "the namespace to be set up")
    return tenant, path


def fetch(tenant, path, file):
    fetched = tenant.api.post(f"{path}/kubeconfig", seconds=600)
    file.write_text(fetched["kubeconfig"])
    return fetched["id"], Kube(file)


def status_of(request):
    try:
        request()
    except KubeError as error:
        return error.status
    return 200


def test_a_kubeconfig_runs_a_gpu_pod_in_its_namespace_and_nothing_that_reaches_beyond(site, tmp_path):
    gpu_class, other = site.gpu_class(), site.tenant()
    site.node(gpu_class, 1)
    tenant, path = managed(site)
    guarded(site, tenant, gpu_class)
    _, own = fetch(tenant, path, tmp_path / "kubeconfig")

    wait_until_running(own, own.create(manifests.pod("train", tenant.namespace, units(gpu_class))))

    assert [each["phase"] for each in tenant.api.list("gpu-devices")] == ["Attached"]
    privileged = manifests.pod("root", tenant.namespace)
    privileged["spec"]["containers"][0]["securityContext"] = {"privileged": True}
    everywhere = {"labelSelector": {}, "namespaceSelector": {}, "topologyKey": "kubernetes.io/hostname"}
    for pod, said in (
        (privileged, "violates PodSecurity"),
        (
            manifests.pod("first", tenant.namespace, priorityClassName="system-node-critical"),
            "gpuplane-priority",
        ),
        (
            manifests.pod(
                "alone", tenant.namespace, affinity={"podAntiAffinity": {names.REQUIRED: [everywhere]}}
            ),
            "gpuplane-affinity",
        ),
    ):
        with pytest.raises(KubeError, match=said):
            own.create(pod)
    unlabelled = {"metadata": {"labels": None}}
    assert {
        status_of(lambda: own.list("Pod", other.namespace)),
        status_of(lambda: own.list("Secret", names.ACCESS_NAMESPACE)),
        status_of(lambda: own.list("Node")),
        status_of(lambda: own.patch(manifests.namespace(tenant.namespace), unlabelled)),
        status_of(lambda: own.delete_all("ResourceQuota", tenant.namespace)),
    } == {403}
    isolation = own.get("NetworkPolicy", "gpuplane-isolation", tenant.namespace)
    (allowed,) = isolation["spec"]["ingress"][0]["from"][0]["namespaceSelector"]["matchExpressions"]
    assert tenant.namespace in allowed["values"] and other.namespace not in allowed["values"]


def test_drift_is_repaired_a_revoked_kubeconfig_ends_alone_and_unassigning_ends_the_rest(site, tmp_path):
    tenant, path = managed(site)
    (revoked_id, revoked), (_, kept) = (fetch(tenant, path, tmp_path / name) for name in "ab")

    def state():
        labels = site.kube.get("Namespace", tenant.namespace)["metadata"]["labels"]
        found = (each for kind in KEPT for each in site.kube.list(kind, tenant.namespace))
        return labels, [(each["metadata"]["name"], each.get("spec"), each.get("subjects")) for each in found]

    before = state()
    kept.delete(kept.get("NetworkPolicy", "gpuplane-ssh", tenant.namespace))
    narrowed = {"spec": {"podSelector": {"matchLabels": {"app": "none"}}}}
    kept.patch(kept.get("NetworkPolicy", "gpuplane-isolation", tenant.namespace), narrowed)
    site.kube.patch(manifests.namespace(tenant.namespace), {"metadata": {"labels": None}})
    tenant.api.delete(f"kubeconfigs/{revoked_id}")

    wait_for(lambda: state() == before, "the namespace to be repaired")
    wait_for(
        lambda: status_of(lambda: revoked.list("Pod", tenant.namespace)) == 401, "the revoked one to end"
    )
    assert kept.list("Pod", tenant.namespace) == []

    site.api.delete(path)

    wait_for(lambda: state() == (before[0], []), "all but the Pod Security level to go")
    wait_for(lambda: status_of(lambda: kept.list("Pod", tenant.namespace)) in (401, 403), "the other to end")
