"""A stand-in for every node's kubelet. It reports pods as running or ended, and runs nothing.

It never writes a Node. The annotations below steer it; a VM's template passes them on to its pod.
"""

import sys
import threading
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import NoReturn

from controlplane.sandbox import pod_faults
from controlplane.sandbox.controller import Controller, if_unchanged, is_ending, is_final, key_of, timestamp
from controlplane.sandbox.kube import STRATEGIC_PATCH, Json, Kube

# While present, a deleted pod stays Terminating.
LINGER = "sandbox.gpuplane.io/linger"
# A deleted pod stays Terminating until its grace is over. A second deletion can't shorten that.
IGNORE_SIGTERM = "sandbox.gpuplane.io/ignore-sigterm"
# While present, a bound pod stays Pending.
STALL = "sandbox.gpuplane.io/stall"
# The pod ends with this code: at once, or after RUN_SECONDS.
EXIT_CODE = "sandbox.gpuplane.io/exit-code"
RUN_SECONDS = "sandbox.gpuplane.io/run-seconds"
# While present, a bound pod stays Pending because its image can't be pulled.
FAIL_PULL = "sandbox.gpuplane.io/fail-pull"
# The pod is rejected. On a Node, every pod that asks for a device there is. The value is the cause.
REJECT = "sandbox.gpuplane.io/reject"
# On a Node: a pod is rejected if the node has too few devices left for it.
COUNT_DEVICES = "sandbox.gpuplane.io/count-devices"

ENDED_BY_SIGTERM, ENDED_BY_SIGKILL = 143, 137
PAST_DEADLINE = {
    "reason": "DeadlineExceeded",
    "message": "Pod was active on the node longer than the specified deadline",
}
# How long a failed pull shows as such, before it shows as a backoff.
PULL_ERROR_SECONDS = 2


def finish(kube: Kube, pod: Json, exit_code: int = 0) -> None:
    """Have the pod succeed or fail, as soon as it runs."""
    kube.patch(pod, {"metadata": {"annotations": {EXIT_CODE: str(exit_code)}}})


def linger(kube: Kube, pod: Json, lingers: bool = True) -> None:
    """Have the pod stay Terminating once it is deleted, or with False let it go."""
    kube.patch(pod, {"metadata": {"annotations": {LINGER: "true" if lingers else None}}})


def pod_status(pod: Json, exit_code: int | None = None) -> Json:
    """The status of a running pod, or of one whose containers have ended with this code."""
    now = timestamp()
    admitted = pod["status"].get("startTime", now)
    states = (each.get("state", {}) for each in pod["status"].get("containerStatuses", []))
    running_since = (state["running"].get("startedAt") for state in states if "running" in state)
    started = next(running_since, None) or (now if pod_faults.failed_pull(pod) else admitted)
    running = exit_code is None

    def container_status(container: Json, code: int | None, is_init: bool = False) -> Json:
        reason = "Error" if code else "Completed"
        ended = {"exitCode": code, "reason": reason, "startedAt": started, "finishedAt": now}
        return {
            "name": container["name"],
            "image": container["image"],
            "imageID": container["image"],
            "ready": code is None or is_init,
            "started": code is None,
            "restartCount": 0,
            "state": {"running": {"startedAt": started}} if code is None else {"terminated": ended},
        }

    return {
        "phase": "Running" if running else "Failed" if exit_code else "Succeeded",
        "startTime": admitted,
        "conditions": pod_faults.conditions(pod, now, has_sandbox=running, is_ready=running),
        "containerStatuses": [container_status(each, exit_code) for each in pod["spec"]["containers"]],
        "initContainerStatuses": [
            container_status(each, None if running else ENDED_BY_SIGTERM)
            if each.get("restartPolicy") == "Always"
            else container_status(each, 0, is_init=True)
            for each in pod["spec"].get("initContainers", [])
        ],
    }


def needs_attention(pod: Json) -> bool:
    notes = pod["metadata"].get("annotations", {})
    if is_ending(pod) and LINGER not in notes:
        is_over = is_final(pod) and pod["metadata"].get("deletionGracePeriodSeconds") == 0
        # A finalizer is someone else's to remove. Without one, the deletion was cut short.
        return not (is_over and pod["metadata"].get("finalizers"))
    if pod["status"]["phase"] == "Pending":
        is_backing_off = pod_faults.failed_pull(pod).get("reason") == pod_faults.PULL_BACKOFF
        return STALL not in notes and not is_ending(pod) and not (FAIL_PULL in notes and is_backing_off)
    return not is_final(pod) and (
        EXIT_CODE in notes or RUN_SECONDS in notes or "activeDeadlineSeconds" in pod["spec"]
    )


