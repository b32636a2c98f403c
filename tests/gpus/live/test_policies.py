"""What only the real API server can show of the webhooks and policies."""

import pytest

from clusters.objects import names
from controlplane.sandbox import kubelet, manifests
from controlplane.sandbox.kube import STRATEGIC_PATCH, KubeError
from tests.gpus.live import guarded, held, injector, name_of, units, waits
from tests.live import unique, wait_for, wait_until_running

RBAC = "rbac.authorization.k8s.io"


def test_a_pod_made_before_its_class_takes_no_held_gpu_and_starts_when_one_is_free(site):
    kube, owner, other = site.kube, site.tenant(), site.tenant()
    gpu = {"resource_name": f"example.com/{unique('late')}"}
    node = name_of(site.node(gpu, 1))
    gates = [{"name": "example.com/queue"}]
    queued = kube.create(manifests.pod("queued", other.namespace, units(gpu), schedulingGates=gates))
    hold = held(site, owner, site.gpu_class(**gpu))
    binding = {"metadata": {"name": "queued"}, "target": {"kind": "Node", "name": node}}

    def is_barred():
        path = f"/api/v1/namespaces/{other.namespace}/pods/queued/binding"
        with pytest.raises(KubeError) as refusal:
            kube.as_user("system:kube-scheduler").request("POST", path, binding)
        return "was made before" in str(refusal.value)

    wait_for(is_barred)
    kube.patch(queued, {"spec": {"schedulingGates": None}})
    waits(other, "queued", "NoCapacity")
    wait_for(lambda: "was made before" in str(kube.refresh(queued)["status"]["conditions"]))

    owner.api.delete(f"gpu-devices/{hold['id']}")
    assert wait_until_running(kube, queued)["spec"]["nodeName"] == node


def test_whoever_may_bind_in_every_namespace_is_taken_for_a_scheduler(site):
    kube, gpu, tenant = site.kube, site.gpu_class(), site.tenant()
    node = name_of(site.node(gpu, 1))
    guarded(site, tenant, gpu)
    kube.create(manifests.pod("job", tenant.namespace, units(gpu), schedulerName="other"))
    wait_for(lambda: not kube.get("Pod", "job", tenant.namespace)["spec"].get("schedulingGates"))
    for kind, user, namespace in (
        ("RoleBinding", "local", tenant.namespace),
        ("ClusterRoleBinding", "global", None),
    ):
        role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "system:kube-scheduler"}
        subjects = [{"kind": "User", "name": user}]
        kube.create(
            manifests.manifest(f"{RBAC}/v1", kind, unique(user), namespace, roleRef=role, subjects=subjects)
        )
    binding = {"metadata": {"name": "job"}, "target": {"kind": "Node", "name": node}}

    def bind(user):
        return kube.as_user(user).request(
            "POST", f"/api/v1/namespaces/{tenant.namespace}/pods/job/binding", binding
        )

    def is_refused():
        with pytest.raises(KubeError) as refusal:
            bind("local")
        return "Only the cluster's scheduler" in str(refusal.value)

    wait_for(is_refused)
    wait_for(lambda: bind("global"))
    assert kube.get("Pod", "job", tenant.namespace)["spec"]["nodeName"] == node


def test_a_resize_past_a_cap_and_a_vm_whose_instancetype_passes_the_quota_are_refused(site):
    kube, tenant = site.kube, site.tenant()
    gpu, for_vms = site.gpu_class(max_cpu_per_gpu="2"), site.gpu_class("passthrough")
    site.node(gpu, 1)
    site.api.post("quotas", tenant=tenant.name, limit=1)
    guarded(site, tenant, for_vms)
    # The stand-in kubelet can't resize, so the API server allows it only while no container runs.
    job = kube.create(manifests.pod("job", tenant.namespace, units(gpu), annotations={kubelet.STALL: "true"}))
    wait_for(lambda: kube.refresh(job)["spec"].get("nodeName"))
    flavour = name_of(kube.create(manifests.instancetype(unique("flavour"), units(for_vms))))

    larger = {"spec": {"containers": [{"name": "main", "resources": {"requests": {"cpu": "3"}}}]}}
    with pytest.raises(KubeError, match="at most 2 CPU"):
        kube.patch(job, larger, "resize", STRATEGIC_PATCH)
    with pytest.raises(KubeError, match="quota"):
        kube.create(manifests.vm("guest", tenant.namespace, instancetype=flavour))


