"""What the tests against the real processes and a real control plane share."""

from contextlib import suppress

from clusters.objects import names
from controlplane.sandbox import manifests
from controlplane.sandbox.kube import KubeError
from tests.live import wait_for


def units(gpu_class, count=1):
    return {gpu_class["resource_name"]: count}


def using(*devices):
    return {names.DEVICES: ",".join(device["name"] for device in devices)}


def name_of(obj):
    return obj["metadata"]["name"]


def order(tenant, gpu_class, count=1, name="hold", **fields):
    return tenant.api.post("gpu-devices", name=name, gpu_class=gpu_class["name"], count=count, **fields)


def device_becomes(site, device, **expected):
    def current():
        found = site.api.get(f"gpu-devices/{device['id']}")
        assert {field: found[field] for field in expected} == expected, found
        return found

    return wait_for(current, f"the device {device['name']} to be {expected}")


def held(site, tenant, gpu_class, count=1, **fields):
    return device_becomes(site, order(tenant, gpu_class, count, **fields), phase="Bound")


def reserve(tenant, gpu_class, nodes, name="cluster", **fields):
    size = {"gpu_class": gpu_class["name"], "nodes": nodes, "gpus_per_node": 8}
    return tenant.api.post("reservations", name=name, namespace=tenant.namespace, **size, **fields)


def reservation_becomes(site, reservation, **expected):
    """A tuple stands for any of its values."""

    def current():
        found = site.api.get(f"reservations/{reservation['id']}")
        for field, value in expected.items():
            assert found[field] in (value if isinstance(value, tuple) else [value]), found
        return found

    return wait_for(current, f"the reservation {reservation['name']} to be {expected}")


def waits(tenant, name, reason):
    def current():
        (workload,) = tenant.api.list("workloads", name=name) or [{}]
        assert workload.get("reason") == reason, workload
        return workload

    return wait_for(current, f"{name} to wait with {reason}")


def availability(api, gpu_class):
    return api.get(f"gpu-classes/{gpu_class['name']}")["availability"][0]


def guarded(site, tenant, gpu_class):
    """Waits until the API server guards this class and namespace. It loads policies only once a second."""
    probe = manifests.pod("probe", tenant.namespace, units(gpu_class), nodeName="nowhere")
    binding = {"metadata": {"name": "probe"}, "target": {"kind": "Node", "name": "nowhere"}}
    pods = f"/api/v1/namespaces/{tenant.namespace}/pods"

    def is_refused(path, body, words):
        try:
            site.kube.request("POST", path, body, dryRun="All")
        except KubeError as error:
            return words in str(error)

    wait_for(lambda: is_refused(pods, probe, "nodeName"), "the webhook to know the class")
    wait_for(
        lambda: is_refused(f"{pods}/probe/binding", binding, "Only the cluster's scheduler"),
        "the policy to know the namespace",
    )


def as_editor(site, tenant):
    """The cluster as someone sees it who has the role `edit` in the tenant's namespace, and no other."""
    role = {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "edit"}
    fields = {"roleRef": role, "subjects": [{"kind": "User", "name": tenant.name}]}
    site.kube.create(
        manifests.manifest(f"{role['apiGroup']}/v1", "RoleBinding", "edit", tenant.namespace, **fields)
    )
    kube = site.kube.as_user(tenant.name)

    def may_list():
        with suppress(KubeError):
            return kube.listing("Pod", tenant.namespace)

    wait_for(may_list, "the role to take effect")
    return kube


def next_pass(site):
    """Waits for a pass that began after this call."""
    for _ in range(2):
        last = site.api.post("clusters/sandbox/reconcile")["last_pass"]["succeeded_at"]
        wait_for(lambda last=last: site.api.get("clusters/sandbox")["last_pass"]["succeeded_at"] != last)
