"""Group markers and PodGroups."""

from clusters.objects import Json, names
from clusters.objects.facts import groups
from clusters.objects.facts.groups import Marker
from clusters.objects.reading.paths import dig

_KUEUE, _LWS = "kueue.x-k8s.io", "leaderworkerset.sigs.k8s.io"


def membership(template: Json) -> Json | None:
    """By the first marker that it has. gpuplane's own annotations count even without a name, to be refused."""
    labels, notes = (dig(template, "metadata", part) or {} for part in ("labels", "annotations"))
    kueue_size, lws_size = notes.get(f"{_KUEUE}/pod-group-total-count"), notes.get(f"{_LWS}/size")
    ours = notes.get(names.GROUP, "").strip()
    markers = (
        (Marker.GPUPLANE, ours, notes.get(names.GROUP_SIZE, "")),
        (Marker.KUEUE, kueue_size and (notes | labels).get(f"{_KUEUE}/pod-group-name"), kueue_size),
        (Marker.LEADER_WORKER_SET, lws_size and labels.get(f"{_LWS}/group-key"), lws_size),
        (Marker.VOLCANO, notes.get("scheduling.k8s.io/group-name"), ""),
        (Marker.COSCHEDULING, labels.get("scheduling.x-k8s.io/pod-group"), ""),
        (Marker.KAI, notes.get("pod-group-name"), ""),
        (Marker.KUBERNETES, dig(template, "spec", "schedulingGroup", "podGroupName"), ""),
    )
    marker, name, size = next((found for found in markers if found[1]), markers[0])
    same_fabric = notes.get(names.SAME_FABRIC, "")
    if not (name or size or same_fabric):
        return None
    is_leader = marker == Marker.LEADER_WORKER_SET and labels.get(f"{_LWS}/worker-index") == "0"
    return {
        "marker": marker.value,
        "name": name,
        "size": size,
        "same_fabric": same_fabric,
        "is_leader": is_leader,
    }


def _min_member(obj: Json) -> Json:
    return {"size": dig(obj, "spec", "minMember") or 0}


def _min_count(obj: Json) -> Json:
    return {"size": dig(obj, "spec", "schedulingPolicy", "gang", "minCount") or 0}


READERS = dict.fromkeys(groups.POD_GROUPS.values(), _min_member) | {groups.KubernetesPodGroup: _min_count}
