"""A cluster that a release enrolled, with that release's rights and webhooks, under today's processes.

acme holds `training`, which the pod `trainer` uses, `reserve`, which is every L4 and idle, and `workstation`,
whose VM is stopped. It has the worker pool `feeder`.
"""

from dataclasses import dataclass

import pytest

from clusters import rights
from clusters.objects import names
from controlplane.sandbox import manifests
from controlplane.sandbox.api import Api
from controlplane.sandbox.cluster import ControlPlane
from controlplane.sandbox.installation import Installation
from controlplane.sandbox.kube import Kube, KubeError
from tests.compatibility import visiting
from tests.compatibility.comparing import lost
from tests.compatibility.replaying import replay
from tests.gpus.live import injector
from tests.live import wait_for, wait_until_running

# Not the right to read PodGroups, since this cluster serves none.
MISSING_RIGHTS = [right for right in rights.ADDED if right != rights.POD_GROUPS]


@dataclass
class Upgraded:
    product: Installation
    control_plane: ControlPlane
    kube: Kube
    api: Api
    # What became of two pods while the release's webhook configurations were still in place.
    owners_pod: dict | KubeError
    strangers_pod: dict | KubeError
    # After today's first passes, and before any test has started a workload.
    cluster: dict
    holds: list
    usage: list
    # The pod that was running, and the worker pool's Deployment.
    uids: set


@pytest.fixture(scope="module")
def upgraded(release, sandbox_folder):
    folder = sandbox_folder("upgraded")
    with ControlPlane(folder) as cluster:
        kube, product = cluster.kube, Installation(folder)
        replay(release, cluster, product)
        wait_until_running(kube, kube.get("Pod", "trainer", "acme"))
        uids = uids_in(kube)
        try:
            product.manage("migrate")
            # The API server takes a moment to load a webhook. Then, with nobody to answer, it refuses.
            wait_for(lambda: "failed calling" in str(admitted(kube, on_hold("early", "acme", "reserve"))))
            # Admission alone, because the first pass writes today's webhook configurations.
            for name in ("redis", "web"):
                product.processes[name].start()
            pods = [admitted(kube, on_hold("early", tenant, "reserve")) for tenant in ("acme", "globex")]
            for process in product.roles:
                process.launch()
            api = product.client(release.secrets["tokens"]["hoster"])
            state = after_two_passes(api)
            yield Upgraded(
                product, cluster, kube, api, *pods, state, api.list("gpu-devices"), api.list("usage"), uids
            )
        finally:
            product.stop()


def on_hold(name, namespace, hold):
    return manifests.pod(name, namespace, annotations={"gpuplane.io/devices": hold})


def admitted(kube, pod):
    try:
        return kube.create(pod, dryRun="All")
    except KubeError as refusal:
        return refusal


def after_two_passes(api):
    for _ in range(2):
        last = api.post("clusters/sandbox/reconcile")["last_pass"]["finished_at"]
        wait_for(lambda last=last: api.get("clusters/sandbox")["last_pass"]["finished_at"] != last, "a pass")
    return api.get("clusters/sandbox")


def uids_in(kube):
    kept = kube.get("Pod", "trainer", "acme"), kube.get("Deployment", "feeder", "acme")
    return {each["metadata"]["uid"] for each in kept if each and "deletionTimestamp" not in each["metadata"]}


def by_id(rows, *fields):
    return {row["id"]: {field: row[field] for field in fields} for row in rows}


def node_of(release, hold):
    return next(
        each["node"] for each in release.json("cluster/answers.json")["holds"] if each["name"] == hold
    )


@pytest.fixture
def healthy(upgraded):
    """Without passes, a test that waits for one could only time out."""
    assert upgraded.cluster["last_pass"]["error"] == ""
    return upgraded


def test_todays_admission_answers_the_webhooks_that_the_release_wrote(upgraded):
    assert isinstance(upgraded.owners_pod, dict), upgraded.owners_pod
    assert upgraded.owners_pod["spec"]["schedulingGates"] == [{"name": "gpuplane.io/placement"}]
    assert upgraded.owners_pod["spec"]["containers"][0]["resources"]["limits"] == {"nvidia.com/gpu": "2"}
    assert "denied the request" in str(upgraded.strangers_pod)


def test_passes_succeed_with_only_the_rights_that_the_release_gave(upgraded):
    assert (upgraded.cluster["last_pass"]["error"], upgraded.cluster["health"]) == ("", "Healthy")
    assert upgraded.api.list("events", reason="PassFailed") == []


