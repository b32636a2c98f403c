"""A DRA driver of a test's own, with a class that sells its cards."""

import pytest

from controlplane.sandbox import dra, manifests
from controlplane.sandbox.kube import KubeError
from tests.gpus.live import name_of
from tests.live import unique, wait_for

PRODUCT = "NVIDIA L40S"


class Driver:
    """Its DeviceClass has its name."""

    def __init__(self, site, device_class=None, **fields):
        self.site, self.kube, self.name = site, site.kube, f"{unique('gpu')}.example.com"
        self.kube.create(dra.device_class(self.name, dra.has(self.name, type="gpu"), **(device_class or {})))
        source = {"device_class": self.name, "driver": self.name, "attributes": {"productName": PRODUCT}}
        self.gpu_class = site.gpu_class(resource_name="", dra=source, **fields)

    def node(self, cards, **options):
        """Returns its slice, once gpuplane counts it."""
        name = name_of(self.kube.create(manifests.node(unique("node"), **options)))
        published = self.kube.create(dra.resource_slice(name, self.name, dra.cards(cards)))
        wait_for(lambda: self.tally(name)["allocatable"] == cards)
        return published

    def tally(self, node):
        (row,) = self.site.api.list("nodes", name=node) or [{"gpus": {}}]
        assert self.gpu_class["name"] in row["gpus"], row
        return row["gpus"][self.gpu_class["name"]]

    def template(self, tenant, count=1, name="gpus"):
        return dra.template(name, tenant.namespace, dra.request(self.name, count))

    def claim(self, tenant, count=1, name="gpus"):
        return dra.claim(name, tenant.namespace, dra.request(self.name, count))

    def wait_until_guarded(self, tenant):
        """The API server loads webhooks and policies a moment after they are written."""
        template = self.kube.create(self.template(tenant, name="probe"))
        claim = self.kube.create(self.claim(tenant, name="probe"))
        given = {"request": dra.ENTRY, "driver": self.name, "pool": "probe", "device": "probe"}
        user = {"resource": "pods", "name": "probe", "uid": "probe"}
        allocated = claim | {
            "status": {"allocation": {"devices": {"results": [given]}}, "reservedFor": [user]}
        }

        def refuses(words, method, path, body):
            try:
                self.kube.request(method, path, body, dryRun="All")
            except KubeError as error:
                return words in str(error)

        pods, status = (
            self.kube.path("Pod", "", tenant.namespace),
            self.kube.path("ResourceClaim", "probe/status", tenant.namespace),
        )
        wait_for(
            lambda: refuses(
                "can't set nodeName", "POST", pods, dra.pod("probe", template, nodeName="nowhere")
            )
        )
        wait_for(lambda: refuses("gpuplane has not given", "PUT", status, allocated))
        self.kube.delete(claim)

    def allocated(self, namespace=None):
        """The names of the pools and devices that claims have."""
        allocations = (
            each.get("status", {}).get("allocation") for each in self.kube.list("ResourceClaim", namespace)
        )
        results = (result for each in allocations if each for result in each["devices"].get("results", []))
        return sorted((each["pool"], each["device"]) for each in results if each["driver"] == self.name)


def refused(words, action, *arguments):
    with pytest.raises(KubeError, match=words):
        action(*arguments)


def scheduler_says(kube, pod, words):
    wait_for(
        lambda: words in str(kube.refresh(pod)["status"].get("conditions")), f"the scheduler to say {words}"
    )
