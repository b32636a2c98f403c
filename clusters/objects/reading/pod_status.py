"""What a pod's status says: whether its kubelet took it, what holds it up, and when it ended."""

from clusters.objects import Json
from clusters.objects.reading import messages
from clusters.objects.reading.paths import condition, dig

# The kubelet begins the message of every rejection with this. Older ones are known only by their reasons.
_REJECTED = "Pod was rejected"
_REJECTION_REASONS = (
    *("UnexpectedAdmissionError", "OutOf", "InvalidNodeInfo", "UnknownReason", "NodeShutdown"),
    *("UnexpectedPredicateFailureType", "TopologyAffinityError", "SMTAlignmentError", "SysctlForbidden"),
    *("AppArmor", "PodOS", "NodeAffinity", "NodePorts", "TaintToleration", "VolumeAttachmentLimitExceeded"),
)
# Every container waits for these while it starts.
_STARTING = (None, "", "ContainerCreating", "PodInitializing")
# A runtime reports the start of the Unix epoch, or of the calendar, for a time that it doesn't know.
_EARLIEST_REAL_TIME = "1971"


def read(pod: Json) -> Json:
    status, is_bound = pod.get("status") or {}, bool(pod["spec"].get("nodeName"))
    scheduled = condition(pod, "PodScheduled")
    is_refused = scheduled.get("reason") == "Unschedulable" and not is_bound
    return {
        "bound_at": scheduled.get("lastTransitionTime") if scheduled.get("status") == "True" else None,
        "refusal": (messages.cleaned(scheduled.get("message")) or "No node fits.") if is_refused else "",
        "refused_at": scheduled.get("lastTransitionTime") if is_refused else None,
    } | (_of_finished(pod) if status.get("phase") in ("Succeeded", "Failed") else _of_live(status))


def _of_live(status: Json) -> Json:
    main, is_running = status.get("containerStatuses") or [], status.get("phase") == "Running"
    containers = [*(status.get("initContainerStatuses") or []), *main]
    trouble = next(filter(None, map(_trouble_of, containers)), None)
    return {
        # Not by its startTime, which a kubelet may write some seconds before it says that it rejects the pod.
        "admitted": bool(is_running or containers),
        "running": is_running and (not trouble or any("running" in (c.get("state") or {}) for c in main)),
        "trouble": trouble,
    }


def _trouble_of(container: Json) -> Json | None:
    waiting = dig(container, "state", "waiting") or {}
    if waiting.get("reason") in _STARTING:
        return None
    trouble = messages.trouble(waiting, "ContainerWaiting")
    if waiting["reason"] == "CrashLoopBackOff" and (last := dig(container, "lastState", "terminated")):
        how = messages.trouble(last, "Error")["reason"]
        trouble["message"] += f". It last ended with {how}, exit code {last.get('exitCode')}"
    return trouble


def _of_finished(pod: Json) -> Json:
    status = pod["status"]
    kinds = ("initContainerStatuses", "containerStatuses", "ephemeralContainerStatuses")
    containers = [container for kind in kinds for container in status.get(kind) or []]
    ends = [end for c in containers for state in ("state", "lastState") if (end := _end_of(c, state))]
    has_run = bool(ends) or any(dig(c, "state", "running") for c in containers)
    rejection = None if has_run else _rejection(status)
    return {
        "admitted": rejection is None,
        "rejection": rejection,
        "ended_at": max(ends, default=None),
        "estimated": bool(ends) and not _ended_with_its_containers(pod, containers),
        "reported_at": _when_the_phase_was_written(pod),
    }


def _rejection(status: Json) -> Json | None:
    reason, message = status.get("reason") or "", status.get("message") or ""
    if status["phase"] == "Failed" and (
        message.startswith(_REJECTED) or reason.startswith(_REJECTION_REASONS)
    ):
        # "OutOf" is followed by a resource's name, which need not be one word.
        return messages.trouble(status, "OutOfResource" if reason.startswith("OutOf") else "Rejected")
    return None


def _end_of(container: Json, state: str = "state") -> str | None:
    end = dig(container, state, "terminated", "finishedAt")
    return end if end and end >= _EARLIEST_REAL_TIME else None


def _ended_with_its_containers(pod: Json, containers: list[Json]) -> bool:
    """If not, it kept its GPUs after the last known end: in a back-off, or in a container that was lost."""
    status = pod["status"]
    begun = [c for c in containers if c.get("lastState") or "waiting" not in (c.get("state") or {})]
    if not all(map(_end_of, begun)):
        return False
    if (main := status.get("containerStatuses")) and all(map(_end_of, main)):
        return True
    sidecars = [c["name"] for c in pod["spec"].get("initContainers") or [] if c.get("restartPolicy")]
    return any(
        dig(c, "state", "terminated", "exitCode") and c.get("name") not in sidecars
        for c in status.get("initContainerStatuses") or []
    )


def _when_the_phase_was_written(pod: Json) -> str | None:
    writes = pod["metadata"].get("managedFields") or []
    times = (w.get("time") for w in writes if dig(w, "fieldsV1", "f:status", "f:phase") is not None)
    return max(filter(None, times), default=None)
