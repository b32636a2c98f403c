"""What a kubelet reports of a pod that it rejects, or whose image it can't pull."""

from collections import Counter

from controlplane.sandbox.controller import is_final, timestamp
from controlplane.sandbox.kube import Json, Objects

PULL_FAILED = "ErrImagePull"
PULL_BACKOFF = "ImagePullBackOff"


def devices_of(pod: Json) -> Counter[str]:
    """The most that it has at one time of each extended resource."""

    def asked(container: Json) -> Counter[str]:
        limits = container.get("resources", {}).get("limits", {})
        return Counter({name: _units(count) for name, count in limits.items() if "/" in name})

    lasting: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for container in pod["spec"].get("initContainers", []):
        peak |= lasting + asked(container)
        if container.get("restartPolicy") == "Always":
            lasting += asked(container)
    return peak | sum(map(asked, pod["spec"]["containers"]), lasting)


def shortage(pod: Json, node: Json, pods_on_node: Objects) -> str:
    """Why the node's device plugins can't serve the pod beside those already admitted, if they can't."""
    admitted = (each for each in pods_on_node if "startTime" in each["status"] and not is_final(each))
    taken = sum(map(devices_of, admitted), Counter[str]())
    for name, count in devices_of(pod).items():
        free = max(0, _units(node["status"].get("allocatable", {}).get(name, "0")) - taken[name])
        if count > free:
            return (
                f"requested number of devices unavailable for {name}. Requested: {count}, Available: {free}"
            )
    return ""


def conditions(
    pod: Json, since: str, *, has_sandbox: bool = False, is_initialized: bool = True, is_ready: bool = False
) -> Objects:
    truths = {"PodReadyToStartContainers": has_sandbox, "Initialized": is_initialized}
    truths |= dict.fromkeys(("ContainersReady", "Ready"), is_ready)
    if not any(each["type"] == "PodScheduled" for each in pod["status"].get("conditions", [])):
        # It named its node, so no scheduler has said so.
        truths["PodScheduled"] = True
    return [{"type": kind, "status": str(true), "lastTransitionTime": since} for kind, true in truths.items()]


def rejected(cause: str) -> Json:
    """No container has a status, as none was ever made."""
    return {
        "phase": "Failed",
        "reason": "UnexpectedAdmissionError",
        "message": f"Pod was rejected: Allocate failed due to {cause}, which is unexpected",
    }


def failed_pull(pod: Json) -> Json:
    """The waiting state of the first container whose image wasn't pulled, if there is one."""
    status = pod.get("status", {})
    statuses = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    waits = (each.get("state", {}).get("waiting", {}) for each in statuses)
    return next((wait for wait in waits if wait.get("reason") in (PULL_FAILED, PULL_BACKOFF)), {})


def not_pulled(pod: Json, reason: str) -> Json:
    """Its first init container fails and the rest wait for that one. With none, every container fails."""
    spec, now = pod["spec"], timestamp()
    inits = spec.get("initContainers", [])

    def waiting(container: Json) -> Json:
        if container not in (inits[:1] or spec["containers"]):
            return _never_ran(container, {"waiting": {"reason": "PodInitializing"}})
        verb = "failed to pull" if reason == PULL_FAILED else "Back-off pulling"
        message = f'{verb} image "{container["image"]}"'
        return _never_ran(container, {"waiting": {"reason": reason, "message": message}})

    started = pod["status"].get("startTime", now)
    return {
        "phase": "Pending",
        "startTime": started,
        "conditions": conditions(pod, started, has_sandbox=True, is_initialized=not inits),
        "containerStatuses": list(map(waiting, spec["containers"])),
        "initContainerStatuses": list(map(waiting, inits)),
    }


def ended_unstarted(pod: Json) -> Json:
    """The last status of a pod that is deleted while its containers wait. It has no times for them."""
    state = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown"}}
    return {
        "phase": "Failed",
        "conditions": conditions(pod, timestamp(), is_initialized=not pod["spec"].get("initContainers")),
        "containerStatuses": [_never_ran(each, state) for each in pod["spec"]["containers"]],
        "initContainerStatuses": [_never_ran(each, state) for each in pod["spec"].get("initContainers", [])],
    }


def _never_ran(container: Json, state: Json) -> Json:
    named = {"name": container["name"], "image": container["image"], "imageID": ""}
    return named | {"ready": False, "started": False, "restartCount": 0, "state": state}


def _units(quantity: str) -> int:
    """The API server writes 1000 as 1k."""
    return int(quantity.replace("k", "000").replace("M", "000000")) if quantity.rstrip("kM").isdigit() else 0
