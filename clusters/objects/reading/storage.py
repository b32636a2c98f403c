"""Volumes, their claims, their classes and their drivers."""

from clusters.objects import Json, facts, names, quantities
from clusters.objects.reading import disks
from clusters.objects.reading.paths import dig, is_terminating

_NO_PROVISIONER = "kubernetes.io/no-provisioner"


def _claim_or_volume(obj: Json) -> Json:
    spec, annotations = obj.get("spec") or {}, obj["metadata"].get("annotations") or {}
    named_class = spec.get("storageClassName") or ""
    return {
        "storage_class": annotations.get("volume.beta.kubernetes.io/storage-class", named_class),
        "access_modes": spec.get("accessModes") or [],
        "is_block": spec.get("volumeMode") == "Block",
        "attributes_class": spec.get("volumeAttributesClassName") or "",
        "terminating": is_terminating(obj),
    }


def _volume_claim(obj: Json) -> Json:
    meta, volume, phase = obj["metadata"], dig(obj, "spec", "volumeName") or "", dig(obj, "status", "phase")
    annotations, owners = meta.get("annotations") or {}, meta.get("ownerReferences") or []
    return _claim_or_volume(obj) | {
        "volume": volume,
        "selected_node": annotations.get("volume.kubernetes.io/selected-node", ""),
        "size": _bytes(dig(obj, "spec", "resources", "requests", "storage")),
        "selector": dig(obj, "spec", "selector"),
        "is_binding": bool(volume and phase) and "pv.kubernetes.io/bind-completed" not in annotations,
        "is_lost": phase == "Lost",
        "owner_uid": next((owner["uid"] for owner in owners if owner.get("controller")), ""),
        "state_of": dig(meta, "labels", names.VM_STATE_LABEL) or "",
    }


def _volume(obj: Json) -> Json:
    spec = obj.get("spec") or {}
    required, claim = dig(spec, "nodeAffinity", "required"), spec.get("claimRef") or {}
    csi, disk = spec.get("csi") or {}, disks.disk_in(spec) or {}
    return _claim_or_volume(obj) | {
        "node_terms": None if required is None else required.get("nodeSelectorTerms") or [],
        "available": not claim and dig(obj, "status", "phase") in (None, "Available"),
        "size": _bytes(dig(spec, "capacity", "storage")),
        "labels": obj["metadata"].get("labels") or {},
        "claim": f"{claim.get('namespace', '')}/{claim.get('name', '')}" if claim else "",
        "claim_uid": claim.get("uid", ""),
        "driver": csi.get("driver") or disk.get("driver", ""),
        "handle": csi.get("volumeHandle") or disk.get("handle", ""),
    }


def _storage_class(obj: Json) -> Json:
    terms = [
        {"matchExpressions": [rule | {"operator": "In"} for rule in term.get("matchLabelExpressions") or []]}
        for term in obj.get("allowedTopologies") or []
    ]
    provisions = obj.get("provisioner") != _NO_PROVISIONER
    return {
        "waits_for_consumer": obj.get("volumeBindingMode") == "WaitForFirstConsumer",
        "provisions": provisions,
        "node_terms": terms or None,
        "driver": disks.driver_of(obj.get("provisioner", "")) if provisions else "",
    }


def _csi_node(obj: Json) -> Json:
    counts = {each["name"]: dig(each, "allocatable", "count") for each in dig(obj, "spec", "drivers") or []}
    return {"limits": {driver: count for driver, count in counts.items() if count is not None}}


def _csi_capacity(obj: Json) -> Json:
    return {
        "storage_class": obj.get("storageClassName", ""),
        "node_terms": _as_node_terms(obj.get("nodeTopology")),
        "largest_volume": _bytes(obj.get("maximumVolumeSize") or obj.get("capacity")),
        "total": _bytes(obj["capacity"]) if obj.get("capacity") else None,
    }


def _volume_attachment(obj: Json) -> Json:
    return {
        "node": dig(obj, "spec", "nodeName") or "",
        "driver": dig(obj, "spec", "attacher") or "",
        "volume": dig(obj, "spec", "source", "persistentVolumeName") or "",
    }


def _as_node_terms(selector: Json | None) -> list[Json] | None:
    """No selector matches no node, and an empty one every node."""
    if selector is None:
        return []
    labels = (selector.get("matchLabels") or {}).items()
    rules = [{"key": key, "operator": "In", "values": [value]} for key, value in labels]
    rules += selector.get("matchExpressions") or []
    return [{"matchExpressions": rules}] if rules else None


def _bytes(quantity: str | None) -> int:
    return quantities.amount("storage", quantity or 0)


READERS = {
    facts.VolumeClaim: _volume_claim,
    facts.Volume: _volume,
    facts.StorageClass: _storage_class,
    facts.CsiDriver: lambda obj: {"reports_capacity": bool(dig(obj, "spec", "storageCapacity"))},
    facts.CsiNode: _csi_node,
    facts.CsiCapacity: _csi_capacity,
    facts.VolumeAttachment: _volume_attachment,
}
