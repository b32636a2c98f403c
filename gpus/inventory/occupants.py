"""The pods on a node, as the mirror has them."""

from dataclasses import dataclass

from clusters.objects.facts import Pod
from gpus.allocation import translated
from gpus.models import Attachment, GPUClass, Node


@dataclass(frozen=True)
class GPUPod:
    pod: Pod
    gpus: int
    # Without one, its GPUs count as used by others, and a drain leaves it alone.
    has_device: bool


@dataclass(frozen=True)
class Occupants:
    gpu_pods: list[GPUPod]
    # Those with no GPU, apart from DaemonSets' and static pods, which never leave.
    other_pods: list[Pod]

    @property
    def without_device(self) -> list[GPUPod]:
        return [each for each in self.gpu_pods if not each.has_device]


def of(node: Node) -> Occupants:
    offers = GPUClass.offers()
    attachments = Attachment.objects.filter(cluster=node.cluster_id, node=node.name)
    covered = set(attachments.values_list("pod_uid", flat=True))
    found = Occupants([], [])
    for pod in sorted(translated.pods_on(node.cluster_id, node.name, offers), key=lambda pod: pod.key):
        if gpus := sum(offers.units_in(pod.requests).values()):
            found.gpu_pods.append(GPUPod(pod, gpus, pod.uid in covered))
        elif not pod.is_node_bound:
            found.other_pods.append(pod)
    return found
