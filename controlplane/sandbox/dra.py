"""DRA objects for the demo and tests, shaped like NVIDIA's. They stand in for a driver, and none runs."""

from collections.abc import Iterable, Mapping
from typing import Any

from controlplane.sandbox import manifests
from controlplane.sandbox.kube import Json, Objects

API = "resource.k8s.io/v1"
NVIDIA = "gpu.nvidia.com"
ENTRY = "gpus"


def has(driver: str, **attributes: str) -> str:
    """A CEL expression."""
    terms = (f"device.attributes['{driver}'].{name} == '{value}'" for name, value in attributes.items())
    return " && ".join([f"device.driver == '{driver}'", *terms])


def device_class(name: str, expression: str, **spec: Any) -> Json:
    return manifests.manifest(API, "DeviceClass", name, spec={"selectors": _selectors(expression)} | spec)


def device(name: str, attributes: Mapping[str, str], memory: str = "80Gi", **fields: Any) -> Json:
    typed = {key: {"string": value} for key, value in attributes.items()}
    return {"name": name, "attributes": typed, "capacity": {"memory": {"value": memory}}} | fields


def cards(count: int, product: str = "NVIDIA L40S", first: int = 0, **fields: Any) -> Objects:
    attributes = {"type": "gpu", "productName": product}
    return [device(f"gpu-{number}", attributes, **fields) for number in range(first, first + count)]


def resource_slice(
    node: str, driver: str, devices: Iterable[Json], *, name: str = "", generation: int = 1, of: int = 1
) -> Json:
    """One of the `of` slices in the node's pool."""
    pool = {"name": node, "generation": generation, "resourceSliceCount": of}
    spec = {"driver": driver, "nodeName": node, "pool": pool, "devices": list(devices)}
    return manifests.manifest(API, "ResourceSlice", name or f"{node}-{driver}", spec=spec)


def request(
    device_class_name: str, count: int = 1, expression: str = "", name: str = ENTRY, **fields: Any
) -> Json:
    exactly = {"deviceClassName": device_class_name, "selectors": _selectors(expression)} | fields
    return {"name": name, "exactly": exactly | ({} if "allocationMode" in fields else {"count": count})}


def claim(name: str, namespace: str, *requests: Json) -> Json:
    return manifests.manifest(API, "ResourceClaim", name, namespace, spec=_asking(requests))


def template(name: str, namespace: str, *requests: Json) -> Json:
    return manifests.manifest(API, "ResourceClaimTemplate", name, namespace, spec={"spec": _asking(requests)})


def entry(source: Json, name: str = ENTRY) -> Json:
    """How a pod's `resourceClaims` names a claim or a template."""
    field = "resourceClaimName" if source["kind"] == "ResourceClaim" else "resourceClaimTemplateName"
    return {"name": name, field: source["metadata"]["name"]}


def pod(name: str, *sources: Json, **template_fields: Any) -> Json:
    """In the namespace of the claims and templates that it uses. Takes the options of `manifests.pod`."""
    entries = [entry(source, f"{ENTRY}-{number}") for number, source in enumerate(sources)]
    namespace = sources[0]["metadata"]["namespace"]
    built = manifests.pod(name, namespace, resourceClaims=entries, **template_fields)
    built["spec"]["containers"][0]["resources"]["claims"] = [{"name": each["name"]} for each in entries]
    return built


def _selectors(expression: str) -> Objects:
    return [{"cel": {"expression": expression}}] if expression else []


def _asking(requests: Iterable[Json]) -> Json:
    return {"devices": {"requests": list(requests)}}
