"""An object of every mirrored kind with its fields filled in, and the means to put a value in any of them.

The objects refer to each other, so that a pod or guest of theirs draws on all the rest.
"""

import json

from clusters.objects import facts, names
from clusters.objects.facts import devices
from clusters.objects.facts.groups import POD_GROUPS
from controlplane.sandbox import dra, manifests
from tests.markers import pod_group

POD_GPU, VM_GPU = "example.com/card", "example.com/guest-card"
NODE, ZONE, DRIVER = "odd-node", "topology.kubernetes.io/zone", "csi.example.com"
THEN = "2026-01-30T11:59:00Z"
# Stands in a path for the key that comes before it, rather than for that key's value.
KEY = object()


def rule(key, *values):
    return {"key": key, "operator": "In", "values": list(values)}


def node_term():
    return {"matchExpressions": [rule(ZONE, "a")], "matchFields": [rule("metadata.name", NODE)]}


def selector(app):
    return {"matchLabels": {"app": app}, "matchExpressions": [rule("app", app)]}


def pod_term(app):
    scope = {"namespaces": ["acme"], "namespaceSelector": {"matchLabels": {"team": "ml"}}}
    return {"labelSelector": selector(app), "topologyKey": ZONE} | scope


def condition(kind, status, reason="Because"):
    return {"type": kind, "status": status, "reason": reason, "message": "Why.", "lastTransitionTime": THEN}


def owner(kind):
    return [{"kind": kind, "name": "owner", "uid": "owner-uid", "controller": True}]


def placement():
    spread = {
        "topologyKey": ZONE,
        "maxSkew": 500,
        "minDomains": 1,
        "labelSelector": selector("odd"),
        "matchLabelKeys": ["app"],
        "nodeAffinityPolicy": "Honor",
        "nodeTaintsPolicy": "Honor",
        "whenUnsatisfiable": "DoNotSchedule",
    }
    return {
        "nodeSelector": {ZONE: "a"},
        "schedulerName": "default-scheduler",
        "tolerations": [{"key": "gpu", "operator": "Equal", "value": "yes", "effect": "NoSchedule"}],
        "topologySpreadConstraints": [spread, {"topologyKey": ZONE, "whenUnsatisfiable": "ScheduleAnyway"}],
        "affinity": {
            "nodeAffinity": {
                names.REQUIRED: {"nodeSelectorTerms": [node_term()]},
                names.PREFERRED: [{"weight": 1, "preference": {"matchExpressions": [rule(ZONE, "a")]}}],
            },
            "podAffinity": {names.REQUIRED: [{"labelSelector": {}, "topologyKey": ZONE}]},
            "podAntiAffinity": {
                names.REQUIRED: [pod_term("foe")],
                names.PREFERRED: [{"weight": 1, "podAffinityTerm": {"topologyKey": ZONE}}],
            },
        },
    }


def new_pod():
    volumes = [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in ("bound", "unbound")]
    annotations = {names.GPUS: "card=1", names.DEVICES: "", names.ATTACHMENT: "", names.SPREAD: "{}"}
    annotations |= {names.GROUP: "odd", names.GROUP_SIZE: "1", names.SAME_FABRIC: "false"}
    labels = {"app": "odd", names.WORKER_POOL: "pool"}
    pod = manifests.pod(
        "pod", "acme", {POD_GPU: 1}, annotations=annotations, labels=labels, volumes=volumes, **placement()
    )
    pod["metadata"]["ownerReferences"] = owner("ReplicaSet")
    return pod


def claiming_pod():
    pod = dra.pod("claimer", dra.claim("cards", "acme"), dra.template("cards", "acme"), **placement())
    pod["status"] = {"resourceClaimStatuses": [{"name": "gpus-1", "resourceClaimName": "cards"}]}
    return pod


