"""A pool buys nothing for a cluster that couldn't use it, says why, and buys once that is mended."""

import pytest

from clusters import kube
from clusters.kube import Kube, Unreachable, connection
from controlplane.sandbox import manifests
from controlplane.sandbox.digitalocean import catalog
from controlplane.sandbox.waiting import wait_for
from tests.live import unique
from tests.workers.simulation import VOLUME, bought, fresh, phases
from workers.machines import pools
from workers.machines.bootstrap import device_plugin, discovery
from workers.models import MachinePool
from workers.terms import Step

pytestmark = pytest.mark.live

ELSEWHERE = "https://10.0.0.1:6443"
SYS_ADMIN = {"capabilities": {"add": ["SYS_ADMIN"]}}
BY_MOUNTS = {"DEVICE_LIST_STRATEGY": "volume-mounts"}


@pytest.fixture
def cluster_info(sim):
    """Gives a function that changes its kubeconfig."""
    before = sim.kube.get("ConfigMap", "cluster-info", "kube-public")
    yield lambda text: sim.kube.patch(before, {"data": {"kubeconfig": text}})
    sim.kube.patch(before, {"data": before["data"]})


@pytest.fixture
def plugin(sim, namespace):
    def run(
        env=(),
        args=(),
        node="",
        host_path=device_plugin.SOCKETS,
        selector=device_plugin.SELECTORS[0],
        context=SYS_ADMIN,
        namespace=namespace,
    ):
        container = {"name": "nvidia-device-plugin-ctr", "image": "plugin", "args": list(args)}
        container["env"] = [{"name": name, "value": value} for name, value in dict(env).items()]
        container["securityContext"] = context
        volume = {"hostPath": {"path": host_path}} if host_path else {"emptyDir": {}}
        metadata = {"name": unique("plugin"), "namespace": namespace, "labels": dict([selector.split("=")])}
        spec = {"containers": [container], "volumes": [{"name": "sockets", **volume}]}
        spec |= {"nodeName": node} if node else {"schedulingGates": [{"name": "example.com/never"}]}
        return sim.kube.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec})

    return run


def naming(server):
    return f"clusters: [cluster: {{server: '{server}'}}]"


def quoted_pool(sim):
    pool = sim.pool(0)
    sim.until(lambda: fresh(pool).quote)
    return fresh(pool)


def refusal_of(sim, pool, reason="CannotJoin"):
    sim.until(lambda: fresh(pool).reason == reason, minutes=2)
    sim.wait(2)
    assert (pool.machines.count(), sim.cloud.holdings()) == (0, {})
    return fresh(pool).message


def test_a_cluster_info_that_names_another_address_stops_buying_until_the_pool_names_it_too(
    sim, cluster_info
):
    cluster_info(naming(ELSEWHERE))
    pool = sim.pool(volumes=[VOLUME])

    assert f"then use {ELSEWHERE}" in refusal_of(sim, pool)

    pools.update(pool, {"join_url": ELSEWHERE}, actor="test")
    sim.until(lambda: bought(pool), minutes=2)


def test_a_cluster_info_with_no_server_stops_buying(sim, cluster_info):
    cluster_info("clusters: []")

    assert "names no API server" in refusal_of(sim, sim.pool())

    for server in ("", "https://", ":6443"):
        cluster_info(naming(server))
        with pytest.raises(discovery.CannotJoin, match="names no API server"):
            discovery.check(MachinePool(cluster=sim.cluster))


def test_a_server_without_a_scheme_is_compared_by_its_host_and_port(sim, cluster_info):
    cluster_info(naming(discovery.address(connection.credentials_of(sim.cluster).server)))
    assert can_join(sim)

    cluster_info(naming("127.0.0.1:1"))
    assert not can_join(sim)


def test_a_missing_cluster_info_comes_with_the_command_that_publishes_it(sim):
    before = sim.kube.get("ConfigMap", "cluster-info", "kube-public")
    sim.kube.delete(before)
    try:
        with pytest.raises(discovery.CannotJoin, match=r"404.*kubeadm init phase bootstrap-token"):
            discovery.check(MachinePool(cluster=sim.cluster))
    finally:
        sim.kube.create(before | {"metadata": {"name": "cluster-info", "namespace": "kube-public"}})


def test_a_cluster_that_hides_cluster_info_stops_buying_unless_it_is_k3s_or_behind_a_proxy(sim):
    binding = sim.kube.get("RoleBinding", "cluster-info", "kube-public")
    sim.kube.patch(binding, {"subjects": []})
    try:
        wait_for(lambda: not can_join(sim))
        assert "answers with 403" in refusal_of(sim, sim.pool())

        for cure in ({"join_method": "k3s"}, {"join_url": ELSEWHERE}):
            discovery.check(MachinePool(cluster=sim.cluster, **cure))
    finally:
        sim.kube.patch(binding, {"subjects": binding["subjects"]})
        wait_for(lambda: can_join(sim))


def can_join(sim):
    try:
        discovery.check(MachinePool(cluster=sim.cluster))
    except discovery.CannotJoin:
        return False
    return True


def test_an_rke2_cluster_stops_buying(sim, monkeypatch):
    real = Kube.request

    def request(api, method, path, *body, **query):
        return (
            {"gitVersion": "v1.34.3+rke2r1"}
            if path == "/version"
            else real(api, method, path, *body, **query)
        )

    monkeypatch.setattr(Kube, "request", request)

    assert "one of RKE2" in refusal_of(sim, sim.pool())


