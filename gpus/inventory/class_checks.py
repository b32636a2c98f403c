"""The values that a class can't be given: those that contradict each other, or leave a billed hold unusable."""

from collections import Counter
from typing import Any

from django.db.models import QuerySet

from clusters import matching, mirror
from clusters.models import Cluster
from clusters.objects import Json, quantities
from core.errors import Conflict, Invalid
from core.wording import some
from gpus.allocation import devices, translated
from gpus.domain.phases import ClassMode
from gpus.models import GPUClass, GPUDevice


def refuse_stranding(gpu_class: GPUClass, changes: dict[str, Any]) -> None:
    """Call it with the clusters locked, so that no order comes in between."""
    holds = devices.live_holds().filter(gpu_class=gpu_class).select_related("tenant").order_by("pk")
    most = changes.get("max_count")
    if most and (gpu_class.max_count is None or most < gpu_class.max_count):
        _refuse_max_count(gpu_class, holds.filter(for_namespace=""), most)
    if "tolerations" in changes:
        _refuse_tolerations(gpu_class, holds, changes["tolerations"])


def _refuse_max_count(gpu_class: GPUClass, holds: QuerySet[GPUDevice], most: int) -> None:
    counts: Counter[tuple[Any, str]] = Counter()
    for hold in holds:
        # A VM gets its holds together.
        name = f"the holds for the VM {hold.for_vm}" if hold.for_vm else f"the hold {hold.tenant}/{hold}"
        counts[hold.cluster_id, name] += hold.count
    for pool in gpu_class.worker_pools.filter(deleted_at=None).select_related("namespace"):
        counts[pool.cluster_id, f"each worker of {pool.namespace.name}/{pool}"] = pool.gpus_per_worker or 0
    if larger := [f"{name} ({count})" for (_, name), count in counts.items() if count > most]:
        message = f"A max_count of {most} would leave GPUs that no workload can use: {some(larger)}."
        raise Conflict("in_use", f"{message} Release or shrink those first.", "max_count")


def _refuse_tolerations(gpu_class: GPUClass, holds: QuerySet[GPUDevice], tolerations: list[Json]) -> None:
    shut = {
        (cluster_id, node.name)
        for cluster_id in {hold.cluster_id for hold in holds}
        for node in mirror.nodes(cluster_id)
        if matching.tolerates(gpu_class.tolerations, node.taints)
        and not matching.tolerates(tolerations, node.taints)
    }
    if stranded := [f"{h.tenant}/{h} on {h.node}" for h in holds if (h.cluster_id, h.node) in shut]:
        message = f"With these tolerations, taints would keep workloads from their holds: {some(stranded)}."
        raise Conflict(
            "in_use", f"{message} Move or release those, or remove the taints first.", "tolerations"
        )


def refuse_unclear_source(gpu_class: GPUClass, changes: dict[str, Any]) -> None:
    resource_name, dra = (changes.get(field, getattr(gpu_class, field)) for field in ("resource_name", "dra"))
    if not (resource_name or dra):
        message = "Give the device plugin's resource_name, or dra for GPUs that come from a DRA driver."
        raise Invalid("resource_name", message, "blank" if "resource_name" in changes else "required")
    if resource_name and dra:
        blamed = "dra" if "dra" in changes else "resource_name"
        raise Invalid(blamed, "A class has a resource_name or dra, not both. Leave the other one empty.")
    if dra and gpu_class.mode != ClassMode.CONTAINER:
        raise Invalid("dra", "GPUs from a DRA driver are sold only to pods, so the mode must be container.")


def refuse_unusable_caps(gpu_class: GPUClass, changes: dict[str, Any]) -> None:
    for resource in (quantities.CPU, quantities.MEMORY):
        cap_field, share_field = f"max_{resource}_per_gpu", f"{resource}_per_gpu"
        cap, share = (changes.get(field, getattr(gpu_class, field)) for field in (cap_field, share_field))
        if not cap:
            continue
        most = quantities.amount(resource, cap)
        if not most:
            raise Invalid(cap_field, f"A cap of 0 allows no {resource} at all. Leave it empty for no cap.")
        if most < quantities.amount(resource, share or 0):
            raise Invalid(
                cap_field if cap_field in changes else share_field,
                f"{cap_field} ({cap}) is below {share_field} ({share}), "
                "so a hold would set aside more than its workload may use.",
            )


def warnings_about_source(gpu_class: GPUClass) -> list[str]:
    """A DRA source has three names to mistype."""
    if not (offer := gpu_class.offer).dra:
        return []
    nodes = (node for pk in Cluster.objects.values_list("pk", flat=True) for node in translated.nodes(pk))
    if any(map(offer.is_served_by, nodes)):
        return []
    return [
        "No node has devices for it. Either none has that DeviceClass, driver and attributes, or an earlier class "
        "sells them. `gpuplane cluster check` lists the devices that no class covers."
    ]
