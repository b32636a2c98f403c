"""How a VM is doing: what was seen of it, in KubeVirt's and CDI's own words where they have any."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from clusters.objects import Json
from clusters.objects.reading import dig, messages
from clusters.objects.reading.paths import condition, is_terminating
from gpus.domain.phases import WorkloadPhase
from gpus.domain.reasons import Reason
from gpus.domain.wording import gpus
from gpus.models import GPUDevice, Workload
from gpus.planner.reporting.workload_states import BEING_STOPPED, BILLED
from workers.models import VM
from workers.terms import VMPhase
from workers.vms.manifests import BOOT

IMPORTED = "Succeeded"
# In these, CDI imports only once a guest has been given a node.
AWAITING_A_GUEST = ("WaitForFirstConsumer", "PendingPopulation")
_NO_IMAGE = re.compile(r"\b404\b|not found|manifest unknown|name unknown", re.IGNORECASE)
_OF_A_LOST_NODE = (Reason.NODE_NOT_READY, Reason.NODE_DELETED, Reason.GPUS_MISSING)
_PASSING = ("", Reason.QUEUED, Reason.WAITING_FOR_WORKLOAD, Reason.PREVIOUS_WORKLOAD_ENDING)
_FAULTS = (Reason.START_REFUSED, "CrashLoopBackOff", "DataVolumeError", "ErrorPvcNotFound", "Paused")


class Status(NamedTuple):
    phase: VMPhase
    reason: str = ""
    message: str = ""


@dataclass(frozen=True)
class Seen:
    """The first two are read from the cluster, and the others from what the last pass wrote."""

    disk: Json | None
    guest: Json | None
    workload: Workload | None
    holds: Sequence[GPUDevice]
    # What kept its objects from being written.
    obstacle: Status | None = None


def of(vm: VM, seen: Seen) -> Status:
    has_guest = bool(seen.guest) or any(hold.attachment_id for hold in seen.holds)
    if not vm.should_run and has_guest:
        return _of_ending(seen.workload, "Its guest is shutting down.")
    if vm.recalled_because:
        # Admission may refuse its objects for the same cause, which is no fault of the VM's.
        return Status(VMPhase.STOPPED, Reason.RECALLED, vm.recalled_because)
    if vm.should_run and (running := _of_running(vm, seen)):
        return running
    if seen.obstacle:
        is_at_rest = not vm.should_run and seen.obstacle.phase == VMPhase.WAITING
        return seen.obstacle._replace(phase=VMPhase.STOPPED) if is_at_rest else seen.obstacle
    of_disk = _of_disk(seen.disk)
    if of_disk and of_disk.phase == VMPhase.ERROR:
        return _billed(of_disk, seen, " To end that, delete it or stop keeping its GPUs.")
    of_holds = _of_holds(seen.holds)
    if not vm.should_run and of_disk:
        return of_disk._replace(message=f"{of_disk.message} It then stays stopped.")
    if not vm.should_run:
        return Status(VMPhase.STOPPED, *(of_holds[1:] if of_holds else ()))
    if of_holds and of_holds.reason not in _PASSING:
        return of_holds
    found = of_disk or _of_start(seen)
    return _billed(found, seen) if found.phase in (VMPhase.WAITING, VMPhase.ERROR) else found


def is_of_this_boot(vm: VM, guest: Json) -> bool:
    return bool(dig(guest, "metadata", "annotations", BOOT) == str(vm.boot))


def _billed(found: Status, seen: Seen, advice: str = "") -> Status:
    if BILLED in found.message or not any(hold.is_placed for hold in seen.holds):
        return found
    return found._replace(message=f"{found.message} {BILLED}{advice}")


def _of_running(vm: VM, seen: Seen) -> Status | None:
    guest, workload = seen.guest, seen.workload
    if not (guest and dig(guest, "status", "phase") == "Running"):
        return None
    if not is_of_this_boot(vm, guest):
        return seen.obstacle or Status(VMPhase.STARTING, "Restarting", "Its guest is shutting down first.")
    is_going = condition(guest, "Ready").get("reason") == "PodTerminating" or is_terminating(guest)
    if is_going or (workload and workload.reason in BEING_STOPPED):
        return _of_ending(workload, "Its guest was told to shut down. It starts again when it has its GPUs.")
    if workload and workload.reason in _OF_A_LOST_NODE:
        return Status(VMPhase.ERROR, workload.reason, f"{workload.message} To end it, restart it.")
    if (paused := condition(guest, "Paused")).get("status") == "True":
        return _quoting("KubeVirt", VMPhase.ERROR, paused, "Paused")
    return Status(VMPhase.RUNNING, *(seen.obstacle[1:] if seen.obstacle else ()))


def _of_ending(workload: Workload | None, otherwise: str) -> Status:
    if workload and workload.reason and workload.phase == WorkloadPhase.STOPPING:
        return Status(VMPhase.STOPPING, workload.reason, workload.message)
    return Status(VMPhase.STOPPING, "ShuttingDown", otherwise)


def _of_disk(disk: Json | None) -> Status | None:
    """None once nothing about the disk holds the guest up."""
    phase = dig(disk, "status", "phase") or "Pending"
    importer, bound = (condition(disk or {}, kind) for kind in ("Running", "Bound"))
    if phase == IMPORTED:
        return None
    # CDI tries a failed import again and again, so its phase seldom says Failed.
    has_failed = importer.get("status") == "False" and importer.get("reason") in ("Error", "ImagePullFailed")
    if has_failed or phase == "Failed":
        said = _quoting("CDI", VMPhase.ERROR, importer or {"message": "The import failed"}, "").message
        if _NO_IMAGE.search(said):
            return Status(
                VMPhase.ERROR, "ImageNotFound", f"Its image isn't at its URL. Tell your hoster. {said}"
            )
        return Status(
            VMPhase.ERROR,
            "ImportFailed",
            f"Its image couldn't be copied to its disk. Tell your hoster. {said}",
        )
    if bound.get("status") != "True" and str(bound.get("reason")).startswith("Err"):
        return _quoting("CDI", VMPhase.ERROR, bound, "DiskRefused")
    if phase in AWAITING_A_GUEST:
        return None
    progress = str(dig(disk, "status", "progress"))
    done = f": {progress} is done" if re.fullmatch(r"[0-9.]{1,8}%", progress) else ""
    reason = messages.trouble({"reason": phase}, "Pending")["reason"]
    is_copying = phase == "ImportInProgress"
    said = f"Its image is being copied to its disk{done}." if is_copying else "It waits for its disk."
    return Status(VMPhase.PROVISIONING, reason, said)


def _of_holds(holds: Sequence[GPUDevice]) -> Status | None:
    if (waiting := next((hold for hold in holds if not hold.is_placed), None)) is None:
        return None
    message = waiting.message
    if had := [gpus(hold.count, hold.gpu_class) for hold in holds if hold.is_placed]:
        message = (
            f"Its new size waits, and until then it keeps and pays for its {' and '.join(had)}. {message}"
        )
    return Status(VMPhase.WAITING, waiting.reason, message)


def _of_start(seen: Seen) -> Status:
    workload = seen.workload
    # A stopped workload's reason is from before this start.
    if workload and workload.reason not in _PASSING and workload.phase != WorkloadPhase.STOPPED:
        if workload.reason in _FAULTS:
            return Status(VMPhase.ERROR, workload.reason, workload.message)
        is_waiting = workload.phase == WorkloadPhase.WAITING
        return Status(VMPhase.WAITING if is_waiting else VMPhase.STARTING, workload.reason, workload.message)
    phase = messages.trouble({"reason": dig(seen.guest, "status", "phase")}, "Pending")["reason"]
    return Status(VMPhase.STARTING, phase, "KubeVirt is starting its guest.")


def _quoting(speaker: str, phase: VMPhase, state: Json, otherwise: str) -> Status:
    trouble = messages.trouble(state, otherwise)
    return Status(phase, trouble["reason"], f"{speaker} says: {trouble['message'].rstrip('. ')}.")
