"""`gpuplane cluster`, against a real API server."""

import json
import sys
import threading

import pytest
import yaml

from clusters import enrolment, namespaces, pass_state, webhook_keys
from clusters import kube as adapter
from clusters.enrolment import account
from clusters.kube import KubeError, connection, kubeconfig
from clusters.models import Cluster
from clusters.objects import names
from controlplane.processes.ports import free_port
from controlplane.sandbox import manifests
from controlplane.sandbox.kubevirt import definitions
from core.errors import Refusal
from gpus.allocation import devices
from gpus.inventory import cluster_changes
from tests.clusters.conftest import GPU, leftovers, run, run_pass
from tests.clusters.kube.test_flux import release
from tests.live import wait_for

pytestmark = pytest.mark.usefixtures("own_admission_url")


def test_add_takes_no_token_that_outlived_its_account(cluster, control_plane, kube):
    def token_secret():
        return kube.get("Secret", account.NAME, account.NAMESPACE)

    def start_controllers_once_replaced():
        try:
            wait_for(lambda: (token_secret() or old)["metadata"]["uid"] != old["metadata"]["uid"])
        finally:
            controllers.start()

    old, controllers = token_secret(), control_plane.processes["controller-manager"]
    controllers.stop()
    kube.delete(kube.get("ServiceAccount", account.NAME, account.NAMESPACE))
    starter = threading.Thread(target=start_controllers_once_replaced)
    starter.start()

    with kubeconfig.from_file(str(control_plane.kubeconfig)) as operator:
        credentials = account.create(operator)
    starter.join()

    assert credentials.token != connection.credentials_of(cluster).token
    assert account.username(credentials.connect()).endswith(account.NAME)


def test_add_runs_an_exec_plugin_and_stores_only_the_service_accounts_credentials(
    cluster, control_plane, tmp_path
):
    config = yaml.safe_load(control_plane.kubeconfig.read_text())
    admin_token = config["users"][0]["user"]["token"]
    version = "client.authentication.k8s.io/v1"
    answer = json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": admin_token}})
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print({answer!r})"]}
    config["users"][0]["user"] = {"exec": plugin}
    (path := tmp_path / "kubeconfig").write_text(yaml.safe_dump(config))
    Cluster.objects.update(credentials=None)

    assert "as system:serviceaccount:kube-system:gpuplane-agent" in run("add", "east", "--kubeconfig", path)

    stored = Cluster.objects.get()
    token = connection.credentials_of(stored).token
    assert admin_token not in stored.credentials.open()
    assert token not in stored.credentials.ciphertext
    with pytest.raises(KubeError, match="forbidden"):
        connection.connect(stored).list(adapter.SECRETS, "kube-system")
    assert "already enrolled as east" in run("add", "twin", "--kubeconfig", path)


def test_bad_arguments_are_named_and_enrol_nothing(db, tmp_path):
    assert "name: Use at most 63" in run("add", "East!")
    assert "Can't use" in run("add", "east", "--kubeconfig", tmp_path / "missing")
    assert "no cluster east" in run("check", "east")
    assert not Cluster.objects.exists()


