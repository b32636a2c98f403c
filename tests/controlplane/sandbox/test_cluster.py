import psycopg
import pytest

from controlplane.sandbox import kubelet, manifests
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
