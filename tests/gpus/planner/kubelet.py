"""What a scheduler and a kubelet write into the pods of a `World`."""

from clusters import matching

EPOCH = "1970-01-01T00:00:00Z"


def bound(world, pod, node=None):
    """Where it was pinned, unless a node is given. No kubelet has answered yet, and the mirror isn't told."""
    if node is None:
        node = world.api.pins.pop(pod["metadata"]["uid"])
        required = {"nodeSelectorTerms": matching.pinned(None, node)}
        pod["spec"]["affinity"] = {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": required}
        }
    pod["spec"] |= {"nodeName": node, "schedulingGates": []}
    scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": world.clock.stamp}
    pod["status"] = {"phase": "Pending", "conditions": [scheduled]}
    return pod


def report(world, pod, **status):
    pod["status"] = pod.get("status", {}) | status
    return world.see(pod)


def begin_to_reject(world, pod):
    """The kubelet replaces the whole status, its conditions too, but holds the phase and the reason back."""
    pod["status"] = {"startTime": world.clock.stamp}
    report(world, pod, phase="Pending")


def reject(world, pod, reason="UnexpectedAdmissionError"):
    begin_to_reject(world, pod)
    return report(world, pod, phase="Failed", reason=reason, message="Pod was rejected: Allocate failed.")


def stored_now(world, pod):
    """What the API server adds to a write of the phase."""
    fields = {"f:status": {"f:phase": {}}}
    pod["metadata"]["managedFields"] = [
        {"subresource": "status", "time": world.clock.stamp, "fieldsV1": fields}
    ]


def ended(at, code=0, name="main"):
    return {"name": name, "state": {"terminated": {"exitCode": code, "finishedAt": at}}}


def waiting(reason, message="", **fields):
    return {"name": "main", "state": {"waiting": {"reason": reason, "message": message}}} | fields


def running(name="main"):
    return {"name": name, "state": {"running": {"startedAt": "2026-01-30T12:00:00Z"}}}
