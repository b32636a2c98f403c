"""A stand-in for every node's kubelet. It reports pods as running or ended, and runs nothing.

It never writes a Node. The annotations below steer it; a VM's template passes them on to its pod.
"""

import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from controlplane.sandbox.controller import Controller, if_unchanged, is_ending, is_final, key_of, timestamp
from controlplane.sandbox.kube import STRATEGIC_PATCH, Json, Kube

# While present, a deleted pod stays Terminating.
LINGER = "sandbox.gpuplane.io/linger"
# While present, a bound pod stays Pending.
STALL = "sandbox.gpuplane.io/stall"
# The pod ends with this code: at once, or after RUN_SECONDS.
EXIT_CODE = "sandbox.gpuplane.io/exit-code"
RUN_SECONDS = "sandbox.gpuplane.io/run-seconds"

ENDED_BY_SIGTERM = 143


def finish(kube: Kube, pod: Json, exit_code: int = 0) -> None:
    """Have the pod succeed or fail, as soon as it runs."""
    kube.patch(pod, {"metadata": {"annotations": {EXIT_CODE: str(exit_code)}}})


def linger(kube: Kube, pod: Json, lingers: bool = True) -> None:
    """Have the pod stay Terminating once it is deleted, or with False let it go."""
    kube.patch(pod, {"metadata": {"annotations": {LINGER: "true" if lingers else None}}})


def pod_status(pod: Json, exit_code: int | None = None) -> Json:
    """The status of a running pod, or of one whose containers have ended with this code."""
    now = timestamp()
    started = pod["status"].get("startTime", now)
    running = exit_code is None

    def container_status(container: Json, code: int | None) -> Json:
        reason = "Error" if code else "Completed"
        ended = {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}
        return {
            "name": container["name"],
            "image": container["image"],
            "imageID": container["image"],
            "ready": code is None,
            "started": code is None,
            "restartCount": 0,
            "state": {"running": {"startedAt": started}} if code is None else {"terminated": ended},
        }

    truths = {"Initialized": True, "ContainersReady": running, "Ready": running}
    return {
        "phase": "Running" if running else "Failed" if exit_code else "Succeeded",
        "startTime": started,
        "conditions": [
            {"type": kind, "status": str(true), "lastTransitionTime": now} for kind, true in truths.items()
        ],
        "containerStatuses": [container_status(each, exit_code) for each in pod["spec"]["containers"]],
        "initContainerStatuses": [
            container_status(each, None if running and each.get("restartPolicy") == "Always" else 0)
            for each in pod["spec"].get("initContainers", [])
        ],
    }


def needs_attention(pod: Json) -> bool:
    notes = pod["metadata"].get("annotations", {})
    if is_ending(pod) and LINGER not in notes:
        # With no grace left, only a finalizer keeps it, and that is someone else's to remove.
        return not is_final(pod) or pod["metadata"].get("deletionGracePeriodSeconds") != 0
    if pod["status"]["phase"] == "Pending":
        return STALL not in notes and not is_ending(pod)
    return not is_final(pod) and (EXIT_CODE in notes or RUN_SECONDS in notes)


class Kubelet:
    def __init__(self, kube: Kube) -> None:
        self.kube = kube
        self.controller = Controller(kube, self.reconcile)
        # Only pods with something to do are kept, so a large and quiet cluster costs nothing.
        self.noticed: dict[tuple[str, str], Json] = {}

    def run(self) -> NoReturn:
        self.controller.follow("Pod", self.notice, fieldSelector="spec.nodeName!=")
        self.controller.run()

    def notice(self, pod: Json) -> None:
        if needs_attention(pod):
            self.noticed[key_of(pod)] = pod
            self.controller.look_at(key_of(pod))

    def reconcile(self, namespace: str, name: str) -> None:
        pod = self.noticed.pop((namespace, name), None) or self.kube.get("Pod", name, namespace)
        if not (pod and pod["spec"].get("nodeName") and needs_attention(pod)):
            return
        notes = pod["metadata"].get("annotations", {})
        if is_ending(pod) and LINGER not in notes:
            self.remove(pod)
        elif pod["status"]["phase"] == "Pending":
            self.report(pod)
        elif (remaining := int(notes.get(RUN_SECONDS, 0)) - seconds_running(pod)) > 0:
            self.controller.look_again((namespace, name), remaining)
        else:
            self.report(pod, int(notes.get(EXIT_CODE, 0)))

    def report(self, pod: Json, exit_code: int | None = None) -> None:
        patch = if_unchanged(pod, {"status": pod_status(pod, exit_code)})
        self.kube.patch(pod, patch, "status", STRATEGIC_PATCH)

    def remove(self, pod: Json) -> None:
        if not is_final(pod):
            self.report(pod, ENDED_BY_SIGTERM)
        self.kube.delete(pod, gracePeriodSeconds=0, preconditions={"uid": pod["metadata"]["uid"]})


def seconds_running(pod: Json) -> float:
    started = datetime.fromisoformat(pod["status"].get("startTime") or pod["metadata"]["creationTimestamp"])
    return (datetime.now(UTC) - started).total_seconds()


if __name__ == "__main__":
    Kubelet(Kube(Path(sys.argv[1]))).run()