@pytest.mark.parametrize("step", [Step.KEY, Step.VOLUMES, Step.INSTANCE])
def test_a_cluster_that_changes_after_the_pools_look_stops_the_next_purchase(sim, cluster_info, step):
    pool = sim.pool(volumes=[VOLUME])
    sim.until(pool.machines.filter(step=step).exists)
    machine, held = pool.machines.get(), sim.cloud.holdings()

    cluster_info(naming(ELSEWHERE))
    sim.until(lambda: fresh(machine).step != step, minutes=1)

    assert (sim.cloud.holdings(), fresh(machine).is_leaving) == (held, True)
    sim.until(lambda: fresh(pool).reason == "CannotJoin", minutes=1)
    sim.until(lambda: not fresh(machine))
    assert ELSEWHERE in refusal_of(sim, pool)
    assert (fresh(pool).failures, fresh(pool).paused_until) == (0, None)

    pools.update(pool, {"join_url": ELSEWHERE}, actor="test")
    sim.until(lambda: bought(pool), minutes=2)


def test_a_cluster_that_does_not_answer_keeps_its_last_finding(sim, cluster_info, monkeypatch):
    cluster_info(naming(ELSEWHERE))
    pool = sim.pool()
    said = refusal_of(sim, pool)

    def check(pool):
        raise Unreachable("No answer.")

    monkeypatch.setattr(discovery, "check", check)

    assert refusal_of(sim, pool) == said


def test_a_plugin_that_passes_the_variable_stops_buying_until_it_is_changed(sim, plugin):
    old = plugin()
    pool = sim.pool()

    said = refusal_of(sim, pool)
    assert old["metadata"]["name"] in said and "volume-mounts" in said

    plugin(BY_MOUNTS)
    sim.until(lambda: phases(pool) == {"Ready": 1})


def test_the_plugins_strategy_is_judged_only_where_it_can_be_seen(sim, plugin):
    pool = quoted_pool(sim)
    cases = [
        *(({"selector": selector}, True) for selector in device_plugin.SELECTORS),
        ({"env": {"DEVICE_LIST_STRATEGY": "envvar", "CONFIG_FILE": "/config"}}, True),
        ({"env": {"DEVICE_LIST_STRATEGY": "cdi-cri"}, "args": ["--device-list-strategy=envvar"]}, True),
        ({"args": ["--device-list-strategy", "cdi-cri"]}, False),
        ({"env": {"DEVICE_LIST_STRATEGY": "envvar,cdi-annotations"}}, False),
        ({"env": {"CONFIG_FILE": "/config"}}, False),
        ({"host_path": ""}, False),
        ({"env": BY_MOUNTS, "context": {}}, True),
        ({"env": {"CONFIG_FILE": "/config"}, "context": {}}, True),
        ({"env": BY_MOUNTS, "context": {"privileged": True}}, False),
    ]
    for fields, is_refused in cases:
        pod = plugin(**fields)

        assert bool(device_plugin.objection(pool, pool.blueprint)) == is_refused, fields

        sim.kube.delete(pod, gracePeriodSeconds=0)


def test_an_unprivileged_plugin_stops_buying_unless_the_toolkit_may_be_an_operators(sim, plugin):
    plugin({"DEVICE_LIST_STRATEGY": "cdi-cri"}, context={})
    pool = sim.pool()

    assert "is unprivileged" in refusal_of(sim, pool)

    pools.update(pool, {"install_driver": False}, actor="test")
    sim.until(lambda: bought(pool), minutes=2)


def test_a_pod_that_has_ended_neither_stops_a_pool_nor_clears_it(sim, plugin):
    pool, api = quoted_pool(sim), connection.connect(sim.cluster)

    def end(pod, phase):
        name, namespace = pod["metadata"]["name"], pod["metadata"]["namespace"]
        api.patch(kube.PODS, f"{name}/status", namespace, {"status": {"phase": phase}})

    end(plugin(), "Failed")
    assert not device_plugin.objection(pool, pool.blueprint)

    live = plugin()
    end(plugin(BY_MOUNTS), "Succeeded")
    assert live["metadata"]["name"] in device_plugin.objection(pool, pool.blueprint)


def test_a_tenants_pod_neither_stops_a_pool_nor_clears_it(sim, plugin):
    pool = quoted_pool(sim)
    theirs = sim.kube.create(manifests.namespace(unique("tenant")))["metadata"]["name"]
    sim.cluster.namespaces.create(tenant=sim.tenant, name=theirs)

    plugin(namespace=theirs)
    assert not device_plugin.objection(pool, pool.blueprint)

    hosters = plugin()
    plugin(BY_MOUNTS, namespace=theirs)
    assert hosters["metadata"]["name"] in device_plugin.objection(pool, pool.blueprint)


def test_nvidias_plugin_does_not_stop_a_pool_of_amds_gpus(sim, plugin):
    plugin()

    sim.ready(instance_type="gpu-mi300x1-192gb")


def test_a_first_machine_whose_plugin_would_give_pods_no_gpu_is_never_ready(sim, plugin):
    sim.cloud.faults.no_gpus = True
    pool = sim.pool()
    sim.until(lambda: sim.kube.list("Node"))
    machine = pool.machines.get()
    plugin(node=machine.name)

    sim.cloud.faults.no_gpus = False

    sim.until(lambda: phases(pool) == {"Error": 1})
    assert "volume-mounts" in fresh(machine).message and not fresh(machine).ready_at
    assert fresh(pool).reason == "CannotJoin"
    sim.until(lambda: not fresh(machine), minutes=30)


def test_a_k80_is_bought_only_with_an_images_own_driver(sim, monkeypatch):
    monkeypatch.setitem(catalog.SIZES["gpu-h100x1-80gb"], "gpu_info", {"count": 1, "model": "nvidia_k80"})
    pool = sim.pool()

    assert "driver 470" in refusal_of(sim, pool, "CannotServe")

    pools.update(pool, {"install_driver": False}, actor="test")
    sim.until(lambda: bought(pool))
