"""Putting the webhooks and policies in a cluster, and taking them out.

The mutating configuration `gpuplane` owns the one that runs last. So whatever deletes the first takes the second
with it: an earlier release's processes, a command that one printed, or an account that may not touch the second.
"""

import time
from contextlib import suppress

from clusters.kube import Conflicting, Forbidden, Kube, NotFound, Resource, resource_of
from clusters.kube.resources import MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS
from clusters.objects import Json
from clusters.objects.names import LAST_WEBHOOKS
from clusters.objects.reading import dig
from gpus.admission import aks
from gpus.admission.enforcement import API, NAME, POLICIES

# What `uninstall` does, for a person to run.
UNINSTALL_COMMAND = (
    "kubectl delete --ignore-not-found validatingadmissionpolicybindings,validatingadmissionpolicies "
    f"{' '.join(POLICIES)} && kubectl delete --ignore-not-found "
    f"validatingwebhookconfigurations,mutatingwebhookconfigurations {NAME} {LAST_WEBHOOKS}"
)
# The API server gives no sign that it has loaded a new webhook configuration, so we wait this long.
TAKES_EFFECT_SECONDS = 0.5


def install(api: Kube, objects: list[Json]) -> None:
    """Takes `enforcement.manifests`. Returns once the API server has had time to take up a change to the pods
    that it sends us.
    """
    try:
        _install(api, *objects)
    except (Conflicting, NotFound):
        # AKS edits a configuration just after it is written, and the garbage collector deletes one without an owner.
        _install(api, *objects)


def uninstall(api: Kube) -> None:
    """Policies first, or they would refuse the pods that the webhooks no longer gate."""
    for plural in ("validatingadmissionpolicybindings", "validatingadmissionpolicies"):
        for name in POLICIES:
            _delete(api, Resource(API, plural), name)
    _delete(api, VALIDATING_WEBHOOKS, NAME)
    with suppress(Forbidden):
        _delete(api, MUTATING_WEBHOOKS, LAST_WEBHOOKS)
    _delete(api, MUTATING_WEBHOOKS, NAME)


def _install(api: Kube, last: Json, owner: Json, validating: Json, *policies: Json) -> None:
    try:
        before = _live(api, last)
    except Forbidden:
        before, after = _put_in_one(api, last, owner)
    else:
        after = _put_apart(api, last, owner, before)
    _put(api, validating, _live(api, validating))
    for policy in policies:
        api.put(policy)
    if dig(before, "webhooks") != after["webhooks"]:
        time.sleep(TAKES_EFFECT_SECONDS)


def _put_apart(api: Kube, last: Json, owner: Json, live_last: Json | None) -> Json:
    """The owner gives up the webhooks for new workloads only after the last configuration has them.

    Every API server learns of the two writes in that order. In between it calls gpuplane twice, which is safe.
    """
    live_owner = _live(api, owner)
    uid = (live_owner or _put(api, owner, None))["metadata"]["uid"]
    reference = {"apiVersion": API, "kind": owner["kind"], "name": NAME, "uid": uid}
    written = _put(api, last | {"metadata": last["metadata"] | {"ownerReferences": [reference]}}, live_last)
    if live_owner:
        _put(api, owner, live_owner)
    return written


def _put_in_one(api: Kube, last: Json, owner: Json) -> tuple[Json | None, Json]:
    """For an account with only the first release's rights. Returns the configuration before and after."""
    live = _live(api, owner)
    if live and _webhook_names(live) == _webhook_names(owner):
        # The right was taken away again. Left behind, the last one would refuse GPU pods once its key is old.
        api.delete(MUTATING_WEBHOOKS, NAME)
        live = None
    return live, _put(api, owner | {"webhooks": last["webhooks"] + owner["webhooks"]}, live)


def _webhook_names(configuration: Json) -> list[str]:
    return [webhook["name"] for webhook in configuration.get("webhooks") or []]


def _live(api: Kube, configuration: Json) -> Json | None:
    return api.find(resource_of(configuration), configuration["metadata"]["name"])


def _put(api: Kube, configuration: Json, live: Json | None) -> Json:
    """The API server stores nothing if this changes nothing."""
    return api.put_over(aks.with_additions(configuration, live), live)


def _delete(api: Kube, resource: Resource, name: str) -> None:
    # Looking first keeps a cluster in observe mode free of any write.
    if api.find(resource, name):
        api.delete(resource, name)