def of_dra():
    taint = {"key": "broken", "effect": "NoSchedule"}
    cards = [
        *dra.cards(2),
        *dra.cards(1, first=2, taints=[taint], consumesCounters=[{"counterSet": "gpu-2"}]),
    ]
    cards[0]["attributes"] |= {"index": {"int": 0}, "isFast": {"bool": True}}
    claim = dra.claim("cards", "acme", dra.request(dra.NVIDIA, 1, dra.has(dra.NVIDIA), adminAccess=False))
    result = {"request": dra.ENTRY, "driver": dra.NVIDIA, "pool": NODE, "device": "gpu-0"}
    claim["status"] = {"allocation": {"devices": {"results": [result]}}, "reservedFor": [{"uid": "uid-0"}]}
    rule = {"deviceSelector": {"driver": dra.NVIDIA, "pool": NODE, "device": "gpu-1"}, "taint": taint}
    selects = dra.has(dra.NVIDIA, type="gpu")
    return [
        (devices.DeviceClass, dra.device_class(dra.NVIDIA, selects, extendedResourceName="example.com/any")),
        (devices.ResourceSlice, dra.resource_slice(NODE, dra.NVIDIA, cards)),
        (devices.ResourceClaim, claim),
        *(
            (kind, manifests.manifest(dra.API, "DeviceTaintRule", "rule", spec=rule))
            for kind in (devices.DeviceTaintRule, devices.AlphaDeviceTaintRule)
        ),
    ]


def bound_pod(**status):
    pod = manifests.pod("pod", "acme", {POD_GPU: 1}, nodeName=NODE, overhead={"cpu": "1m"})
    pod["metadata"] |= {"ownerReferences": owner("Job"), "creationTimestamp": THEN}
    pod["status"] = {"startTime": THEN, "conditions": [condition("PodScheduled", "True")]} | status
    return pod


def running_pod():
    ended = {"terminated": {"reason": "Error", "exitCode": 1, "finishedAt": THEN}}
    waiting = {"waiting": {"reason": "CrashLoopBackOff", "message": "Back-off."}}
    size = {"resources": {"requests": {"cpu": "200m"}}, "allocatedResources": {"cpu": "300m"}}
    statuses = [{"name": "main", "state": waiting, "lastState": ended} | size]
    pod = bound_pod(phase="Running", containerStatuses=statuses)
    sidecar = manifests.container("sidecar") | {"restartPolicy": "Always"}
    sidecar["ports"] = [{"hostIP": "10.0.0.1", "protocol": "TCP", "hostPort": 80}]
    pod["spec"] |= {
        "initContainers": [sidecar],
        "resources": {"requests": {"memory": "1Gi"}},
        "volumes": [
            {"name": "scratch", "ephemeral": {}},
            {"name": "ceph", "rbd": {"pool": "p", "image": "i", "monitors": ["m"], "readOnly": True}},
        ],
    }
    return pod


def finished_pod():
    ended = {"terminated": {"exitCode": 0, "finishedAt": THEN}}
    pod = bound_pod(phase="Succeeded", containerStatuses=[{"name": "main", "state": ended}])
    pod["metadata"]["managedFields"] = [{"time": THEN, "fieldsV1": {"f:status": {"f:phase": {}}}}]
    return pod


def rejected_pod():
    return bound_pod(phase="Failed", reason="UnexpectedAdmissionError", message="Pod was rejected: no GPU")


def refused_pod():
    pod = manifests.pod("pod", "acme", {POD_GPU: 1}, schedulingGates=[{"name": "queue"}])
    pod["status"] = {"phase": "Pending", "conditions": [condition("PodScheduled", "False", "Unschedulable")]}
    return pod


def launcher():
    pod = bound_pod(phase="Running")
    pod["metadata"] |= {"ownerReferences": owner(names.VMI), "labels": dict([names.LAUNCHER_LABEL])}
    pod["spec"]["containers"] = [manifests.container("compute", {VM_GPU: 1})]
    return pod


def vmi():
    guest = manifests.vmi(
        "guest", "acme", {VM_GPU: 1}, claims=["bound"], labels={"app": "odd"}, **placement()
    )
    guest["spec"]["volumes"].append({"name": "imported", "dataVolume": {"name": "unbound"}})
    guest["metadata"]["ownerReferences"] = owner(names.VM)
    guest["status"] = {"phase": "Scheduled", "conditions": [condition("Synchronized", "False")]}
    return guest


def finished_vmi():
    steps = [{"phase": "Failed", "phaseTransitionTimestamp": THEN}]
    guest = manifests.vmi("guest", "acme", annotations={names.GPUS: "guest-card=1"})
    return guest | {"status": {"phase": "Failed", "phaseTransitionTimestamps": steps}}


def vm():
    devices = {"hostDevices": [{"name": "card", "deviceName": VM_GPU}], "tpm": {"persistent": True}}
    machine = manifests.vm("vm", "acme", devices=devices, claims=["bound"], nodeSelector={ZONE: "a"})
    machine["metadata"]["generation"] = 1
    machine["spec"]["instancetype"] = {"name": "own", "kind": "VirtualMachineInstancetype"}
    machine["spec"]["template"]["spec"]["domain"]["resources"]["limits"] = {VM_GPU: "1"}
    machine["status"] = {"printableStatus": "DataVolumeError", "conditions": [condition("Failure", "True")]}
    return machine


