import json
import uuid
from base64 import b64encode

import psycopg
import pytest
import urllib3

from controlplane.sandbox import kubelet, manifests
from controlplane.sandbox.controller import timestamp
from controlplane.sandbox.kube import KubeError
from tests.live import phase_of, wait_for, wait_until_running

GPU = "example.com/gpu"


def test_the_real_scheduler_binds_only_what_fits_and_the_node_is_left_alone(kube, namespace):
    node = kube.create(manifests.node("small", {GPU: 1}))
    first = wait_until_running(kube, kube.create(manifests.pod("first", namespace, {GPU: 1})))
    second = kube.create(manifests.pod("second", namespace, {GPU: 1}))

    wait_for(lambda: f"Insufficient {GPU}" in kube.refresh(second)["status"]["conditions"][0]["message"])
    assert first["status"]["containerStatuses"][0]["state"]["running"]["startedAt"]
    assert kube.refresh(node)["status"] == node["status"]

    kubelet.finish(kube, first, exit_code=3)
    wait_until_running(kube, second)
    ended = kube.refresh(first)["status"]
    assert ended["phase"] == "Failed"
    assert ended["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 3


def test_a_deleted_pod_goes_unless_it_lingers(kube, namespace):
    kube.create(manifests.node("node"))
    slow = kube.create(manifests.pod("slow", namespace, annotations={kubelet.LINGER: "true"}))
    quick = kube.create(manifests.pod("quick", namespace))
    for pod in (slow, quick):
        kube.delete(wait_until_running(kube, pod))

    wait_for(lambda: not kube.refresh(quick))
    assert phase_of(kube, slow) == "Running"
    kubelet.linger(kube, slow, False)
    wait_for(lambda: not kube.refresh(slow))


def store_half_deleted(control_plane, pod, phase):
    """Deleting a pod takes two writes to etcd. This is what an API server that dies between them leaves."""
    now, metadata = timestamp(), pod["metadata"]
    metadata |= {"uid": str(uuid.uuid4()), "creationTimestamp": now}
    metadata |= {"deletionTimestamp": now, "deletionGracePeriodSeconds": 0}
    entry = {
        "key": f"/registry/pods/{metadata['namespace']}/{metadata['name']}",
        "value": json.dumps(pod | {"status": {"phase": phase}}),
    }
    answer = urllib3.request(
        "POST",
        f"{control_plane.etcd_url}/v3/kv/put",
        json={name: b64encode(text.encode()).decode() for name, text in entry.items()},
        timeout=30,
    )
    assert answer.status == 200, answer.data


@pytest.mark.parametrize(("node", "phase"), [("", "Pending"), ("node", "Failed")])
def test_a_pod_whose_deletion_was_cut_short_goes(control_plane, kube, namespace, node, phase):
    kube.create(manifests.node("node"))
    version = kube.listing("Pod", namespace)["metadata"]["resourceVersion"]
    pod = manifests.pod("half", namespace)
    pod["spec"]["nodeName"] = node

    store_half_deleted(control_plane, pod, phase)

    assert next(kube.watch("Pod", version, namespace))["type"] == "ADDED"
    wait_for(lambda: not kube.refresh(pod))


def test_the_real_controllers_run_their_workloads(kube, namespace):
    kube.create(manifests.node("node"))
    deployment = kube.create(manifests.deployment("web", namespace, replicas=2))
    stateful_set = kube.create(manifests.stateful_set("db", namespace))
    daemon_set = kube.create(manifests.daemon_set("agent", namespace))
    job = kube.create(manifests.job("batch", namespace, annotations={kubelet.RUN_SECONDS: "1"}))

    wait_for(lambda: kube.refresh(deployment)["status"]["readyReplicas"] == 2)
    wait_for(lambda: kube.refresh(stateful_set)["status"]["readyReplicas"] == 1)
    wait_for(lambda: kube.refresh(daemon_set)["status"]["numberReady"] == 1)
    wait_for(lambda: kube.refresh(job)["status"]["succeeded"] == 1)
    kube.delete(deployment)
    wait_for(lambda: not kube.list("Pod", namespace, labels="app=web"))


def test_permissions_are_enforced(kube):
    with pytest.raises(KubeError, match='User "stranger" cannot list'):
        kube.as_user("stranger").list("Node")


def test_postgresql_keeps_its_data_across_a_restart(postgresql):
    url = postgresql.create_database("restarted")
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 7 AS number")
    postgresql.process.restart()
    with psycopg.connect(url) as connection:
        assert connection.execute("SELECT number FROM kept").fetchall() == [(7,)]
