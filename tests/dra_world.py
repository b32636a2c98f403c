"""Worlds with DRA. They stand in for the claim controller and the scheduler's allocator, which the live tests run."""

import copy

import pytest

from clusters.objects import quantities
from controlplane.sandbox import dra
from gpus.models import GPUClass
from tests.world import World

AMOUNTS = ("capacity", "allocatable")
TAINT = {"key": "example.com/broken", "effect": "NoSchedule"}


class ClaimingWorld(World):
    """A pod gets claims from its templates, and a bound pod's claims are allocated."""

    def dra_class(self, name="l40s", device_class=dra.NVIDIA, attributes=None, **fields):
        source = {"device_class": device_class, "driver": dra.NVIDIA, "attributes": attributes or {}}
        if not self.named("DeviceClass", device_class):
            self.see(dra.device_class(device_class, dra.has(dra.NVIDIA, type=device_class.split(".")[0])))
        return self.gpu_class(name, resource_name="", dra=source, **fields)

    def dra_node(self, name, devices, **options):
        """Returns its slice."""
        self.see(dra.manifests.node(name, **options))
        return self.see(dra.resource_slice(name, dra.NVIDIA, devices))

    def named(self, kind, name, namespace=None):
        found = (obj for obj in self.objects.values() if obj["kind"] == kind)
        wanted = name, namespace
        return next(
            (o for o in found if (o["metadata"]["name"], o["metadata"].get("namespace")) == wanted), None
        )

    def mirror(self, obj, gone):
        if obj["kind"] == "Pod":
            self._follow_claims(obj, gone)
        if obj["kind"] != "ResourceClaimTemplate":
            super().mirror(obj, gone)

    def _follow_claims(self, pod, gone):
        is_live = not gone and pod.get("status", {}).get("phase") not in ("Succeeded", "Failed")
        for entry in pod["spec"].get("resourceClaims", []):
            if (claim := self._claim_of(pod, entry)) is None:
                continue
            status, me = claim.setdefault("status", {}), {"uid": pod["metadata"]["uid"]}
            status["reservedFor"] = [each for each in status.get("reservedFor", []) if each != me]
            if is_live and pod["spec"].get("nodeName"):
                status["reservedFor"].append(me)
                status["allocation"] = status.get("allocation") or self._allocate(
                    claim, pod["spec"]["nodeName"]
                )
            elif not status["reservedFor"]:
                status.pop("allocation", None)
            self.see(claim)

    def _claim_of(self, pod, entry):
        namespace, name = pod["metadata"]["namespace"], entry.get("resourceClaimName")
        if name:
            written = self.api.claim_writes.get(name, {})
            return (
                self.named("ResourceClaim", name, namespace)
                or ("spec" in written and self.see(written))
                or None
            )
        name = f"{pod['metadata']['uid']}-{entry['name']}"
        template = self.named("ResourceClaimTemplate", entry["resourceClaimTemplateName"], namespace)
        made = self.named("ResourceClaim", name, namespace)
        made = made or (template and self.see(dra.claim(name, namespace) | template["spec"]))
        statuses = pod.setdefault("status", {}).setdefault("resourceClaimStatuses", [])
        if made and (status := {"name": entry["name"], "resourceClaimName": name}) not in statuses:
            statuses.append(status)
        return made

    def _allocate(self, claim, node):
        """The first free devices of the DeviceClass's driver, whatever else is selected."""
        claims = (each for each in self.objects.values() if each["kind"] == "ResourceClaim")
        allocations = filter(None, (each.get("status", {}).get("allocation") for each in claims))
        taken = {
            (r["driver"], r["pool"], r["device"]) for each in allocations for r in each["devices"]["results"]
        }
        slices = [o["spec"] for o in self.objects.values() if o["kind"] == "ResourceSlice"]
        results = []
        for request in claim["spec"]["devices"]["requests"]:
            selectors = str(self.named("DeviceClass", request["exactly"]["deviceClassName"])["spec"])
            own = (each for each in slices if each["nodeName"] == node and f"'{each['driver']}'" in selectors)
            keys = ((each["driver"], node, device["name"]) for each in own for device in each["devices"])
            free = [key for key in keys if key not in taken][: request["exactly"].get("count")]
            taken.update(free)
            results += [{"request": request["name"], "driver": d, "pool": p, "device": n} for d, p, n in free]
        return {"devices": {"results": results}}


