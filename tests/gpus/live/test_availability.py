from controlplane.processes.process import start_all, stop_all
from controlplane.sandbox import kubelet, manifests
from tests.gpus.live import availability, device_becomes, held, name_of, next_pass, units
from tests.live import unique, wait_for, wait_until_running

TAINT = {"key": "dedicated", "value": "gpu", "effect": "NoSchedule"}


def test_free_counts_what_can_really_be_had(site):
    kube, shared = site.kube, f"example.com/{unique('shared')}"
    tolerations = [{"key": "dedicated", "operator": "Exists"}]
    big = site.gpu_class(resource_name=shared, node_selector={"model": "big"}, tolerations=tolerations)
    small = site.gpu_class(resource_name=shared, node_selector={"model": "small"})
    busy = name_of(site.node(big, 16, labels={"model": "big"}))
    site.node(big, 3, labels={"model": "big"}, taints=[TAINT])
    site.node(big, 100, labels={"model": "big"}, unschedulable=True)
    site.node(big, 200, labels={"model": "big"}, ready=False)
    site.node(small, 2, labels={"model": "small"})
    site.node(small, 400, labels={"model": "small"}, taints=[TAINT])

    def run(name, count, **spec):
        pod = manifests.pod(name, "kube-system", units(big, count), nodeName=busy, **spec)
        return wait_until_running(kube, kube.create(pod))

    sidecar = manifests.container("sidecar", units(big, 2)) | {"restartPolicy": "Always"}
    run("with-sidecar", 1, initContainers=[sidecar])
    kubelet.finish(kube, run("finished", 8, restartPolicy="Never"))
    kubelet.linger(kube, leaving := run("terminating", 4))
    kube.delete(leaving)

    def figures():
        found = [availability(site.api, each) for each in (big, small)]
        assert [(each["free"], each["max_free_per_node"]) for each in found] == [(16 - 3 - 4 + 3, 9), (2, 2)]
        return found

    assert [each["conditions"] for each in wait_for(figures)] == [[], []]
    assert set(availability(site.tenant().api, big)) == {
        "cluster",
        "free",
        "max_free_per_node",
        "can_start",
        "spot_free",
        "spot_max_free_per_node",
        "can_start_spot",
        "conditions",
    }


def test_a_plugin_at_zero_costs_nothing_within_the_grace_across_a_restart_and_a_device_after_it(site):
    kube, gpu, tenant = site.kube, site.gpu_class(), site.tenant()
    node = site.node(gpu, 2)
    first, second = held(site, tenant, gpu, name="first"), held(site, tenant, gpu, name="second")
    spare = name_of(site.node(gpu, 1))
    patient = {"GPUPLANE_LOST_GRACE_SECONDS": "3600"}

    def restart(env):
        stop_all(site.product.roles)
        for role in site.product.roles:
            role.env = site.product.env | env
        start_all(site.product.roles)

    def short_since():
        return site.api.list("nodes", name=name_of(node))[0]["short_since"]

    kube.patch(node, manifests.advertising(units(gpu, 0)), "status")
    since = wait_for(short_since)
    try:
        restart(patient)
        next_pass(site)
        assert short_since() == since
        kube.patch(node, manifests.advertising(units(gpu, 2)), "status")
        wait_for(lambda: not short_since())
        assert [site.api.get(f"gpu-devices/{device['id']}") for device in (first, second)] == [first, second]
        assert [record["ended_at"] for record in tenant.api.list("usage")] == [None, None]
    finally:
        site.processes["placement"].env = site.product.env
        site.processes["placement"].restart()

    kube.patch(node, manifests.advertising(units(gpu, 0)), "status")
    device_becomes(site, first, phase="Bound", node=spare)
    device_becomes(site, second, phase="Lost", reason="GPUsMissing")
