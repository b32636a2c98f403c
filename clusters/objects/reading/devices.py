"""The objects of Dynamic Resource Allocation."""

from collections import Counter
from collections.abc import Iterator

from clusters.objects import Json, quantities
from clusters.objects.facts import devices
from clusters.objects.facts.devices import DRIVER, Selection, qualified
from clusters.objects.reading import device_selectors
from clusters.objects.reading.paths import dig, is_terminating

_KEEPS_CLAIMS_OFF = ("NoSchedule", "NoExecute")


def entries(workload: Json) -> list[Json]:
    """`workload` is a pod, a VMI or a VM's template."""
    statuses = dig(workload, "status", "resourceClaimStatuses") or []
    made = {each["name"]: each.get("resourceClaimName") for each in statuses}
    return [
        {
            "name": entry["name"],
            "claim": entry.get("resourceClaimName") or made.get(entry["name"]) or "",
            "template": entry.get("resourceClaimTemplateName") or "",
        }
        for entry in dig(workload, "spec", "resourceClaims") or []
        # A status that names no claim says that none is needed.
        if made.get(entry["name"], True)
    ]


def extended_resources(pod: Json, requests: quantities.Amounts) -> Json:
    spec, mappings = pod["spec"], dig(pod, "status", "extendedResourceClaimStatus", "requestMappings") or []
    containers = [*inits, *(spec.get("containers") or [])] if (inits := spec.get("initContainers")) else []
    each_apart = sum(
        (Counter(quantities.requests_of(each.get("resources"))) for each in containers), Counter[str]()
    )
    return {
        "served_from_dra": sorted({each["resourceName"] for each in mappings}),
        "schedulers_claim": dig(pod, "status", "extendedResourceClaimStatus", "resourceClaimName") or "",
        "handed_on": sorted(
            name for name, n in each_apart.items() if "/" in name and n > requests.get(name, 0)
        ),
    }


def _device_class(obj: Json) -> Json:
    selection, is_understood = device_selectors.read(dig(obj, "spec", "selectors"))
    return {
        "selection": selection,
        "is_understood": is_understood,
        "extended_resource": dig(obj, "spec", "extendedResourceName") or "",
    }


def _slice(obj: Json) -> Json:
    spec, pool = obj["spec"], obj["spec"]["pool"]
    return {
        "driver": spec["driver"],
        "node": spec.get("nodeName") or "",
        "pool": pool["name"],
        "generation": pool.get("generation") or 0,
        "slice_count": pool["resourceSliceCount"],
        "devices": [_device(each, spec["driver"]) for each in spec.get("devices") or []],
    }


def _device(device: Json, driver: str) -> Json:
    return {
        "name": device["name"],
        "attributes": _attributes(device.get("attributes") or {}, driver),
        "is_tainted": any(taint.get("effect") in _KEEPS_CLAIMS_OFF for taint in device.get("taints") or []),
        "counter_sets": [each["counterSet"] for each in device.get("consumesCounters") or []],
        "memory": quantities.amount(quantities.MEMORY, dig(device, "capacity", "memory", "value") or 0),
    }


def _attributes(typed: Json, driver: str) -> Selection:
    """As CEL's `string` gives them. It takes no version, so no class can ask for one."""
    found = {DRIVER: driver}
    for name, value in typed.items():
        if "string" in value:
            found[qualified(name, driver)] = value["string"]
        elif (plain := value.get("int", value.get("bool"))) is not None:
            found[qualified(name, driver)] = str(plain).lower()
    return found


def _taint_rule(obj: Json) -> Json:
    selector = dig(obj, "spec", "deviceSelector") or {}
    return {part: selector.get(part) or "" for part in ("driver", "pool", "device")} | {
        "keeps_claims_off": dig(obj, "spec", "taint", "effect") in _KEEPS_CLAIMS_OFF
    }


def _requests(spec: Json | None) -> Iterator[Json]:
    for request in dig(spec, "devices", "requests") or []:
        for part in request.get("firstAvailable") or [request["exactly"]]:
            flaws = {
                "firstAvailable": request.get("firstAvailable"),
                "adminAccess": part.get("adminAccess"),
                f"allocationMode: {part.get('allocationMode')}": part.get("allocationMode")
                not in (None, "ExactCount"),
            }
            yield {
                "name": request["name"],
                "device_class": part["deviceClassName"],
                "count": part.get("count") or 1,
                "selection": device_selectors.read(part.get("selectors"))[0],
                "likenesses": device_selectors.likenesses(part.get("selectors")),
                "uncountable": next((field for field, is_set in flaws.items() if is_set), ""),
            }


def _claim(obj: Json) -> Json:
    results = dig(obj, "status", "allocation", "devices", "results") or []
    return {
        "requests": list(_requests(obj.get("spec"))),
        "allocated": [
            {
                "request": each["request"].partition("/")[0],
                "device": f"{each['driver']}/{each['pool']}/{each['device']}",
            }
            for each in results
            if not each.get("adminAccess")
        ],
        "terminating": is_terminating(obj),
        "reserved_for": [each["uid"] for each in dig(obj, "status", "reservedFor") or []],
    }


READERS = {
    devices.DeviceClass: _device_class,
    devices.ResourceSlice: _slice,
    devices.DeviceTaintRule: _taint_rule,
    devices.AlphaDeviceTaintRule: _taint_rule,
    devices.ResourceClaim: _claim,
    devices.ClaimTemplate: lambda obj: {"requests": list(_requests(dig(obj, "spec", "spec")))},
}
