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
# A pod's fields, the moment to look at it, and whether it is then deleted.
CASES = {
    "running": (HELPED, is_running, False),
    "succeeded": (exiting(0, **HELPED), has_ended, False),
    "failed": (exiting(3), has_ended, False),
    "deleted": (HELPED, is_running, True),
    "killed": (
        {
            "annotations": {kubelet.IGNORE_SIGTERM: ""},
            "containers": [container(script=DEAF)],
            "terminationGracePeriodSeconds": 3,
        },
        is_running,
        True,
    ),
    "too-many-gpus": ({"containers": [container(gpus={GPU: 9})]}, has_ended, False),
    "not-pulled": (UNPULLED, is_backing_off, False),
    "deleted-unpulled": (UNPULLED, is_backing_off, True),
}


def play(kube, namespace, node, deadline):
    """Each case's outline, on a node with eight free GPUs. A pod takes less than `deadline` seconds to start there."""
    cases = CASES | {"past-its-deadline": ({"activeDeadlineSeconds": deadline}, has_ended, False)}
    version = kube.listing("Pod", namespace)["metadata"]["resourceVersion"]
    usual = {"containers": [container()], "restartPolicy": "Never", "nodeName": node}
    pods = {
        name: kube.create(manifests.pod(name, namespace, **usual | fields))
        for name, (fields, *_) in cases.items()
    }
    outlines = {}
    for name, (_, is_time, is_deleted) in cases.items():
        last = wait_for(
            lambda name=name, is_time=is_time: is_time(now := kube.refresh(pods[name])) and now,
            name,
            timeout=240,
        )
        kube.delete(last)
        events = kube.watch("Pod", version, namespace, fieldSelector=f"metadata.name={name}")
        gone = next(event["object"] for event in events if event["type"] == "DELETED")
        outlines[name] = outline(gone if is_deleted else last)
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
