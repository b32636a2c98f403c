"""A workload's phase, and what holds it up. Neither depends on the time, so a row changes only with its facts."""

import re
from typing import NamedTuple

from clusters.objects.facts import Pod, Runnable, Vm, Vmi
from clusters.objects.facts.workloads import Trouble
from gpus.domain.keys import key_of
from gpus.domain.ledger_rows import Attachment, Device
from gpus.domain.phases import Phase, WorkloadPhase
from gpus.domain.reasons import Reason, Wait
from gpus.planner.observing.lost_capacity import MESSAGES
from gpus.planner.state.snapshot import Snapshot

BILLED = "Its GPUs are billed meanwhile."
BEING_STOPPED = (Reason.HOLD_ENDING, Reason.RECLAIMED, Reason.RECALLED)
# The kubelet goes from one to the other and back with every try.
PULL_FAILED, PULL_BACK_OFF = "ErrImagePull", "ImagePullBackOff"
_OF_SUSPENSION = re.compile(r"The tenant \S+ is suspended\.")
_SUSPENSION_IS_OVER = (
    "Its last start was refused during a suspension that no longer applies. "
    "KubeVirt tries again after a backoff. To hurry that, stop it and start it."
)
_NAME = re.compile(r"[a-z0-9](?:[a-z0-9.-]*[a-z0-9])?")


class State(NamedTuple):
    phase: WorkloadPhase
    reason: str = ""
    message: str = ""


def of_vm_without_instance(view: Snapshot, key: str, vm: Vm | None) -> State:
    if vm and vm.failure:
        return State(WorkloadPhase.WAITING, Reason.START_REFUSED, _last_refusal(view, vm))
    if _live_pods(view, key):
        return State(WorkloadPhase.STOPPING)
    if vm and vm.trouble:
        phase = WorkloadPhase.WAITING if vm.meant_to_run else WorkloadPhase.STOPPED
        return State(phase, vm.trouble.reason, _quoted(view, "KubeVirt", vm.trouble))
    return State(WorkloadPhase.STOPPED)


def of_instance(
    view: Snapshot, instance: Runnable, vm: Vm | None, attachment: Attachment | None, wait: Wait | None
) -> State:
    pods = _live_pods(view, key := key_of(instance))
    devices = view.devices.where("attachment", attachment.id) if attachment else ()
    if lost := next((d for d in devices if d.phase == Phase.LOST and view.is_pinned(d)), None):
        return _on_lost_node(instance, lost)
    of_pod = next(filter(None, (pod.trouble for pod in pods)), None)
    is_up = _is_up(instance, pods)
    of_guest = instance.trouble or (vm.trouble if vm and not is_up else None)
    if wait and wait.reason in BEING_STOPPED:
        return State(WorkloadPhase.STOPPING, wait.reason, wait.message)
    if wait:
        is_quoting = wait.reason == Reason.SCHEDULER_REFUSED
        message = _without_nodes(view, wait.message) if is_quoting else wait.message
        if of_guest and not pods:
            message += f" {_quoted(view, 'KubeVirt', of_guest)}"
        return State(WorkloadPhase.WAITING, wait.reason, message)
    if instance.terminating:
        return State(WorkloadPhase.STOPPING)
    phase = WorkloadPhase.RUNNING if is_up else WorkloadPhase.STARTING
    if (trouble := of_pod or of_guest) is None:
        return State(phase)
    known = view.workloads.first("key", key)
    if known and (known.uid, known.reason, trouble.reason) == (
        (vm or instance).uid,
        PULL_BACK_OFF,
        PULL_FAILED,
    ):
        return State(phase, known.reason, known.message)
    message = _quoted(view, "Kubernetes" if of_pod else "KubeVirt", trouble)
    if any(device.metered is not None for device in devices):
        message += f" {BILLED}"
    return State(phase if pods else WorkloadPhase.WAITING, trouble.reason, message)


def _live_pods(view: Snapshot, key: str) -> list[Pod]:
    return [pod for pod in view.pods.where("key", key) if pod.is_live]


def _is_up(instance: Runnable, pods: list[Pod]) -> bool:
    """A launcher runs before its guest does, and also if that never boots."""
    is_booted = not isinstance(instance, Vmi) or instance.phase in ("Running", "")
    return is_booted and any(pod.running for pod in pods)


def _on_lost_node(instance: Runnable, lost: Device) -> State:
    message = f"{MESSAGES[Reason(lost.reason)]} Its GPUs are not billed meanwhile."
    if lost.is_held and not lost.released_at:
        message += f" It must end before the hold {lost.name} can move to another node."
    else:
        message += " It must end before it can start again on another node."
    if instance.terminating:
        return State(WorkloadPhase.STOPPING, lost.reason, f"{message} Only a forced deletion ends it now.")
    return State(WorkloadPhase.WAITING, lost.reason, message)


def _quoted(view: Snapshot, speaker: str, trouble: Trouble) -> str:
    return f"{speaker} says: {_without_nodes(view, trouble.message).rstrip('. ')}."


def _last_refusal(view: Snapshot, vm: Vm) -> str:
    """KubeVirt keeps a refusal until its next try. One for a suspension may be over by then, or a former tenant's."""
    if not _OF_SUSPENSION.search(vm.failure):
        return _without_nodes(view, vm.failure)
    tenant_id = view.settings.tenant_of(vm.namespace)
    if tenant_id and tenant_id in view.settings.suspended:
        return view.settings.suspension_of(tenant_id).message
    return _SUSPENSION_IS_OVER


def _without_nodes(view: Snapshot, words: str) -> str:
    def hidden(name: re.Match[str]) -> str:
        return "***" if name[0] in view.nodes or name[0] in view.departed_nodes else name[0]

    return _NAME.sub(hidden, words)
