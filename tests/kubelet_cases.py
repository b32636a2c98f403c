"""Pods that the real kubelet and its stand-in must report alike.

A pod's commands steer the real one, and its annotations the stand-in. kubelet_cases.yaml has what the real one said.
"""

from pathlib import Path

import yaml

from controlplane.sandbox import kubelet, manifests
from tests.live import wait_for

SEEN = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text())
GPU = "nvidia.com/gpu"
DEAF = "trap '' TERM; sleep 86400"


def container(name="main", script=None, gpus=None, **fields):
    built = manifests.container(name, gpus, cpu="10m", memory="16Mi") | fields
    return built | ({"command": ["sh", "-c", script]} if script else {})


def sidecar(script=None, gpus=None):
    return container("sidecar", script, gpus, restartPolicy="Always")


def is_running(pod):
    return pod["status"]["phase"] == "Running" and "Ready" in true_conditions(pod)


def has_ended(pod):
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_backing_off(pod):
    return "ImagePullBackOff" in str(pod["status"])


def exiting(code, **spec):
    return {
        "annotations": {kubelet.EXIT_CODE: str(code)},
        "containers": [container(script=f"sleep 2; exit {code}")],
    } | spec


HELPED = {"initContainers": [container("init", "true"), sidecar()]}
UNPULLED = {
    "annotations": {kubelet.FAIL_PULL: ""},
    "containers": [container(image="registry.example/missing:1")],
}
KILLED = {
    "annotations": {kubelet.IGNORE_SIGTERM: ""},
    "containers": [container(script=DEAF)],
    "terminationGracePeriodSeconds": 3,
}


def once(is_time):
    def step(kube, pod):
        return wait_for(lambda: is_time(now := kube.refresh(pod)) and now, is_time.__name__, timeout=300)

    return step


def give_a_deadline(kube, pod):
    return kube.patch(pod, {"spec": {"activeDeadlineSeconds": 1}})


def delete(kube, pod):
    """Returns the pod as it was last stored."""
    kube.delete(pod)
    metadata = pod["metadata"]
    events = kube.watch(
        "Pod",
        metadata["resourceVersion"],
        metadata["namespace"],
        fieldSelector=f"metadata.name={metadata['name']}",
    )
    return next(event["object"] for event in events if event["type"] == "DELETED")


# A pod's fields, and the steps after which it is looked at.
CASES = {
    "running": (HELPED, once(is_running)),
    "succeeded": (exiting(0, **HELPED), once(has_ended)),
    "failed": (exiting(3), once(has_ended)),
    "past-its-deadline": ({}, once(is_running), give_a_deadline, once(has_ended)),
    "deleted": (HELPED, once(is_running), delete),
    "killed": (KILLED, once(is_running), delete),
    "too-many-gpus": ({"containers": [container(gpus={GPU: 9})]}, once(has_ended)),
    "not-pulled": (UNPULLED, once(is_backing_off)),
    "deleted-unpulled": (UNPULLED, once(is_backing_off), delete),
}


def play(kube, namespace, node):
    """Each case's outline, on a node with eight free GPUs."""
    usual = {"containers": [container()], "restartPolicy": "Never", "nodeName": node}
    outlines = {}
    for name, (fields, *steps) in CASES.items():
        pod = kube.create(manifests.pod(name, namespace, **usual | fields))
        for step in steps:
            pod = step(kube, pod)
        outlines[name] = outline(pod)
        kube.delete(pod)
    return outlines


def true_conditions(pod):
    return sorted(each["type"] for each in pod["status"].get("conditions", []) if each["status"] == "True")


def outline(pod):
    """Its status, less what differs from run to run."""
    status = pod["status"]
    told = {field: status[field] for field in ("phase", "reason", "message") if field in status}
    containers = [*status.get("initContainerStatuses", []), *status.get("containerStatuses", [])]
    return told | {
        "has a start time": "startTime" in status,
        "true conditions": true_conditions(pod),
        "containers": {each["name"]: outline_of_container(each) for each in containers},
    }


def outline_of_container(status):
    [(state, detail)] = status["state"].items()
    words = [state, *(str(detail[field]) for field in ("reason", "exitCode") if field in detail)]
    words += [field for field in ("startedAt", "finishedAt") if detail.get(field)]
    return " ".join(words + [field for field in ("started", "ready") if status.get(field)])
