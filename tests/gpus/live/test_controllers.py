"""Kubernetes' own controllers, with gpuplane between them and the scheduler."""

import pytest

from clusters.objects import names
from controlplane.processes.process import stop_all
from controlplane.sandbox import manifests
from controlplane.sandbox.kube import KubeError
from tests.gpus.live import device_becomes, guarded, held, name_of, units, using, waits
from tests.live import wait_for, wait_until_running


@pytest.fixture
def gpu(site):
    return site.gpu_class()


@pytest.fixture
def tenant(site, gpu):
    tenant = site.tenant()
    guarded(site, tenant, gpu)
    return tenant


def running(site, tenant, count, image=manifests.IMAGE):
    def pods():
        found = site.kube.list("Pod", tenant.namespace)
        assert [(p["status"]["phase"], p["spec"]["containers"][0]["image"]) for p in found] == [
            ("Running", image)
        ] * count
        return found

    return wait_for(pods, f"{count} running pods")


def roll(site, deployment):
    image = "registry.example/workload:2"
    site.kube.patch(
        deployment, [{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": image}]
    )
    return image


def test_a_deployment_rolls_within_a_full_quota(site, gpu, tenant):
    site.node(gpu, 8)
    site.api.post("quotas", tenant=tenant.name, limit=2)
    strategy = {"rollingUpdate": {"maxSurge": 1, "maxUnavailable": 1}}
    app = site.kube.create(
        manifests.deployment("app", tenant.namespace, units(gpu), replicas=2, strategy=strategy)
    )
    running(site, tenant, 2)

    running(site, tenant, 2, roll(site, app))

    wait_for(lambda: [device["phase"] for device in tenant.api.list("gpu-devices")] == ["Attached"] * 2)


def test_a_deployment_on_a_held_device_is_told_about_max_surge_and_then_rolls(site, gpu, tenant):
    site.node(gpu, 2)
    app = manifests.deployment("app", tenant.namespace, annotations=using(held(site, tenant, gpu)))
    site.kube.create(app)
    running(site, tenant, 1)

    image = roll(site, app)
    wait_for(lambda: any("maxSurge: 0" in workload["message"] for workload in tenant.api.list("workloads")))
    site.kube.patch(app, {"spec": {"strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}}})

    running(site, tenant, 1, image)


def test_two_job_pods_with_anti_affinity_both_run(site, gpu, tenant):
    nodes = {name_of(site.node(gpu, 2)) for _ in range(2)}
    apart = {"labelSelector": {"matchLabels": {"app": "job"}}, "topologyKey": "kubernetes.io/hostname"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [apart]}}

    site.kube.create(manifests.job("job", tenant.namespace, units(gpu), pods=2, affinity=affinity))

    assert {pod["spec"]["nodeName"] for pod in running(site, tenant, 2)} == nodes


def test_a_daemon_sets_gpu_pods_run_each_on_its_own_node(site, gpu, tenant):
    nodes = {name_of(site.node(gpu, 2)) for _ in range(2)}

    site.kube.create(manifests.daemon_set("agent", tenant.namespace, units(gpu)))

    assert {pod["spec"]["nodeName"] for pod in running(site, tenant, 2)} == nodes


def test_a_replica_that_a_resource_quota_keeps_rejecting_piles_up_no_claims(site, gpu, tenant):
    site.node(gpu, 8)
    quota = manifests.manifest("v1", "ResourceQuota", "none", tenant.namespace, spec={"hard": {"pods": "0"}})
    site.kube.create(quota)
    wait_for(lambda: site.kube.refresh(quota)["status"]["hard"])
    # Admission records a pool's pods, where it leaves other controllers' to the pass.
    site.kube.create(
        manifests.deployment("app", tenant.namespace, units(gpu), labels={names.WORKER_POOL: "app"})
    )
    seen = set()

    def tried_often():
        claims = tenant.api.list("gpu-devices")
        if len(claims) > 1:
            pytest.fail(f"Claims piled up: {claims}")
        seen.update(claim["id"] for claim in claims)
        return len(seen) >= 3

    wait_for(tried_often)
    site.kube.delete(manifests.deployment("app", tenant.namespace))
    wait_for(lambda: not tenant.api.list("gpu-devices"))


def test_why_a_pod_waits_is_a_kubernetes_event_once_for_each_change(site, gpu, tenant):
    def reasons():
        events = site.kube.list("Event", tenant.namespace, fields="source=gpuplane,involvedObject.name=job")
        return [event["reason"] for event in events]

    site.kube.create(manifests.pod("job", tenant.namespace, units(gpu, 2)))
    wait_for(reasons)
    site.node(gpu, 1)
    message = waits(tenant, "job", "NeverFits")["message"]
    wait_for(lambda: "NeverFits" in reasons())

    assert reasons() == ["NoEligibleNodes", "NeverFits"]
    assert message in site.product.cluster.kubectl("describe", "pod", "job", "--namespace", tenant.namespace)


def test_a_drain_evicts_a_workload_and_moves_the_holds(site, gpu, tenant):
    old = name_of(site.node(gpu, 2))
    idle, busy = held(site, tenant, gpu, name="idle"), held(site, tenant, gpu, name="busy")
    site.kube.create(manifests.deployment("app", tenant.namespace, annotations=using(busy)))
    device_becomes(site, busy, phase="Attached")
    new = name_of(site.node(gpu, 2))

    effect = site.api.post(f"nodes/{site.api.list('nodes', name=old)[0]['id']}/drain")

    assert [[device["name"] for device in effect[part]] for part in ("idle", "in_use")] == [
        ["idle"],
        ["busy"],
    ]
    device_becomes(site, idle, phase="Bound", node=new)
    device_becomes(site, busy, phase="Attached", node=new)


def test_with_only_the_watcher_stopped_gpu_pods_still_start(site, gpu, tenant):
    site.node(gpu, 1)
    site.processes["watch"].kill()

    wait_until_running(site.kube, site.kube.create(manifests.pod("job", tenant.namespace, units(gpu))))


def test_with_gpuplane_down_other_pods_start_and_gpu_work_goes_on_and_can_be_stopped(site, gpu, tenant):
    kube, passthrough = site.kube, site.gpu_class("passthrough")
    site.node(gpu, 2)
    site.node(passthrough, 1)
    guarded(site, tenant, passthrough)
    job = wait_until_running(kube, kube.create(manifests.pod("job", tenant.namespace, units(gpu))))
    vm = kube.create(manifests.vm("guest", tenant.namespace, units(passthrough)))
    vmi = wait_until_running(kube, vm)

    stop_all(site.product.roles)

    wait_until_running(kube, kube.create(manifests.pod("plain", tenant.namespace)))
    wait_until_running(kube, kube.create(manifests.pod("zero", tenant.namespace, units(gpu, 0))))
    wait_until_running(kube, kube.create(manifests.vm("no-gpu", tenant.namespace)))
    with pytest.raises(KubeError, match="failed calling webhook"):
        kube.create(manifests.pod("new", tenant.namespace, units(gpu)))
    kube.patch(vm, {"spec": {"runStrategy": "Halted"}})
    wait_for(lambda: not kube.refresh(vmi))
    for each in (vm, wait_until_running(kube, job)):
        kube.delete(each)
        wait_for(lambda each=each: not kube.refresh(each))