WORKLOADS = {
    facts.Pod: [new_pod, claiming_pod, running_pod, finished_pod, rejected_pod, refused_pod, launcher],
    facts.Vmi: [vmi, finished_vmi],
    facts.Vm: [vm],
}


def surroundings():
    """Every other kind, as pairs of its facts' type and an object."""

    def storage(kind, name, namespace=None, **fields):
        return manifests.manifest("storage.k8s.io/v1", kind, name, namespace, **fields)

    taints = [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}]
    gpus = {POD_GPU: 1000, VM_GPU: 1000}
    node = manifests.node(
        NODE, gpus, cpu=1000, pods=1000, labels={ZONE: "a"}, vms=False, taints=taints, providerID="x://1"
    )
    node["metadata"]["labels"][names.SCHEDULABLE_LABEL] = "true"
    bound = manifests.claim("bound", "acme", "fast", volumeName="disk", volumeMode="Filesystem")
    bound["metadata"]["ownerReferences"] = owner("Pod")
    bound["metadata"]["labels"] = {names.VM_STATE_LABEL: "vm"}
    unbound = manifests.claim("unbound", "acme", "fast", volumeAttributesClassName="gold")
    selecting = manifests.claim("selecting", "acme", "fast", selector=selector("disk"))
    selecting["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": NODE}
    volume = manifests.local_volume("disk", NODE, "fast")
    volume["metadata"]["labels"] = {ZONE: "a"}
    volume["spec"]["csi"] = {"driver": DRIVER, "volumeHandle": "handle"}
    volume["spec"]["claimRef"] = {"namespace": "acme", "name": "bound", "uid": "bound-uid"}
    topologies = [{"matchLabelExpressions": [{"key": ZONE, "values": ["a"]}]}]
    fast = manifests.late_binding_storage_class("fast") | {"provisioner": DRIVER}
    room = {"capacity": "9Ti", "maximumVolumeSize": "1Ti", "nodeTopology": {"matchLabels": {ZONE: "a"}}}
    limits = {"drivers": [{"name": DRIVER, "allocatable": {"count": 1000}}]}
    attached = {"nodeName": NODE, "attacher": DRIVER, "source": {"persistentVolumeName": "disk"}}
    own = manifests.instancetype("own", {VM_GPU: 1}, namespace="acme")
    own["spec"]["nodeSelector"] = {ZONE: "a"}
    return [
        (facts.Node, node),
        (facts.Namespace, manifests.manifest("v1", "Namespace", "acme", metadata={"labels": {"team": "ml"}})),
        *((facts.VolumeClaim, claim) for claim in (bound, unbound, selecting)),
        (facts.Volume, volume),
        (facts.StorageClass, fast | {"allowedTopologies": topologies}),
        (facts.CsiDriver, storage("CSIDriver", DRIVER, spec={"storageCapacity": True})),
        (facts.CsiNode, storage("CSINode", NODE, spec=limits)),
        (facts.CsiCapacity, storage("CSIStorageCapacity", "room", "csi", storageClassName="fast", **room)),
        (facts.VolumeAttachment, storage("VolumeAttachment", "attached", spec=attached)),
        (facts.KubeVirt, manifests.kubevirt([VM_GPU])),
        (facts.Instancetype, own),
        (facts.ClusterInstancetype, manifests.instancetype("shared", {VM_GPU: 1})),
        *of_dra(),
        *((kind, pod_group(kind, "train", "acme", 2)) for kind in POD_GROUPS.values()),
    ]


def paths(value, path=()):
    """To every value at any depth, and to every key."""
    if isinstance(value, dict | list):
        for step in value if isinstance(value, dict) else range(len(value)):
            yield (*path, step)
            if isinstance(step, str):
                yield (*path, step, KEY)
            yield from paths(value[step], (*path, step))


def at(obj, path):
    for step in path:
        obj = obj[step]
    return obj


def with_value(obj, path, value):
    """A copy. A key can only be text, so any other value is written out."""
    obj = json.loads(json.dumps(obj))
    if path[-1] is KEY:
        parent = at(obj, path[:-2])
        parent[value if isinstance(value, str) else repr(value)] = parent.pop(path[-2])
    else:
        at(obj, path[:-1])[path[-1]] = value
    return obj
