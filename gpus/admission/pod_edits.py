"""Letting a pod's own manifest be applied again.

That would take away what gpuplane added to the pod, which the API server refuses, so it is put back. Nothing is
enforced here: if gpuplane doesn't answer, the edit goes on as it was sent.
"""

from clusters import matching
from clusters.objects import Json, names
from clusters.objects.reading import dig
from gpus.admission import spread
from gpus.admission.review import Review
from gpus.domain.tolerations import is_among, tolerations_of

_TERMS = ("spec", "affinity", "nodeAffinity", names.REQUIRED, "nodeSelectorTerms")


def admit(review: Review) -> None:
    old = review.request["oldObject"]
    _keep_tolerations(review, old)
    _keep_pin(review, old)
    spread.keep_prepared(review, old)


def _keep_tolerations(review: Review, old: Json) -> None:
    """Only a class's: to drop one of the pod's own stays the error that it is without gpuplane."""
    of_classes = tolerations_of(review.offers.all)
    had, sent = (dig(pod, "spec", "tolerations") or [] for pod in (old, review.obj))
    dropped = [each for each in had if is_among(each, of_classes) and each not in sent]
    if dropped:
        # In the old order, or the same manifest would count as a change.
        merged = [each for each in had if each in sent or each in dropped]
        review.put("spec", "tolerations", value=merged + [each for each in sent if each not in had])


def _keep_pin(review: Review, old: Json) -> None:
    had = dig(old, *_TERMS)
    last = (had[0].get("matchFields") or [{}])[-1] if had else {}
    if any(matching.pinned(dig(review.obj, *_TERMS), node) == had for node in last.get("values") or ()):
        review.put(*_TERMS, value=had)
