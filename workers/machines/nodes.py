"""A machine's Node: finding it, emptying it and deleting it."""

from datetime import timedelta

from django.utils import timezone

from clusters import kube
from clusters.kube import KubeError, Unreachable, connection
from clusters.models import Cluster, Feed
from clusters.objects import reading
from clusters.objects.facts import Node, Pod
from core.wording import some
from gpus.allocation import translated
from gpus.models import GPUDevice

MIRROR_TRUSTED_FOR = timedelta(minutes=1)


def find(cluster: Cluster, provider_id: str) -> Node | None:
    """By provider id, since any machine can call itself by any name. Raises if the mirror is stale."""
    if not is_mirrored(cluster):
        raise Unreachable(f"The nodes of {cluster} have not been read lately.")
    return last_seen(cluster, provider_id)


def last_seen(cluster: Cluster, provider_id: str) -> Node | None:
    known = translated.nodes(cluster.pk) if provider_id else ()
    return next((node for node in known if node.provider_id == provider_id), None)


def is_mirrored(cluster: Cluster) -> bool:
    feeds = Feed.objects.filter(cluster=cluster, kind=kube.NODES.plural)
    return feeds.filter(synced_at__isnull=False, fresh_until__gt=timezone.now() - MIRROR_TRUSTED_FOR).exists()


def device_names(cluster: Cluster, name: str) -> str:
    devices = GPUDevice.objects.filter(cluster=cluster, node=name, spot=False).order_by("created_at")
    return some([f"{tenant}/{device}" for tenant, device in devices.values_list("tenant__name", "name")])


def pods_on(cluster: Cluster, node: Node) -> list[Pod]:
    listed = connection.connect(cluster).list(kube.PODS, fieldSelector=f"spec.nodeName={node.name}")
    return [pod for pod in (reading.read(Pod, obj) for obj in listed) if pod.is_live]


def drain(cluster: Cluster, node: Node) -> str:
    """Cordons the Node and evicts its pods. Returns what still blocks the drain, if anything."""
    api = connection.connect(cluster)
    if not node.cordoned:
        api.patch(kube.NODES, node.name, "", {"metadata": {"uid": node.uid}, "spec": {"unschedulable": True}})
    if not node.ready:
        # Nothing on a dead Node can stop gracefully. Its pods go when the Node does.
        return ""
    blockers = []
    for pod in pods_on(cluster, node):
        if pod.is_node_bound:
            continue
        try:
            if not pod.terminating:
                api.evict(pod.name, pod.namespace, pod.uid)
            blockers.append(f"{pod.key} (stopping)")
        except Unreachable:
            raise
        except KubeError as error:
            blockers.insert(0, f"{pod.key} ({error})")
    return some(blockers)


def delete(cluster: Cluster, node: Node) -> None:
    connection.connect(cluster).delete(kube.NODES, node.name, uid=node.uid)
