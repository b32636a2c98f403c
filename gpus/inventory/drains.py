"""How far a drain has come: what is still on the node, and what keeps it there."""

from collections.abc import Iterator
from dataclasses import dataclass

from clusters.models import Health, PassState
from gpus.allocation import devices
from gpus.domain.phases import DeviceType, Phase
from gpus.domain.wording import gpus
from gpus.inventory import maintenance, occupants
from gpus.inventory.occupants import GPUPod
from gpus.models import GPUDevice, Node


@dataclass(frozen=True)
class Remaining:
    subject: str
    message: str
    # It won't leave until someone acts, or something else changes.
    is_blocked: bool


@dataclass(frozen=True)
class Progress:
    remaining: list[Remaining]
    # Why gpuplane can't carry the drain on, or can't tell how it stands.
    stalled: str
    # Pods without GPUs, as namespace/name. A drain leaves them where they are.
    other_pods: list[str]

    @property
    def is_blocked(self) -> bool:
        return bool(self.stalled) or any(each.is_blocked for each in self.remaining)

    @property
    def is_safe_to_power_off(self) -> bool:
        return not (self.remaining or self.stalled)


def progress(node: Node) -> Progress:
    state = PassState.objects.select_related("cluster").get(cluster=node.cluster_id)
    found = occupants.of(node)
    # A DaemonSet's pod that no tenant pays for, such as an exporter, stays through any drain.
    leaving = [each for each in found.gpu_pods if each.has_device or not each.pod.is_node_bound]
    pods = [_of_pod(each, node, state.refused_evictions.get(each.pod.uid, "")) for each in leaving]
    remaining = [*pods, *_of_devices(node, {each.pod.uid for each in leaving})]
    return Progress(remaining, _stall(node, state), [pod.key for pod in found.other_pods])


def _stall(node: Node, state: PassState) -> str:
    if not node.draining_since:
        return "It isn't being drained."
    if not state.cluster.is_enforced:
        return f"{state.cluster} is in observe mode, so nothing is evicted or moved."
    if state.health != Health.HEALTHY:
        return f"Passes over {state.cluster} aren't succeeding, so what is known of the node may be old."
    return ""


def _of_pod(found: GPUPod, node: Node, refusal: str) -> Remaining:
    pod, subject = found.pod, f"Pod {found.pod.key}"
    if pod.terminating and not node.ready:
        return Remaining(subject, "Its node is down, so only a forced deletion ends it.", True)
    if pod.terminating:
        return Remaining(subject, "It is stopping.", False)
    if not found.has_device:
        return Remaining(subject, "It has no device, so gpuplane doesn't evict it. Stop it yourself.", True)
    if pod.is_node_bound:
        return Remaining(subject, "A DaemonSet's or static pod isn't evicted. Stop it yourself.", True)
    if refusal:
        return Remaining(
            subject, f"Its eviction is refused, and tried again. Kubernetes says: {refusal}", True
        )
    return Remaining(
        subject, "It is being evicted." if node.draining_since else "A drain would evict it.", False
    )


def _of_devices(node: Node, listed_pods: set[str]) -> Iterator[Remaining]:
    """A Lost device has nothing on the node any more, unless its pod does."""
    for device in maintenance.devices_on(node).exclude(phase=Phase.LOST):
        goes_with_listed_pod = device.attachment and device.attachment.pod_uid in listed_pods
        if _outlives_its_workload(device) or not goes_with_listed_pod:
            yield Remaining(f"Device {device.tenant}/{device}", *outlook(device))


def _outlives_its_workload(device: GPUDevice) -> bool:
    return device.type == DeviceType.HELD and not device.released_at


def outlook(device: GPUDevice) -> tuple[str, bool]:
    """What a drain does with it, and whether that is blocked."""
    user = device.attachment or (device.occupied and "what runs inside it")
    if not _outlives_its_workload(device):
        return f"It goes when {user} has ended.", False
    if not devices.destinations(device):
        wanted = gpus(device.count, f"free {device.gpu_class}")
        return f"It has nowhere to go: no other node has {wanted}. Make room, or release it.", True
    if user:
        return f"It moves once {user} has ended.", False
    return "It moves to a node with free GPUs, once one has the CPU, memory and volumes for it.", False
