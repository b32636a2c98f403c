"""The ways to put a pod in a group."""

from clusters.mirror import kind_of
from clusters.objects import names
from clusters.objects.facts.groups import KubernetesPodGroup, Marker
from controlplane.sandbox import manifests

KUEUE, LWS = "kueue.x-k8s.io", "leaderworkerset.sigs.k8s.io"


def marked(pod, marker, group, size):
    labels, annotations = {
        Marker.GPUPLANE: ({}, {names.GROUP: group, names.GROUP_SIZE: str(size)}),
        Marker.KUEUE: ({f"{KUEUE}/pod-group-name": group}, {f"{KUEUE}/pod-group-total-count": str(size)}),
        Marker.LEADER_WORKER_SET: ({f"{LWS}/group-key": group}, {f"{LWS}/size": str(size)}),
        Marker.VOLCANO: ({}, {"scheduling.k8s.io/group-name": group}),
        Marker.COSCHEDULING: ({"scheduling.x-k8s.io/pod-group": group}, {}),
        Marker.KAI: ({}, {"pod-group-name": group}),
        Marker.KUBERNETES: ({}, {}),
    }[marker]
    for part, more in (("labels", labels), ("annotations", annotations)):
        pod["metadata"][part] = pod["metadata"].get(part, {}) | more
    if marker == Marker.KUBERNETES:
        pod["spec"]["schedulingGroup"] = {"podGroupName": group}
    return pod


def pod_group(kind, name, namespace, size):
    spec = (
        {"schedulingPolicy": {"gang": {"minCount": size}}}
        if kind is KubernetesPodGroup
        else {"minMember": size}
    )
    return manifests.manifest(kind_of(kind).resource.api_version, "PodGroup", name, namespace, spec=spec)