def test_cluster_check_finds_no_error(upgraded):
    checked = upgraded.product.run("cluster", "check", "sandbox")

    assert checked.returncode == 0, checked.stdout + checked.stderr
    for right in MISSING_RIGHTS:
        assert f"warning permissions: gpuplane may not {right.action}" in checked.stdout
    for unseen in ("webhook order", "DRA claims"):
        assert f"note    {unseen}: gpuplane may not" in checked.stdout


def test_the_hoster_is_told_once_of_the_rights_that_the_release_did_not_give(upgraded):
    [told] = wait_for(lambda: upgraded.api.list("events", reason="RightsMissing"))

    assert told["message"] == rights.explain(MISSING_RIGHTS, "sandbox")
    assert "forbidden" not in upgraded.product.processes["watch"].log.read_text()


def test_holds_keep_their_ids_nodes_and_workloads(release, upgraded):
    fields = "name", "tenant", "count", "phase", "node"
    [attached] = [hold["attached_to"] for hold in upgraded.holds if hold["attached_to"]]

    assert by_id(upgraded.holds, *fields) == by_id(release.json("cluster/answers.json")["holds"], *fields)
    assert (attached["name"], attached["uid"] in upgraded.uids) == ("trainer", True)


def test_open_usage_records_stay_open_and_no_others_begin(release, upgraded):
    fields = "device_id", "workload", "count", "started_at", "price_per_gpu_hour"
    still_open = [record for record in upgraded.usage if not record["ended_at"]]

    assert by_id(still_open, *fields) == by_id(release.json("cluster/answers.json")["open usage"], *fields)


def test_another_tenant_waits_while_the_owner_takes_the_idle_hold(release, healthy):
    kube = healthy.kube
    stranger = kube.create(manifests.pod("stranger", "globex", annotations={"gpuplane.io/gpus": "l4=1"}))
    wait_for(lambda: healthy.api.list("workloads", name="stranger")[0]["reason"] == "NoCapacity")

    owner = wait_until_running(kube, kube.create(on_hold("owner", "acme", "reserve")))

    assert owner["spec"]["nodeName"] == node_of(release, "reserve")
    assert "nodeName" not in kube.refresh(stranger)["spec"]


def test_the_stopped_vm_starts_on_its_hold(release, healthy):
    vm = healthy.kube.patch(manifests.vm("workstation", "acme"), {"spec": {"runStrategy": "Always"}})

    assert wait_until_running(healthy.kube, vm)["status"]["nodeName"] == node_of(release, "workstation")


def test_the_running_pod_stays_and_the_worker_pool_keeps_its_deployment(healthy):
    [pool] = healthy.api.list("worker-pools")

    healthy.api.patch(f"worker-pools/{pool['id']}", replicas=3)

    wait_for(lambda: healthy.api.get(f"worker-pools/{pool['id']}")["status"]["ready_replicas"] == 3)
    assert uids_in(healthy.kube) == healthy.uids


def test_the_metrics_of_a_working_installation_keep_their_types_and_labels(release, upgraded):
    assert lost(release.surface("metrics")["enrolled"], visiting.metrics(upgraded.product)) == []


def test_with_the_releases_rights_a_gpu_that_a_later_webhook_adds_is_refused(healthy):
    with injector.injecting(healthy.control_plane, "injector", "nvidia.com/gpu"):
        answer = admitted(healthy.kube, manifests.pod("injected", "globex", labels=injector.LABELS))

    assert "must wait at gpuplane's scheduling gate" in str(answer)


def test_enrolling_again_grants_the_rights_and_moves_the_webhooks_while_every_pod_is_gated(healthy):
    """This test is the module's last, as it ends the state that the others look at."""
    kube, gates = healthy.kube, [{"name": names.GATE}]
    # No policy stands behind the webhook for this pod: if the webhook missed it, it would start with no GPU.
    annotated = manifests.pod("during", "globex", annotations={names.GPUS: "l4=1"})
    answers = []

    def has_moved():
        left = kube.get("MutatingWebhookConfiguration", "gpuplane")["webhooks"]
        answers.append(kube.create(annotated, dryRun="All")["spec"].get("schedulingGates"))
        return [each["name"] for each in left] == ["pod-edits.gpuplane.io"]

    assert not has_moved()
    healthy.product.manage("cluster", "add", "sandbox", "--kubeconfig", kube.kubeconfig)
    healthy.api.post("clusters/sandbox/reconcile")

    wait_for(has_moved)
    assert all(answer == gates for answer in answers)
    with injector.injecting(healthy.control_plane, "injector", "nvidia.com/gpu"):
        injected = manifests.pod("injected", "globex", labels=injector.LABELS)
        assert kube.create(injected, dryRun="All")["spec"]["schedulingGates"] == gates
    wait_for(lambda: healthy.api.list("events", reason="RightsGranted"))
    assert "ok      permissions" in healthy.product.manage("cluster", "check", "sandbox")