class DraWorld(ClaimingWorld):
    """Runs a test that was written for a device plugin with every container class from DRA.

    The test's objects keep their resource names. gpuplane is shown slices and claims in their place.
    """

    def __init__(self, monkeypatch):
        # By resource name, the name of both its DeviceClass and its driver.
        self.drivers = {}
        super().__init__(monkeypatch)

    def gpu_class(self, name="l40s", mode="container", **fields):
        if mode != "container":
            return super().gpu_class(name, mode, **fields)
        resource = fields.pop("resource_name", f"example.com/{name}")
        if resource not in self.drivers:
            self.drivers[resource] = ".".join(reversed(resource.split("/")))
            self.see(dra.device_class(self.drivers[resource], dra.has(self.drivers[resource])))
            for obj in [each for each in self.objects.values() if each["kind"] in ("Node", "Pod")]:
                self.see(obj)
        source = dict.fromkeys(("device_class", "driver"), self.drivers[resource])
        made = super().gpu_class(name, mode, resource_name="", dra=source, **fields)
        made.resource_name = resource
        return made

    def admit(self, obj, **options):
        if obj["kind"] != "Pod":
            return super().admit(obj, **options)
        admitted = super().admit(self._with_claims(obj := copy.deepcopy(obj)), **options)
        resources = admitted["spec"]["containers"][0]["resources"]
        resources["limits"] |= obj["spec"]["containers"][0]["resources"]["limits"]
        for entry in admitted["spec"].get("resourceClaims", []):
            if name := entry.get("resourceClaimName"):
                _, gpu_class, count, _ = name.split(".")
                resources["limits"][resource_of(GPUClass.objects.get(name=gpu_class))] = count
        return admitted

    def mirror(self, obj, gone):
        if obj["kind"] == "Node":
            obj = self._with_slices(obj)
        elif obj["kind"] == "Pod":
            obj = self._with_claims(obj)
        super().mirror(obj, gone)

    def _with_slices(self, node):
        shown, name = copy.deepcopy(node), node["metadata"]["name"]
        for resource, driver in self.drivers.items():
            capacity, healthy = (int(node["status"][part].get(resource, 0)) for part in AMOUNTS)
            for part in AMOUNTS:
                shown["status"][part].pop(resource, None)
            devices = dra.cards(healthy) + dra.cards(capacity - healthy, first=healthy, taints=[TAINT])
            published = dra.resource_slice(name, driver, devices)
            self.see(
                (self.named("ResourceSlice", published["metadata"]["name"]) or published)
                | {"spec": published["spec"]}
            )
        return shown

    def _with_claims(self, pod):
        spec, namespace = pod["spec"], pod["metadata"]["namespace"]
        asked = {name: n for name, n in quantities.pod_requests(spec).items() if name in self.drivers}
        if asked and "resourceClaims" not in spec:
            requests = ((self.drivers[resource], count) for resource, count in asked.items())
            templates = [dra.template(f"{name}-{n}", namespace, dra.request(name, n)) for name, n in requests]
            spec["resourceClaims"] = [
                dra.entry(self.see(each), f"gpus-{n}") for n, each in enumerate(templates)
            ]
        shown = copy.deepcopy(pod)
        for container in (*shown["spec"]["containers"], *shown["spec"].get("initContainers", [])):
            for resource in asked:
                container["resources"].get("limits", {}).pop(resource, None)
        return shown


def resource_of(gpu_class):
    """The name that a test knows the class's GPUs by."""
    name, _, domain = gpu_class.dra.get("driver", "").partition(".")
    return gpu_class.resource_name or f"{domain}/{name}"


SOURCES = {"plugin": World, "dra": DraWorld}


@pytest.fixture
def claiming(db, monkeypatch):
    return ClaimingWorld(monkeypatch)


def pytest_generate_tests(metafunc):
    marks = {mark.name for mark in metafunc.definition.iter_markers()}
    if "both_sources" in marks and "plugin_only" not in marks and "world" in metafunc.fixturenames:
        metafunc.parametrize("world", SOURCES.values(), ids=SOURCES, indirect=True)
