"""The first promise, against everything a tenant could try."""

import pytest

from clusters.objects import names
from controlplane.sandbox import kubelet, manifests
from controlplane.sandbox.kube import KubeError
from tests.gpus.live import device_becomes, guarded, held, name_of, next_pass, units, using, waits
from tests.live import wait_for, wait_until_running


def test_a_held_gpu_stays_held_whatever_another_tenant_tries(site):
    kube, gpu = site.kube, site.gpu_class()
    node = name_of(site.node(gpu, 2))
    a, b = site.tenant(), site.tenant()
    hold = held(site, a, gpu, 2)
    guarded(site, b, gpu)

    def pod_of_b(name, **spec):
        return manifests.pod(name, b.namespace, units(gpu), **spec)

    def refused(words, action, *args):
        with pytest.raises(KubeError, match=words):
            action(*args)

    plain = kube.create(pod_of_b("plain"))
    assert "1 " + gpu["name"] in waits(b, "plain", "NoCapacity")["message"]

    # Even the cluster's administrator, who is the one acting here, gets nowhere.
    refused("can't set nodeName", kube.create, pod_of_b("direct", nodeName=node))
    refused("Only gpuplane may remove", kube.patch, plain, {"spec": {"schedulingGates": None}})
    binding = {"metadata": {"name": "plain"}, "target": {"kind": "Node", "name": node}}
    for path in ("pods/plain/binding", "bindings"):
        path = f"/api/v1/namespaces/{b.namespace}/{path}"
        refused("Only the cluster's scheduler", kube.request, "POST", path, binding)
    kube.create(manifests.pod("init", b.namespace, initContainers=[manifests.container("init", units(gpu))]))
    waits(b, "init", "NoCapacity")

    first = wait_until_running(
        kube, kube.create(manifests.pod("first", a.namespace, annotations=using(hold)))
    )
    assert first["spec"]["nodeName"] == node
    assert first["spec"]["containers"][0]["resources"]["limits"] == {gpu["resource_name"]: "2"}
    stolen = {names.ATTACHMENT: first["metadata"]["annotations"][names.ATTACHMENT]}
    refused("doesn't exist", kube.create, manifests.pod("named", b.namespace, annotations=using(hold)))
    refused("Only gpuplane may change", kube.patch, plain, {"metadata": {"annotations": stolen}})
    forged = kube.create(pod_of_b("forged", annotations=stolen))
    assert forged["metadata"]["annotations"][names.ATTACHMENT] != stolen[names.ATTACHMENT]
    launcher = pod_of_b("launcher", annotations=stolen, labels={"kubevirt.io": "virt-launcher"})
    refused("Only KubeVirt's controller", kube.create, launcher)

    kubelet.finish(kube, first)
    device_becomes(site, hold, phase="Bound", attached_to=None)
    next_pass(site)
    assert [pod["spec"].get("nodeName") for pod in kube.list("Pod", b.namespace)] == [None] * 3

    a.api.delete(f"gpu-devices/{hold['id']}")
    assert wait_until_running(kube, plain)["spec"]["nodeName"] == node


def test_a_bare_pod_restarts_on_its_hold_before_any_pass_has_seen_the_last_one_end(site):
    gpu, tenant = site.gpu_class(), site.tenant()
    site.node(gpu, 1)
    hold = held(site, tenant, gpu)
    first = site.kube.create(manifests.pod("first", tenant.namespace, annotations=using(hold)))
    wait_until_running(site.kube, first)
    second = manifests.pod("second", tenant.namespace, annotations=using(hold))
    with pytest.raises(KubeError, match=f"in use by Pod {tenant.namespace}/first"):
        site.kube.create(second)

    site.processes["placement"].stop()
    site.kube.delete(first, gracePeriodSeconds=0)
    site.kube.create(second)
    site.processes["placement"].start()

    wait_until_running(site.kube, second)


def test_without_the_webhook_a_policy_still_refuses_a_gpu_pod_that_has_no_gate(site):
    gpu, tenant = site.gpu_class(), site.tenant()
    guarded(site, tenant, gpu)
    site.processes["placement"].stop()
    api = "/apis/admissionregistration.k8s.io/v1"
    site.kube.request("DELETE", f"{api}/mutatingwebhookconfigurations/{names.LAST_WEBHOOKS}")

    def is_refused():
        try:
            site.kube.create(manifests.pod("ungated", tenant.namespace, units(gpu)), dryRun="All")
        except KubeError as error:
            return "must wait at gpuplane's scheduling gate" in str(error)

    wait_for(is_refused)
    site.kube.create(manifests.pod("no-gpus", tenant.namespace), dryRun="All")
    site.processes["placement"].start()
    guarded(site, tenant, gpu)


def test_deleted_and_edited_webhooks_and_policies_are_repaired(site):
    gpu, tenant = site.gpu_class(), site.tenant()
    guarded(site, tenant, gpu)
    api = "/apis/admissionregistration.k8s.io/v1"
    hooks = site.kube.request("GET", f"{api}/mutatingwebhookconfigurations/{names.LAST_WEBHOOKS}")
    hooks["webhooks"][0]["objectSelector"] = {"matchLabels": {"matches": "nothing"}}
    site.kube.request("PUT", f"{api}/mutatingwebhookconfigurations/{names.LAST_WEBHOOKS}", hooks)
    site.kube.request("DELETE", f"{api}/validatingadmissionpolicies/gpuplane-gate")

    def repaired():
        policies = site.kube.request("GET", f"{api}/validatingadmissionpolicies")["items"]
        hook = site.kube.request("GET", f"{api}/mutatingwebhookconfigurations/{names.LAST_WEBHOOKS}")[
            "webhooks"
        ][0]
        return "gpuplane-gate" in map(name_of, policies) and hook["objectSelector"] == {}

    wait_for(repaired)
    guarded(site, tenant, gpu)
