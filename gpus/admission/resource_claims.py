"""DRA at admission. It only refuses early what it can: the claims that exist when a pass looks are the authority."""

import secrets
from collections.abc import Mapping
from functools import partial
from typing import TypeVar

from msgspec.structs import replace

from clusters import rights
from clusters.kube import KubeError, connection
from clusters.kube.resources import CLAIM_TEMPLATES, RESOURCE_CLAIMS
from clusters.objects.facts import Runnable
from clusters.objects.facts.devices import ClaimEntry, ClaimTemplate, ResourceClaim
from clusters.objects.reading import Malformed, dig, read
from gpus.admission.review import Review
from gpus.allocation import grants, translated
from gpus.domain import asks
from gpus.domain.dra import demand, own_claims
from gpus.domain.offers import Offer
from gpus.domain.reasons import Reason

W = TypeVar("W", bound=Runnable)

# Each is a call to the API server, which is waiting for us. The rest are left to the pass.
MOST_READS = 8


def counted(review: Review, workload: W) -> W:
    """With what its claims ask for. They are read live, since they are often made a moment before it."""
    if not review.offers.from_dra:
        return workload
    catalogue = translated.catalogue(review.cluster.pk, review.offers)
    entries = workload.resource_claims[:MOST_READS] if catalogue.drivers else ()
    found = {entry: _read(review, workload.namespace, entry) for entry in entries}
    nodes = partial(translated.nodes, review.cluster.pk, review.offers)
    workload = demand.before_start(workload, found.get, catalogue, nodes)
    if (holdup := demand.holdup_of(workload)) and holdup.reason != Reason.CLAIM_NOT_READY:
        raise grants.refusal(holdup)
    return workload


def without_ours(review: Review, workload: W) -> W:
    """A copy of a pod must not share the claim that gpuplane gave the original."""
    if not any(own_claims.is_ours(entry.name) for entry in workload.resource_claims):
        return workload
    spec = review.obj["spec"]
    lists = {("resourceClaims",): spec["resourceClaims"]} | {
        (kind, index, "resources", "claims"): used
        for kind in ("containers", "initContainers")
        for index, container in enumerate(spec.get(kind) or [])
        if (used := dig(container, "resources", "claims"))
    }
    for path, listed in lists.items():
        review.put("spec", *path, value=[each for each in listed if not own_claims.is_ours(each.get("name"))])
    kept = (entry for entry in workload.resource_claims if not own_claims.is_ours(entry.name))
    return replace(workload, resource_claims=tuple(kept))


def give(review: Review, counts: Mapping[Offer, int]) -> None:
    """To the pod's first container."""
    present = translated.catalogue(review.cluster.pk, review.offers).device_classes
    for offer in counts:
        if offer.dra and offer.dra.device_class not in present:
            lack = (
                "may not read them"
                if rights.lack_of(rights.DRA, review.cluster)
                else "sees none of that name"
            )
            raise asks.invalid(
                f"The class {offer.name} needs the DeviceClass {offer.dra.device_class}, and in this cluster "
                f"gpuplane {lack}. Ask your hoster."
            )
    spec, entries = review.obj["spec"], own_claims.entries(counts, secrets.token_hex(5))
    used = dig(spec["containers"][0], "resources", "claims") or []
    review.put("spec", "resourceClaims", value=[*(spec.get("resourceClaims") or []), *entries])
    review.put(
        "spec", "containers", 0, "resources", "claims", value=[*used, *({"name": e["name"]} for e in entries)]
    )


def _read(review: Review, namespace: str, entry: ClaimEntry) -> ResourceClaim | None:
    resource, kind = (RESOURCE_CLAIMS, ResourceClaim) if entry.claim else (CLAIM_TEMPLATES, ClaimTemplate)
    if not (name := entry.claim or entry.template):
        return None
    try:
        found = connection.connect(review.cluster).find(resource, name, namespace)
        return read(kind, found) if found else None
    except (KubeError, Malformed):
        return None