class Kubelet:
    def __init__(self, kube: Kube) -> None:
        self.kube = kube
        self.controller = Controller(kube, self.reconcile)
        # Only pods with something to do are kept, so a large and quiet cluster costs nothing.
        self.noticed: dict[tuple[str, str], Json] = {}
        self.node_annotations: dict[str, Json] = {}
        self.grace_ends: dict[str, str] = {}
        # Two pods must not both be given a node's last device.
        self.counting = threading.Lock()

    def run(self) -> NoReturn:
        self.controller.follow("Node", self.notice_node)
        self.controller.follow("Pod", self.notice, fieldSelector="spec.nodeName!=")
        self.controller.run()

    def notice(self, pod: Json) -> None:
        if needs_attention(pod):
            self.noticed[key_of(pod)] = pod
            self.controller.look_at(key_of(pod))

    def notice_node(self, node: Json) -> None:
        self.node_annotations[node["metadata"]["name"]] = node["metadata"].get("annotations", {})

    def reconcile(self, namespace: str, name: str) -> None:
        pod = self.noticed.pop((namespace, name), None) or self.kube.get("Pod", name, namespace)
        if not (pod and pod["spec"].get("nodeName") and needs_attention(pod)):
            return
        notes = pod["metadata"].get("annotations", {})
        if is_ending(pod) and LINGER not in notes:
            if IGNORE_SIGTERM in notes and (remaining := self.grace_left(pod)) > 0:
                self.controller.look_again((namespace, name), remaining)
            else:
                self.remove(pod)
        elif pod["status"]["phase"] == "Pending":
            self.admit(pod)
        else:
            seconds, ending = min(endings_of(pod), key=lambda each: each[0])
            if (remaining := seconds - seconds_running(pod)) > 0:
                self.controller.look_again((namespace, name), remaining)
            else:
                self.write(pod, ending)

    def grace_left(self, pod: Json) -> float:
        """Like a real kubelet, it keeps to the grace that it first saw."""
        ends_at = self.grace_ends.setdefault(pod["metadata"]["uid"], pod["metadata"]["deletionTimestamp"])
        return (datetime.fromisoformat(ends_at) - datetime.now(UTC)).total_seconds()

    def admit(self, pod: Json) -> None:
        """Like a real kubelet, it judges a pod only when it first sees it."""
        if "startTime" in pod["status"]:
            self.start(pod)
            return
        node = pod["spec"]["nodeName"]
        notes = self.annotations_of(node) if pod_faults.devices_of(pod) else {}
        notes = notes | pod["metadata"].get("annotations", {})
        if REJECT in notes:
            self.reject(pod, notes[REJECT] or "no healthy devices present")
        elif COUNT_DEVICES in notes:
            with self.counting:
                neighbours = self.kube.list("Pod", fields=f"spec.nodeName={node}")
                if cause := pod_faults.shortage(pod, self.kube.get("Node", node), neighbours):
                    self.reject(pod, cause)
                else:
                    self.start(pod)
        else:
            self.start(pod)

    def reject(self, pod: Json, cause: str) -> None:
        """In two writes, as a real one may: it holds the phase back until it knows that no container runs."""
        self.write(pod, {"startTime": timestamp(), "conditions": None})
        self.kube.patch(pod, {"status": pod_faults.rejected(cause)}, "status")

    def annotations_of(self, node_name: str) -> Json:
        if node_name not in self.node_annotations and (node := self.kube.get("Node", node_name)):
            self.notice_node(node)
        return self.node_annotations.get(node_name, {})

    def start(self, pod: Json) -> None:
        if FAIL_PULL not in pod["metadata"].get("annotations", {}):
            self.report(pod)
        elif not pod_faults.failed_pull(pod):
            self.write(pod, pod_faults.not_pulled(pod, pod_faults.PULL_FAILED))
        elif (remaining := PULL_ERROR_SECONDS - seconds_running(pod)) > 0:
            self.controller.look_again(key_of(pod), remaining)
        else:
            self.write(pod, pod_faults.not_pulled(pod, pod_faults.PULL_BACKOFF))

    def report(self, pod: Json, exit_code: int | None = None) -> None:
        self.write(pod, pod_status(pod, exit_code))

    def write(self, pod: Json, status: Json) -> None:
        self.kube.patch(pod, if_unchanged(pod, {"status": status}), "status", STRATEGIC_PATCH)

    def remove(self, pod: Json) -> None:
        if pod_faults.failed_pull(pod):
            self.write(pod, pod_faults.ended_unstarted(pod))
        elif not is_final(pod):
            self.report(pod, code_when_stopped(pod))
        self.kube.delete(pod, gracePeriodSeconds=0, preconditions={"uid": pod["metadata"]["uid"]})
        self.grace_ends.pop(pod["metadata"]["uid"], None)


def endings_of(pod: Json) -> Iterator[tuple[int, Json]]:
    """After how many seconds it would end, and with which status."""
    notes = pod["metadata"].get("annotations", {})
    if EXIT_CODE in notes or RUN_SECONDS in notes:
        yield int(notes.get(RUN_SECONDS, 0)), pod_status(pod, int(notes.get(EXIT_CODE, 0)))
    if deadline := pod["spec"].get("activeDeadlineSeconds"):
        yield deadline, pod_status(pod, code_when_stopped(pod)) | PAST_DEADLINE


def code_when_stopped(pod: Json) -> int:
    return ENDED_BY_SIGKILL if IGNORE_SIGTERM in pod["metadata"].get("annotations", {}) else ENDED_BY_SIGTERM


def seconds_running(pod: Json) -> float:
    started = datetime.fromisoformat(pod["status"].get("startTime") or pod["metadata"]["creationTimestamp"])
    return (datetime.now(UTC) - started).total_seconds()


if __name__ == "__main__":
    Kubelet(Kube(Path(sys.argv[1]))).run()
