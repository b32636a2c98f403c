"""The checks that keep a GPU pod's containers from running on after the pod has gone.

A kubelet never shortens a stop that it has begun. If the pod is then deleted by force, its containers run out their
grace unbilled, while their GPUs count as free. These checks bound that by Kubernetes' usual grace.
"""

from clusters.objects import names
from clusters.objects.facts.workloads import USUAL_GRACE_SECONDS as USUAL

_IS_AN_EVICTION = "request.?subResource.orValue('') == 'eviction'"
# -1 where the request names none.
_ASKED = (
    f"({_IS_AN_EVICTION} ? object.?deleteOptions.?gracePeriodSeconds.orValue(-1)"
    " : request.?options.?gracePeriodSeconds.orValue(-1))"
)
_OWN = f"oldObject.spec.?terminationGracePeriodSeconds.orValue({USUAL})"
_HAS_GPUS = (
    f"oldObject.metadata.?annotations[?'{names.ATTACHMENT}'].hasValue() && has(oldObject.spec.nodeName)"
    " && !(oldObject.?status.?phase.orValue('') in ['Succeeded', 'Failed'])"
)
_STOPS_SLOWLY = (
    f"{_OWN} > {USUAL} || (oldObject.spec.containers + oldObject.spec.?initContainers.orValue([])).exists(c,"
    f" c.?livenessProbe.?terminationGracePeriodSeconds.orValue(0) > {USUAL}"
    f" || c.?startupProbe.?terminationGracePeriodSeconds.orValue(0) > {USUAL})"
)
# Its node is lost, so no kubelet will finish the deletion.
_IS_STRANDED = (
    "oldObject.?status.?conditions.orValue([]).exists(c, c.?reason.orValue('') == 'DeletionByTaintManager')"
)
# As kubelets, Kubernetes' controllers and the hoster may.
_MAY_DELETE_EVERYWHERE = "authorizer.group('').resource('pods').check('delete').allowed()"

IS_USUAL = f"{_ASKED} != 0 && {_ASKED} <= {USUAL}"
# Each is a message, and what must hold of a deletion or an eviction that is not usual.
CHECKS = [
    (message, f"!({is_barred}) || {_MAY_DELETE_EVERYWHERE}")
    for message, is_barred in (
        (
            f"A GPU pod with a grace of over {USUAL} s can't be deleted by force, since its containers could keep "
            "the GPUs for that long. Use --grace-period=1. If it is stopping already, wait for it.",
            f"!({_IS_AN_EVICTION}) && {_ASKED} == 0 && {_HAS_GPUS} && ({_STOPS_SLOWLY}) && !{_IS_STRANDED}",
        ),
        (
            f"A GPU pod can't be deleted with a grace that is longer than both its own and {USUAL} s.",
            f"!({_IS_AN_EVICTION}) && {_ASKED} > {_OWN} && {_HAS_GPUS}",
        ),
        (
            # A policy doesn't see the pod that is evicted.
            f"An eviction here may name a grace of 1 to {USUAL} s, or none. For another, delete the pod.",
            _IS_AN_EVICTION,
        ),
    )
]
