"""Pods, VMIs and VMs."""

from clusters.objects import Json, facts, names
from clusters.objects.facts.workloads import USUAL_GRACE_SECONDS
from clusters.objects.reading import devices, groups, guest_devices, guest_status, pod_status, scheduling
from clusters.objects.reading.paths import dig, is_terminating

_OUR_ANNOTATIONS = (names.DEVICES, names.GPUS, names.SPOT, names.ATTACHMENT)
_DEFAULT_SCHEDULER = "default-scheduler"
# The API server's own limit for a deadline. A grace has none.
_LONGEST_SECONDS = 2**31


def _runnable(obj: Json, template: Json) -> Json:
    annotations = dig(template, "metadata", "annotations") or {}
    owners = obj["metadata"].get("ownerReferences") or []
    return {
        "labels": dig(template, "metadata", "labels") or {},
        "annotations": {k: annotations[k] for k in _OUR_ANNOTATIONS if k in annotations},
        "owner": next((owner for owner in owners if owner.get("controller")), None),
        "terminating": is_terminating(obj),
        "finished": dig(obj, "status", "phase") in ("Succeeded", "Failed"),
        "succeeded": dig(obj, "status", "phase") == "Succeeded",
        "group": groups.membership(template),
        "resource_claims": devices.entries(template),
    }


def _pod(obj: Json) -> Json:
    spec, pod = obj["spec"], _runnable(obj, obj) | pod_status.read(obj)
    owner_kind = dig(pod["owner"], "kind")
    is_launcher = owner_kind == names.VMI and names.LAUNCHER_LABEL in pod["labels"].items()
    requests = scheduling.requests_of_pod(obj)
    return (
        pod
        | devices.extended_resources(obj, requests)
        | {
            "requests": requests,
            "scheduling": scheduling.of_pod(obj),
            "node": spec.get("nodeName", ""),
            "gates": [gate["name"] for gate in spec.get("schedulingGates") or []],
            "vmi_uid": pod["owner"]["uid"] if is_launcher else "",
            "is_node_bound": owner_kind in ("DaemonSet", "Node"),
            "needs_scheduler": bool(spec.get("resourceClaims"))
            or (spec.get("schedulerName") or _DEFAULT_SCHEDULER) != _DEFAULT_SCHEDULER,
            "deadline_seconds": min(spec.get("activeDeadlineSeconds") or 0, _LONGEST_SECONDS),
            "grace_seconds": max(0, min(_grace(spec), _LONGEST_SECONDS)),
        }
    )


def _grace(spec: Json) -> int:
    grace = spec.get("terminationGracePeriodSeconds")
    return USUAL_GRACE_SECONDS if grace is None else int(grace)


def _guest(obj: Json, template: Json) -> Json:
    return _runnable(obj, template) | {
        "scheduling": scheduling.of_guest(template),
        "requests": guest_devices.requests(template.get("spec") or {}),
    }


def _vmi(obj: Json) -> Json:
    return _guest(obj, obj) | guest_status.of_vmi(obj)


def _vm(obj: Json) -> Json:
    vm = _guest(obj, dig(obj, "spec", "template") or {}) | guest_status.of_vm(obj)
    return vm | {
        "generation": obj["metadata"].get("generation", 0),
        "instancetype": guest_devices.instancetype_key(obj),
    }


READERS = {facts.Pod: _pod, facts.Vmi: _vmi, facts.Vm: _vm}
