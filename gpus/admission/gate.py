"""Opening the gate at which admission has put a pod. Each write is safe to repeat."""

from collections.abc import Iterable
from contextlib import suppress

from clusters import kube, matching
from clusters.kube import Conflicting, Kube
from clusters.kube.resources import RESOURCE_CLAIMS
from clusters.objects import Json, names
from clusters.objects.facts import Pod
from clusters.objects.names import REQUIRED
from gpus.domain.dra import own_claims
from gpus.domain.ledger_rows import Attachment
from gpus.domain.offers import Offers
from gpus.domain.tolerations import with_tolerations

_OPEN_GATE = {"schedulingGates": [{"name": names.GATE, "$patch": "delete"}]}


def ungate(api: Kube, pod: Pod) -> None:
    _patch(api, pod, {}, _OPEN_GATE)


def pin(api: Kube, pod: Pod, attachment: Attachment, tolerations: Iterable[Json] = ()) -> None:
    """One patch narrows the pod to its node and opens the gate, so the scheduler never sees it unpinned."""
    terms = matching.pinned(pod.scheduling.node_terms, attachment.node)
    affinity = {"affinity": {"nodeAffinity": {REQUIRED: {"nodeSelectorTerms": terms}}}}
    _patch(api, pod, _stamp(attachment), affinity | _tolerating(pod, tolerations) | _OPEN_GATE)


def clear_claims(api: Kube, pod: Pod, for_uids: Iterable[str], offers: Offers) -> None:
    """Lets the scheduler allocate the very claims that were counted, and makes those that are gpuplane's to make."""
    cleared = {"annotations": {names.CLEARED_FOR: ",".join(sorted(for_uids))}}
    for ask in {ask.claim: ask for ask in pod.device_asks if ask.claim}.values():
        if ask.claim_uid:
            api.patch(
                RESOURCE_CLAIMS, ask.claim, pod.namespace, {"metadata": cleared | {"uid": ask.claim_uid}}
            )
            continue
        claim = own_claims.manifest(pod, ask, offers)
        # If somebody else has taken the name, theirs stays uncleared.
        with suppress(Conflicting):
            api.create(RESOURCE_CLAIMS, claim | {"metadata": claim["metadata"] | cleared})


def bind(api: Kube, pod: Pod, attachment: Attachment, tolerations: Iterable[Json] = ()) -> None:
    """For a pod that has no gate, and so can't be pinned any more."""
    _patch(api, pod, _stamp(attachment), _tolerating(pod, tolerations))
    binding = {
        "metadata": {"name": pod.name, "uid": pod.uid},
        "target": {"kind": "Node", "name": attachment.node},
    }
    with suppress(Conflicting):
        api.request("POST", kube.PODS.path(pod.name, pod.namespace, "binding"), binding)


def _stamp(attachment: Attachment) -> Json:
    return {"annotations": {names.ATTACHMENT: str(attachment.id)}}


def _tolerating(pod: Pod, tolerations: Iterable[Json]) -> Json:
    """Admission adds a class's tolerations, but a pass may have chosen another class since."""
    merged = with_tolerations(pod, tolerations).scheduling.tolerations
    return {} if merged == pod.scheduling.tolerations else {"tolerations": merged}


def _patch(api: Kube, pod: Pod, metadata: Json, spec: Json) -> None:
    # A UID can't change, so the patch fails on a successor of the same name.
    patch = {"metadata": metadata | {"uid": pod.uid}, "spec": spec}
    api.patch(kube.PODS, pod.name, pod.namespace, patch, kube.STRATEGIC)
