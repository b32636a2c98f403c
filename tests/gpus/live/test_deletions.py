"""How a tenant may delete a GPU pod, on the real API server."""

import pytest

from controlplane.sandbox import kubelet, manifests
from controlplane.sandbox.kube import KubeError
from tests.gpus.live import as_editor, guarded, units
from tests.live import phase_of, wait_for, wait_until_running

SLOW = {"terminationGracePeriodSeconds": 600}


@pytest.fixture
def own(site):
    """A tenant's own access to the cluster, and a way to run a pod in its namespace."""
    gpu, tenant = site.gpu_class(), site.tenant()
    site.node(gpu, 8)
    guarded(site, tenant, gpu)

    def run(name, gpus=1, probe=None, **spec):
        pod = manifests.pod(name, tenant.namespace, units(gpu, gpus), **spec)
        if probe:
            pod["spec"]["containers"][0]["livenessProbe"] = {"exec": {"command": ["true"]}} | probe
        return wait_until_running(site.kube, site.kube.create(pod))

    return as_editor(site, tenant), run


def evict(kube, pod, **options):
    named = {field: pod["metadata"][field] for field in ("name", "namespace")}
    body = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": named, "deleteOptions": options}
    kube.request("POST", kube.path("Pod", **named) + "/eviction", body)


def test_no_way_of_deleting_leaves_a_tenants_containers_a_long_grace_on_gpus_that_look_free(site, own):
    kube, run = own
    slow, probed, usual = run("slow", **SLOW), run("probed", probe=SLOW), run("usual")

    for pod in (slow, probed):
        with pytest.raises(KubeError, match="can't be deleted by force"):
            kube.delete(pod, gracePeriodSeconds=0)
    with pytest.raises(KubeError, match="can't be deleted by force"):
        kube.delete_all("Pod", slow["metadata"]["namespace"], gracePeriodSeconds=0, dryRun=["All"])
    for pod, grace in ((usual, 31), (slow, 601)):
        with pytest.raises(KubeError, match="longer than both its own and 30 s"):
            kube.delete(pod, gracePeriodSeconds=grace)
    for grace in (0, 31):
        with pytest.raises(KubeError, match="1 to 30 s, or none"):
            evict(kube, slow, gracePeriodSeconds=grace)
    kubelet.linger(site.kube, slow)
    kube.delete(slow)
    kube.delete(slow, gracePeriodSeconds=1)
    with pytest.raises(KubeError, match="can't be deleted by force"):
        kube.delete(slow, gracePeriodSeconds=0)

    assert [phase_of(kube, pod) for pod in (slow, probed, usual)] == ["Running"] * 3


def test_every_other_deletion_goes_through(site, own):
    kube, run = own
    ended, stranded = run("ended", **SLOW), run("stranded", **SLOW)
    kubelet.finish(site.kube, ended)
    wait_for(lambda: phase_of(kube, ended) == "Succeeded")
    lost = {"type": "DisruptionTarget", "status": "True", "reason": "DeletionByTaintManager"}
    lost["lastTransitionTime"] = manifests.timestamp()
    site.kube.patch(stranded, {"status": {"conditions": [lost]}}, "status")

    for pod in (run("usual"), run("no-gpus", gpus=0, **SLOW), ended, stranded):
        kube.delete(pod, gracePeriodSeconds=0)
    site.kube.delete(run("by-the-hoster", **SLOW), gracePeriodSeconds=0)
    kube.delete(run("in-its-own-time", **SLOW))
    kube.delete(run("quickly", **SLOW), gracePeriodSeconds=1)
    evict(kube, run("evicted", **SLOW))

    wait_for(lambda: not kube.list("Pod", ended["metadata"]["namespace"]))
