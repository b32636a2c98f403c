"""The checks that keep a sold driver's devices from any claim that gpuplane hasn't counted.

A gate is not enough. A tenant can replace a claim or a template after the pod has passed it, and a DeviceClass can
reach cards by selectors that gpuplane can't read. So these go by what the scheduler is about to allocate.
"""

import json
from collections.abc import Collection

from clusters.objects import names

_MADE_BY_A_SCHEDULER = "resource.kubernetes.io/extended-resource-claim"
_FINALIZER = "resource.kubernetes.io/delete-protection"

IS_A_CLAIM = "request.resource.resource == 'resourceclaims'"


def beside(
    others: list[tuple[str, str]], drivers: Collection[str], is_a_scheduler: str
) -> list[tuple[str, str]]:
    """They join a policy that exists anyway, since a cluster lets gpuplane change its policies only by name."""
    return [
        *((message, f"{IS_A_CLAIM} || ({cel})") for message, cel in others),
        *((message, f"!({IS_A_CLAIM}) || ({cel})") for message, cel in _checks(drivers, is_a_scheduler)),
    ]


def _checks(drivers: Collection[str], is_a_scheduler: str) -> list[tuple[str, str]]:
    """Each is a message, and what must hold of a write to a claim or its status."""
    cleared = f"{{0}}.metadata.?annotations[?'{names.CLEARED_FOR}'].orValue('')".format
    for_a_gated_pod = f"{{0}}.metadata.?annotations[?'{_MADE_BY_A_SCHEDULER}'].hasValue()".format
    users = "{0}.?status.?reservedFor.orValue([])".format
    is_protected = f"('{_FINALIZER}' in {{0}}.metadata.?finalizers.orValue([]))".format
    results = "object.?status.?allocation.?devices.?results.orValue([])"
    has_gpus = f"oldObject != null && {results}.exists(r, r.driver in {json.dumps(list(drivers))})"
    is_allowed = f"{cleared('oldObject')}.contains(u.uid) || {users('oldObject')}.exists(o, o.uid == u.uid)"
    return [
        (
            f"Only gpuplane may set {names.CLEARED_FOR}.",
            f"{cleared('object')} == '' || (oldObject != null && {cleared('object')} == {cleared('oldObject')})",
        ),
        (
            f"Only a scheduler may set {_MADE_BY_A_SCHEDULER}.",
            f"!{for_a_gated_pod('object')} || (oldObject != null && {for_a_gated_pod('oldObject')})"
            f" || {is_a_scheduler}",
        ),
        (
            "gpuplane has not given this pod the GPUs of this claim. Delete the pod and create it again.",
            f"!({has_gpus}) || {for_a_gated_pod('oldObject')} || {users('object')}.all(u, {is_allowed})",
        ),
        (
            # Without its claim, the scheduler would give a running pod's cards to another.
            "A claim keeps its finalizer for as long as it has GPUs. Delete the pods that use it.",
            f"!({has_gpus}) || {is_protected('object')} || !{is_protected('oldObject')}",
        ),
    ]
