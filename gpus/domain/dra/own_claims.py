"""The claims that gpuplane gives an annotated pod.

Admission only names one. The name says what it is for, and it is made when the pod has its node.
"""

import re
from collections.abc import Iterable, Iterator, Mapping

from msgspec.structs import replace

from clusters.objects import Json, names
from clusters.objects.facts import Pod
from clusters.objects.facts.devices import DRIVER, ClaimEntry, DeviceAsk
from gpus.domain.offers import Offer, Offers

# Kubernetes' limit for one claim.
MOST_DEVICES = 32
_ENTRY = "gpuplane-gpus-"
_NAME = re.compile(r"gpuplane\.([^.]+)\.([1-9][0-9]?)\.[^.]+")


def is_ours(entry_name: object) -> bool:
    return isinstance(entry_name, str) and entry_name.startswith(_ENTRY)


def entries(counts: Mapping[Offer, int], unique: str) -> list[Json]:
    """For a pod's `resourceClaims`."""
    return [
        {"name": f"{_ENTRY}{n}", "resourceClaimName": f"gpuplane.{offer.name}.{count}.{unique}-{n}"}
        for n, (offer, count) in enumerate(_in_parts(counts))
    ]


def ask_of(entry: ClaimEntry, offers: Offers) -> DeviceAsk | None:
    """What an entry of ours stands for while its claim doesn't exist."""
    match = _NAME.fullmatch(entry.claim) if is_ours(entry.name) else None
    offer = offers.by_name.get(match[1]) if match else None
    if not (match and offer and offer.dra) or offer.absent:
        return None
    return DeviceAsk(
        resource=offer.resource, count=int(match[2]), selection=offer.dra.selection, claim=entry.claim
    )


def giving_way(found: list[DeviceAsk], named: Iterable[ClaimEntry]) -> list[DeviceAsk]:
    """A pod can come before its own claim for the same GPUs. Ours, which its spec must keep, is then made empty."""
    ours = {entry.claim for entry in named if is_ours(entry.name)}
    brought = {ask.resource for ask in found if ask.claim not in ours}
    unmade = (ask.claim in ours and not ask.claim_uid and ask.resource in brought for ask in found)
    return [replace(ask, count=0) if is_spare else ask for ask, is_spare in zip(found, unmade, strict=True)]


def manifest(pod: Pod, ask: DeviceAsk, offers: Offers) -> Json:
    source = next(each for each in offers.from_dra.values() if each.resource == ask.resource)
    exactly = {
        "deviceClassName": source.device_class,
        "count": ask.count,
        "selectors": [{"cel": {"expression": " && ".join(map(_term, ask.selection.items()))}}],
    }
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": {
            "name": ask.claim,
            "namespace": pod.namespace,
            "labels": names.MANAGED_BY,
            "ownerReferences": [{"apiVersion": "v1", "kind": names.POD, "name": pod.name, "uid": pod.uid}],
        },
        "spec": {"devices": {"requests": [{"name": "gpus", "exactly": exactly}] if ask.count else []}},
    }


def _in_parts(counts: Mapping[Offer, int]) -> Iterator[tuple[Offer, int]]:
    for offer, count in counts.items():
        yield from ((offer, min(left, MOST_DEVICES)) for left in range(count, 0, -MOST_DEVICES))


def _term(wanted: tuple[str, str]) -> str:
    attribute, value = wanted
    if attribute == DRIVER:
        return f'device.driver == "{value}"'
    domain, _, name = attribute.partition("/")
    # To read an attribute that a device lacks is an error, which ends the whole allocation.
    return f'"{name}" in device.attributes["{domain}"] && string(device.attributes["{domain}"]["{name}"]) == "{value}"'
