"""GPU sharing by HAMi or KAI, which gpuplane can neither count nor place."""

import re
from collections.abc import Collection

from clusters.objects import Json
from clusters.objects.facts import Pod
from clusters.objects.reading import dig
from gpus.admission.checks.findings import named

# HAMi's device plugins list a node's cards under such an annotation, one for each vendor.
_HAMI_CARDS = re.compile(r"hami\.io/node-.*register")
_HAMI_RESOURCES = {"nvidia.com/gpumem", "nvidia.com/gpumem-percentage", "nvidia.com/gpucores"}
_KAI_ASKS = {"gpu-fraction", "gpu-memory"}
# On the pods that share a card, and on the pod with which KAI reserves it.
_KAI_CARD_LABEL = "runai-gpu-group"


def is_hami_node(node: Json) -> bool:
    return any(map(_HAMI_CARDS.match, dig(node, "metadata", "annotations") or {}))


def shares_by_kai(pod: Pod, obj: Json) -> bool:
    asks = not _KAI_ASKS.isdisjoint(dig(obj, "metadata", "annotations") or {})
    return _KAI_CARD_LABEL in pod.labels or (asks and pod.needs_scheduler)


def hami(nodes: Collection[str], pods: Collection[Pod]) -> str:
    said = []
    if nodes:
        said.append(
            f"HAMi shares the GPUs of {named(nodes)}. It advertises each card several times, so a class there "
            "would sell one card as many."
        )
    if asking := named(pod.key for pod in pods if not _HAMI_RESOURCES.isdisjoint(pod.requests)):
        said.append(
            f"{asking} asked for HAMi's GPU memory or cores, which no node advertises. gpuplane never places "
            "such a pod."
        )
    if said:
        said.append("gpuplane doesn't work with HAMi. To sell parts of cards, use MIG or time slicing.")
    return " ".join(said)


def kai(pods: Collection[str]) -> str:
    found = named(pods)
    return found and (
        f"KAI's GPU sharing is used by {found}. gpuplane doesn't work with it: a sharing pod asks for no GPU, so "
        "it is neither counted nor billed, and enforcing refuses KAI's reservation pods, which set nodeName. "
        "Exempting their namespace would let them take held GPUs. Turn it off with global.gpuSharing=false."
    )
