"""What the hoster sells besides plain pods and VMs, and the tenants who come for that."""

from collections.abc import Mapping

from benchmarks.soak.terms import BYSTANDER, CLEARING_SECONDS, DRA_DRIVER, HOSTILE, NOTICE_SECONDS
from controlplane.sandbox import dra, manifests
from controlplane.sandbox.api import Api
from controlplane.sandbox.installation import CLUSTER_NAME, Installation
from controlplane.sandbox.kube import Json, Kube, KubeError
from controlplane.sandbox.waiting import wait_for

SETTINGS = {
    "GPUPLANE_SPOT_NOTICE_SECONDS": str(NOTICE_SECONDS),
    "GPUPLANE_RESERVATION_CLEARING_SECONDS": str(CLEARING_SECONDS),
    "GPUPLANE_WEBHOOK_NETWORKS": "127.0.0.1/32",
}

BOOKABLE, DRA_CLASS, CALM_CLASS = "h200", "a100", "l4"
DRA_NODES, CARDS_PER_NODE = ("cards-1", "cards-2"), 4
# No fault strikes its one node, so only the hostile tenant could be in the bystander's way.
CALM_RESOURCE = "nvidia.com/l4"
IMAGE = "ubuntu"
# A cent for each GPU-second, so that budgets run out and credits are more than nothing.
PRICES = {"price_per_gpu_hour": "36"}
SPOT_PRICES = {"spot_price_per_gpu_hour": "14.40", "lender_share": "0.5"}
QUOTAS = {"di": 10, "ed": 10, "flo": 12, "gus": 6, "hal": 6, "ivy": 5, HOSTILE: 3, BYSTANDER: 2}


def cards_of(node: str, count: int = CARDS_PER_NODE) -> Json:
    return dra.resource_slice(node, DRA_DRIVER, dra.cards(count))


def widen(kube: Kube, product: Installation, resources: Mapping[str, str]) -> dict[str, list[Api]]:
    """Returns the new tenants' clients."""
    hoster, clients = product.api, {}
    kube.create(manifests.node("calm-1", {CALM_RESOURCE: 4}))
    kube.create(dra.device_class(DRA_DRIVER, dra.has(DRA_DRIVER, type="gpu")))
    for name in DRA_NODES:
        kube.create(manifests.node(name))
        kube.apply(cards_of(name))
    for each in hoster.list("gpu-classes"):
        hoster.patch(f"gpu-classes/{each['name']}", **PRICES, **SPOT_PRICES)
    offers: dict[str, Json] = {
        BOOKABLE: {"resource_name": resources[BOOKABLE], "reserved_price_per_gpu_hour": "27", **SPOT_PRICES},
        CALM_CLASS: {"resource_name": CALM_RESOURCE},
        DRA_CLASS: {"dra": {"device_class": DRA_DRIVER, "driver": DRA_DRIVER}},
    }
    for name, offer in offers.items():
        hoster.post(
            "gpu-classes", name=name, vendor="nvidia", model=name, mode="container", **PRICES, **offer
        )
    hoster.patch(f"clusters/{CLUSTER_NAME}", ssh_service_type="LoadBalancer")
    hoster.post("vm-images", name=IMAGE, url="docker://registry.example/ubuntu:24.04", user="ubuntu")
    for name, limit in QUOTAS.items():
        hoster.post("tenants", name=name)
        hoster.post("namespaces", tenant=name, cluster=CLUSTER_NAME, name=name)
        hoster.post("quotas", tenant=name, gpu_class=None, limit=limit)
        token = hoster.post("tokens", name=name, tenant=name)["token"]
        clients[name] = [Api(url, token) for url in product.urls]
    hoster.post("quotas", tenant=HOSTILE, gpu_class=CALM_CLASS, limit=2)
    wait_for(lambda: all(kube.get("Namespace", name) for name in QUOTAS), "the tenants' namespaces")
    template = kube.create(dra.template("probe", BYSTANDER, dra.request(DRA_DRIVER)))
    wait_for(lambda: _is_refused(kube, dra.pod("probe", template, nodeName="x")), "the webhook to know DRA")
    return clients


def _is_refused(kube: Kube, pod: Json) -> bool:
    try:
        kube.create(pod, dryRun="All")
    except KubeError as error:
        return "nodeName" in str(error)
    return False
