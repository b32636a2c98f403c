"""Terminating a tenant, with the real processes on the real API server and scheduler."""

from datetime import UTC, datetime, timedelta

from controlplane.sandbox import manifests
from tests.gpus.live import availability, guarded, held, reservation_becomes, reserve, units, using
from tests.live import phase_of, wait_for, wait_until_running
from tests.workers.vms.test_live import Machine

BUDGET = {
    "apiVersion": "policy/v1",
    "kind": "PodDisruptionBudget",
    "spec": {"minAvailable": 99, "selector": {}},
}


def test_it_frees_every_gpu_keeps_the_disks_and_touches_no_neighbour(site):
    site.api.patch("clusters/sandbox", ssh_service_type="LoadBalancer", storage_class="")
    for_pods = site.gpu_class(reserved_price_per_gpu_hour="1")
    for_vms = site.gpu_class("passthrough", cpu_per_gpu="1", memory_per_gpu="4Gi")
    site.node(for_vms, 3), site.node(for_pods, 8), site.node(for_pods, 8)
    desk, neighbour = Machine(site, for_vms), site.tenant()
    tenant, namespace = desk.tenant, desk.tenant.namespace
    guarded(site, neighbour, for_pods)
    tomorrow = (datetime.now(UTC) + timedelta(days=1)).isoformat()
    commitment = reservation_becomes(site, reserve(tenant, for_pods, 1, ends_at=tomorrow), phase="Active")
    hold = held(site, tenant, for_pods)
    held(site, tenant, for_vms, name="idle")
    workers = {"name": "serve", "image": "example.com/app", "replicas": 2, "gpu_class": for_pods["name"]}
    pool = f"worker-pools/{tenant.api.post('worker-pools', namespace=namespace, **workers)['id']}"
    site.kube.create(BUDGET | {"metadata": {"name": "never", "namespace": namespace}})
    theirs, *own = (
        site.kube.create(each)
        for each in (
            manifests.pod("theirs", neighbour.namespace, units(for_pods)),
            manifests.pod("on-hold", namespace, annotations=using(hold)),
            manifests.vm("own", namespace, units(for_vms)),
        )
    )
    plain = site.kube.create(manifests.pod("no-gpus", namespace))
    for each in (theirs, *own, plain):
        wait_until_running(site.kube, each)
    desk.becomes("Running")
    wait_for(lambda: len(tenant.api.list("workloads", phase="Running")) == 5, "the pool's workers")
    disks = [claim["metadata"]["uid"] for claim in site.kube.list("PersistentVolumeClaim", namespace)]

    site.api.post(f"tenants/{tenant.name}/terminate", grace_seconds=1, reason="Unpaid.")

    wait_for(lambda: tenant.api.get("me")["termination"]["phase"] == "Terminated", "the termination")
    assert tenant.api.list("gpu-devices") == []
    assert "is being terminated" in desk.becomes("Stopped", "Recalled")["message"]
    reservation_becomes(site, commitment, phase="Ended")
    wait_for(lambda: [availability(site.api, each)["free"] for each in (for_pods, for_vms)] == [15, 3])
    wait_for(lambda: [pod["metadata"]["name"] for pod in site.kube.list("Pod", namespace)] == ["no-gpus"])
    assert (
        disks and [c["metadata"]["uid"] for c in site.kube.list("PersistentVolumeClaim", namespace)] == disks
    )
    assert [phase_of(site.kube, each) for each in (theirs, plain)] == ["Running", "Running"]

    site.api.post(f"tenants/{tenant.name}/resume")
    desk.ask("start")
    desk.becomes("Running")
    tenant.api.delete(pool)