def test_a_pods_manifest_can_be_applied_again_but_not_with_other_rules(site):
    kube, tenant = site.kube, site.tenant()
    gpu = site.gpu_class(tolerations=[{"key": "gpu", "operator": "Exists"}])
    site.node(gpu, 1)
    guarded(site, tenant, gpu)

    def avoiding(key):
        terms = [{"matchExpressions": [{"key": key, "operator": "DoesNotExist"}]}]
        return {"affinity": {"nodeAffinity": {names.REQUIRED: {"nodeSelectorTerms": terms}}}}

    spread = {"topologyKey": "kubernetes.io/hostname", "whenUnsatisfiable": "DoNotSchedule", "maxSkew": 1}
    own = avoiding("slow") | {
        "tolerations": [{"key": "own", "operator": "Exists"}],
        "topologySpreadConstraints": [spread | {"minDomains": 2}],
    }
    job = wait_until_running(kube, kube.create(manifests.pod("job", tenant.namespace, units(gpu), **own)))

    # The patch that `kubectl apply` sends.
    assert kube.patch(job, {"spec": own}, "", STRATEGIC_PATCH)["spec"] == job["spec"]
    for change in (
        avoiding("other"),
        {"tolerations": []},
        {"topologySpreadConstraints": [spread | {"minDomains": 3}]},
    ):
        with pytest.raises(KubeError, match="is invalid"):
            kube.patch(job, {"spec": own | change}, "", STRATEGIC_PATCH)


def test_a_gpu_that_a_webhook_with_a_later_name_adds_is_gated_and_takes_no_hold(site):
    kube, gpu, owner, other = site.kube, site.gpu_class(), site.tenant(), site.tenant()
    site.node(gpu, 1)
    hold = held(site, owner, gpu)
    guarded(site, other, gpu)

    with injector.injecting(site.product.cluster, "zz-injector", gpu["resource_name"]):
        pod = kube.create(manifests.pod("injected", other.namespace, labels=injector.LABELS))

    assert pod["spec"]["schedulingGates"] == [{"name": names.GATE}]
    waits(other, "injected", "NoCapacity")
    owner.api.delete(f"gpu-devices/{hold['id']}")
    wait_until_running(kube, pod)
    assert [device["count"] for device in other.api.list("gpu-devices")] == [1]


def test_a_gpu_that_a_webhook_with_a_later_name_adds_to_a_vmi_meets_the_quota(site):
    gpu, tenant = site.gpu_class("passthrough"), site.tenant()
    site.api.post("quotas", tenant=tenant.name, limit=0)
    guarded(site, tenant, gpu)

    with (
        injector.injecting(site.product.cluster, "zz-injector", gpu["resource_name"]),
        pytest.raises(KubeError, match="quota"),
    ):
        site.kube.create(manifests.vmi("injected", tenant.namespace, labels=injector.LABELS))


def test_a_gpu_that_is_added_even_after_gpuplanes_webhook_is_refused_and_the_check_says_by_whom(site):
    gpu, tenant = site.gpu_class(), site.tenant()
    guarded(site, tenant, gpu)
    pod = manifests.pod("injected", tenant.namespace, labels=injector.LABELS)

    def is_refused():
        try:
            site.kube.create(pod, dryRun="All")
        except KubeError as error:
            return "gpuplane's webhook didn't put this one there" in str(error)

    with injector.injecting(site.product.cluster, "zzzzz-injector", gpu["resource_name"]):
        wait_for(is_refused)
        report = site.product.manage("cluster", "check", "sandbox")

    assert "warning webhook order: The mutating webhooks of zzzzz-injector run after" in report
