"""How passes keep the webhook configurations, on a real API server."""

import itertools
import os
import subprocess

import pytest

from clusters import pass_state, rights, webhook_keys
from clusters.enrolment import account
from clusters.kube import Kube
from clusters.objects.names import LAST_WEBHOOKS
from controlplane.processes import programs
from controlplane.sandbox import manifests
from controlplane.sandbox.kube import KubeError
from gpus.admission import installing
from gpus.admission.checks import webhooks
from gpus.inventory import cluster_changes
from tests.clusters.conftest import GPU, leftovers, run, run_pass
from tests.live import wait_for

MUTATING, VALIDATING = "MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"
FOR_NEW_WORKLOADS, FOR_EDITS = ["pods.gpuplane.io", "vmis.gpuplane.io"], ["pod-edits.gpuplane.io"]
IN_ONE = {"gpuplane": FOR_NEW_WORKLOADS + FOR_EDITS}
APART = {"gpuplane": FOR_EDITS, LAST_WEBHOOKS: FOR_NEW_WORKLOADS}
OF_AKS = [
    {"key": "control-plane", "operator": "NotIn", "values": ["true"]},
    {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks"]},
]


@pytest.fixture(autouse=True)
def enforcing(cluster, kube, gpu, monkeypatch):
    monkeypatch.setattr(installing, "TAKES_EFFECT_SECONDS", 0)
    # A new key is a write of its own.
    monkeypatch.setattr(webhook_keys, "period_at", lambda now, oldest: 7)
    cluster_changes.update(cluster, {"mode": "enforce"}, actor="test")
    yield
    cluster_changes.update(cluster, {"mode": "observe"}, actor="test")
    run_pass(cluster)
    # Other tests share this API server, which takes a moment to forget a policy.
    wait_for(lambda: not refusal_of_a_gpu_pod(kube, "default"))


@pytest.fixture
def may_run_last(kube, api):
    """Grants or withdraws the right that the first release didn't have."""

    def change(granted):
        rules = rights.rules()["cluster"]
        kept = [rule for rule in rules if granted or rule["resources"] != ["mutatingwebhookconfigurations"]]
        kube.patch({"kind": "ClusterRole", "metadata": {"name": account.NAME}}, {"rules": kept})
        wait_for(lambda: rights.has(api, rights.RUN_LAST) == granted)

    return change


def full_pass(cluster):
    pass_state.request_pass(cluster.pk, full=True)
    run_pass(cluster)


def refusal_of_a_gpu_pod(kube, namespace):
    try:
        kube.create(manifests.pod("job", namespace, {GPU: 1}), dryRun="All")
    except KubeError as error:
        return str(error)
    return ""


def names_in(configuration):
    return [webhook["name"] for webhook in configuration["webhooks"]]


def layout(kube):
    return {each["metadata"]["name"]: names_in(each) for each in kube.list(MUTATING)}


def configurations(kube):
    return [*kube.list(MUTATING), *kube.list(VALIDATING)]


def versions(kube):
    return [each["metadata"]["resourceVersion"] for each in configurations(kube)]


def expressions(kube):
    webhooks = (webhook for each in configurations(kube) for webhook in each["webhooks"])
    return [webhook["namespaceSelector"]["matchExpressions"] for webhook in webhooks]


def narrow(kube, added, first=False):
    """With OF_AKS, it stands in for AKS's admissions enforcer, and one that heeds no annotation."""
    for configuration in configurations(kube):
        for selector in (webhook["namespaceSelector"] for webhook in configuration["webhooks"]):
            had = selector["matchExpressions"]
            new = [each for each in added if each not in had]
            selector["matchExpressions"] = new + had if first else had + new
        kube.replace(configuration)


def test_the_webhooks_move_once_the_right_is_there_and_no_state_between_is_without_them(
    cluster, kube, may_run_last
):
    may_run_last(False)
    full_pass(cluster)
    assert layout(kube) == IN_ONE
    since = kube.listing(MUTATING)["metadata"]["resourceVersion"]

    may_run_last(True)
    full_pass(cluster)

    assert layout(kube) == APART
    # An API server's admission follows this same watch.
    events = itertools.islice(kube.watch(MUTATING, since), 2)
    assert [(e["type"], e["object"]["metadata"]["name"], names_in(e["object"])) for e in events] == [
        ("ADDED", LAST_WEBHOOKS, FOR_NEW_WORKLOADS),
        ("MODIFIED", "gpuplane", FOR_EDITS),
    ]


def test_the_webhooks_move_back_if_the_right_is_taken_away(cluster, kube, may_run_last):
    full_pass(cluster)

    may_run_last(False)
    full_pass(cluster)

    wait_for(lambda: layout(kube) == IN_ONE)
    settled = versions(kube)
    full_pass(cluster)
    assert versions(kube) == settled


def test_what_the_first_release_writes_in_a_rolling_upgrade_is_moved_again(cluster, kube):
    full_pass(cluster)
    last = kube.get(MUTATING, LAST_WEBHOOKS)
    kube.patch(kube.get(MUTATING, "gpuplane"), {"webhooks": last["webhooks"]})

    full_pass(cluster)

    assert (layout(kube), kube.refresh(last)) == (APART, last)


def test_removing_only_what_the_first_release_knew_of_leaves_no_webhook(cluster, kube):
    full_pass(cluster)

    kube.delete(kube.get(MUTATING, "gpuplane"))

    wait_for(lambda: layout(kube) == {})


def test_the_printed_command_removes_every_webhook_and_policy(cluster, kube, tmp_path):
    account_only = leftovers(kube)
    full_pass(cluster)
    path = os.pathsep.join([str(programs.find("kubectl").parent), os.defpath])
    env = {"PATH": path, "KUBECONFIG": str(kube.kubeconfig), "HOME": str(tmp_path)}

    subprocess.run(["/bin/sh", "-c", installing.UNINSTALL_COMMAND], env=env, check=True, timeout=60)

    assert leftovers(kube) == account_only


@pytest.mark.parametrize(("has_the_right", "first"), [(True, False), (False, True)])
def test_what_aks_adds_is_never_written_back(cluster, kube, may_run_last, has_the_right, first):
    may_run_last(has_the_right)
    full_pass(cluster)
    assert {
        each["metadata"]["annotations"]["admissions.enforcer/disabled"] for each in configurations(kube)
    } == {"true"}
    narrow(kube, OF_AKS, first)
    settled = versions(kube)

    for _ in range(2):
        full_pass(cluster)
        narrow(kube, OF_AKS, first)

    assert versions(kube) == settled


def test_any_other_narrowing_is_undone_in_one_write_that_keeps_what_aks_added(cluster, kube):
    full_pass(cluster)
    narrow(kube, OF_AKS)
    intact = expressions(kube)

    for weakening in (
        {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["acme"]},
        {"key": "control-plane", "operator": "Exists"},
        {"key": "kubernetes.azure.com/managedby", "operator": "NotIn", "values": ["aks", "acme"]},
    ):
        narrow(kube, [weakening])
        weakened = versions(kube)
        full_pass(cluster)
        repaired = versions(kube)
        narrow(kube, OF_AKS)
        full_pass(cluster)

        assert expressions(kube) == intact
        assert set(repaired).isdisjoint(weakened) and versions(kube) == repaired


def test_an_edit_by_aks_between_a_read_and_a_write_fails_no_pass(cluster, kube, monkeypatch):
    full_pass(cluster)
    put_over = Kube.put_over

    def after_aks(*arguments):
        narrow(kube, OF_AKS)
        return put_over(*arguments)

    monkeypatch.setattr(Kube, "put_over", after_aks)
    full_pass(cluster)

    assert all(each[1:] == OF_AKS for each in expressions(kube))


def test_a_tenants_namespace_that_aks_skips_gets_no_gpu_pod_and_the_check_names_it(
    cluster, kube, tenant, namespace
):
    kube.patch(manifests.namespace(namespace), {"metadata": {"labels": {"control-plane": "true"}}})
    full_pass(cluster)
    assert "AKS" not in run("check", "east")
    narrow(kube, OF_AKS)

    wait_for(lambda: "must wait at gpuplane's scheduling gate" in refusal_of_a_gpu_pod(kube, namespace))
    assert f"keep gpuplane's webhooks from {namespace}," in run("check", "east")


@pytest.mark.parametrize(
    ("has_the_right", "deleted"),
    [
        (True, [(MUTATING, LAST_WEBHOOKS), (MUTATING, "gpuplane"), (VALIDATING, "gpuplane")]),
        (False, [(MUTATING, "gpuplane")]),
    ],
)
def test_the_check_fails_from_when_webhooks_are_deleted_until_a_full_pass(
    cluster, kube, api, may_run_last, monkeypatch, has_the_right, deleted
):
    # No admission server runs here, which would be an error of its own.
    monkeypatch.setattr(webhooks, "unreachable", lambda cluster, api: "")
    may_run_last(has_the_right)
    report = run("check", "east")
    assert "note    webhook: No pass has installed" in report and "FAILED" not in report
    full_pass(cluster)

    for kind, name in deleted:
        kube.delete(kube.get(kind, name))
        report = run("check", "east")
        assert "error   webhook: gpuplane's webhooks are missing" in report
        assert f"{kind.removesuffix('WebhookConfiguration').lower()} configuration {name}." in report
        assert "FAILED: east has 1 error" in report and "ok      webhook" not in report

        if kind == MUTATING:
            wait_for(lambda: LAST_WEBHOOKS not in layout(kube))
        full_pass(cluster)
        report = run("check", "east")
        assert "ok      webhook:" in report and "note    webhook:" not in report and "FAILED" not in report


def test_the_check_doesnt_call_webhooks_missing_that_it_may_no_longer_read(cluster, may_run_last):
    full_pass(cluster)

    may_run_last(False)

    report = run("check", "east")
    assert f"note    webhook: gpuplane may not read {LAST_WEBHOOKS}" in report and "are missing" not in report