def test_check_says_what_is_wrong_and_how_to_fix_it(cluster, tenant, gpu, kube, namespace, settings):
    kube.create(manifests.node("gpu-node", {GPU: 1, "amd.com/gpu": 2}))
    kube.create(manifests.pod("ownerless", "default", {GPU: 8}))
    kube.create(manifests.pod("exempt", "kube-system", {GPU: 1}))
    spec = {
        "driver": "gpu.example.com",
        "nodeName": "gpu-node",
        "pool": {"name": "p", "generation": 1, "resourceSliceCount": 1},
    }
    term = {"topologyKey": "kubernetes.io/hostname", "labelSelector": {}, "namespaceSelector": {}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    kube.create(manifests.pod("loner", namespace, affinity=apart, nodeSelector={"no": "node"}))
    dra = kube.create(manifests.manifest("resource.k8s.io/v1", "ResourceSlice", "slice", spec=spec))

    report = run("check", "east")

    kube.delete(dra)
    for words in (
        "ok      version",
        "ok      permissions",
        f"error   webhook: The API server can't reach {settings.GPUPLANE_ADMISSION_URL}",
        "No class covers amd.com/gpu (1 node).",
        "Enforcing refuses new GPU pods in default",
        f"no label forbids one in {namespace}",
        "Pods in kube-system bypass the gate",
        "The DRA driver gpu.example.com",
        "default/ownerless can take a held GPU",
        "holds need on gpu-node",
        f"The anti-affinity of {namespace}/loner can keep",
        "FAILED: east has 1 error",
    ):
        assert words in report
    assert "/east/***/probe" in report
    assert not kube.list("ValidatingWebhookConfiguration")

    kube.patch(
        {"kind": "ClusterRole", "metadata": {"name": account.NAME}}, [{"op": "remove", "path": "/rules/1"}]
    )
    wait_for(lambda: "may not create events, create pods/eviction" in run("check", "east"))


def test_check_is_content_when_the_api_server_reaches_a_running_gpuplane(product):
    assert "ok      webhook" in product.manage("cluster", "check", "sandbox")


def test_observing_writes_nothing_to_the_cluster(cluster, tenant, gpu, kube):
    kube.create(manifests.node("n1", {GPU: 2}))
    waiting = namespaces.assign(tenant, cluster, "not-made-yet", actor="test")
    before = leftovers(kube)

    run_pass(cluster)

    assert (gpu.statuses.get().free, leftovers(kube)) == (2, before)
    assert not kube.get("Namespace", waiting.name)


@pytest.mark.parametrize("way_out", ["observe", "remove"])
def test_leaving_needs_confirmation_while_there_are_holds_and_opens_the_gates(
    cluster, tenant, gpu, kube, namespace, way_out
):
    gates = [{"name": names.GATE}, {"name": "example.com/other"}]
    gated = kube.create(manifests.pod("gated", namespace, {GPU: 1}, schedulingGates=gates))
    account_only = leftovers(kube)
    cluster_changes.update(cluster, {"mode": "enforce"}, actor="test")
    devices.order(tenant, cluster, gpu, "hold", 1, actor="test")
    run_pass(cluster)
    assert len(leftovers(kube)) == len(account_only) + 9

    if way_out == "observe":
        with pytest.raises(Refusal, match="1 held device"):
            cluster_changes.update(cluster, {"mode": "observe"}, actor="test")
        cluster_changes.update(cluster, {"mode": "observe"}, actor="test", confirmed=True)
        run_pass(cluster)
        assert leftovers(kube) == account_only
    else:
        assert "--confirm" in run("remove", "east")
        assert run("remove", "east", "--confirm") == "Removed east.\n"
        wait_for(lambda: not leftovers(kube))

    assert kube.refresh(gated)["spec"]["schedulingGates"] == gates[1:]
    assert kube.get("Namespace", namespace)


def test_a_cluster_that_is_out_of_reach_is_removed_only_by_force(db):
    dead = enrolment.add("dead", actor="test")
    dead.credentials = connection.Credentials(server=f"https://127.0.0.1:{free_port()}", token="t").sealed()
    dead.save()

    assert "error   reachability: No answer" in run("check", "dead")
    assert "remove it by force" in run("remove", "dead")
    assert run("remove", "dead", "--force") == "Removed dead.\n"


def test_wait_release_waits_for_an_absent_release_and_succeeds_once_it_is_ready(cluster, kube, namespace):
    wait = ("wait-release", "east", namespace, "vm", "--timeout")
    assert "Timed out after 0 s: it doesn't exist yet" in run(*wait, "0")

    definition = kube.create(definitions.definition("helm.toolkit.fluxcd.io/v2", "HelmRelease", []))
    wait_for(lambda: kube.refresh(definition)["status"]["acceptedNames"]["kind"])
    manifest = release() | {
        "apiVersion": "helm.toolkit.fluxcd.io/v2",
        "kind": "HelmRelease",
        "metadata": {"name": "vm"},
    }
    path = f"/apis/helm.toolkit.fluxcd.io/v2/namespaces/{namespace}/helmreleases"
    arrival = threading.Timer(0.5, kube.request, ["POST", path, manifest])
    arrival.start()

    assert "is Ready" in run(*wait, "1m")
    arrival.join()


def test_the_webhooks_key_changes_each_period_and_the_old_one_works_for_one_more_full_pass(
    cluster, kube, gpu, monkeypatch
):
    def installed_key():
        pass_state.request_pass(cluster.pk, full=True)
        run_pass(cluster)
        cluster.refresh_from_db()
        hook = kube.get("MutatingWebhookConfiguration", "gpuplane")["webhooks"][0]
        return hook["clientConfig"]["url"].split("/")[-2]

    def works(key):
        return webhook_keys.is_valid(key, cluster.webhook_secret.open(), cluster.oldest_webhook_period)

    cluster_changes.update(cluster, {"mode": "enforce"}, actor="test")
    monkeypatch.setattr(webhook_keys, "period_at", lambda now, oldest: 7)
    old = installed_key()
    monkeypatch.setattr(webhook_keys, "period_at", lambda now, oldest: 8)

    new = installed_key()
    assert (new != old, works(old), works(new)) == (True, True, True)
    assert installed_key() == new
    assert (works(old), works(new)) == (False, True)
    cluster_changes.remove(cluster, actor="test")
