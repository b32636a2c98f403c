"""The tolerations that a pod gets with its classes."""

from collections.abc import Iterable

from msgspec.structs import replace

from clusters.objects import Json
from clusters.objects.facts import Pod
from gpus.domain.offers import Offer


def tolerations_of(offers: Iterable[Offer]) -> list[Json]:
    return [toleration for offer in offers for toleration in offer.tolerations]


def with_tolerations(pod: Pod, tolerations: Iterable[Json]) -> Pod:
    merged = list(pod.scheduling.tolerations)
    for toleration in tolerations:
        if not is_among(toleration, merged):
            merged.append(toleration)
    if len(merged) == len(pod.scheduling.tolerations):
        return pod
    return replace(pod, scheduling=replace(pod.scheduling, tolerations=tuple(merged)))


def is_among(toleration: Json, others: Iterable[Json]) -> bool:
    return _spelled_out(toleration) in map(_spelled_out, others)


def _spelled_out(toleration: Json) -> Json:
    """The API server leaves out what is empty."""
    return {part: value for part, value in toleration.items() if value not in ("", None)}
