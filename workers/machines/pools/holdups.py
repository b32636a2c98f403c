"""Why no machine is bought for devices that wait. It names pools and their caps, so it is for hosters only."""

from dataclasses import dataclass

from django.db.models import Exists, OuterRef, QuerySet

from gpus.domain.phases import Phase
from gpus.domain.reasons import NOT_FOR_NODES
from gpus.domain.wording import gpus
from gpus.models import GPUDevice
from workers.models import MachinePool

WAITING = (Phase.PENDING, Phase.LOST)
# A pool with one of these reasons buys again only when a hoster does something.
STOPPED = ("CircuitOpen", "NoQuote", "CannotServe", "CannotJoin")
CAPPED = ("SpendCap", "MaxReplicas", "PriceUnknown")
MOST_POOLS = 10


@dataclass(frozen=True)
class Holdup:
    pool: MachinePool
    reason: str
    message: str


def of_device(device: GPUDevice) -> list[Holdup]:
    """One for each pool of its class and cluster. None if it doesn't wait, or if a machine is coming."""
    waits_for_its_workload = device.phase == Phase.LOST and device.attachment and device.attachment.pod_uid
    wants_a_node = device.phase in WAITING and device.reason not in NOT_FOR_NODES and not device.spot
    if not wants_a_node or device.awaits_machine or waits_for_its_workload:
        return []
    pools = MachinePool.objects.filter(
        cluster=device.cluster_id, gpu_class=device.gpu_class_id, deleted_at=None
    )
    return [Holdup(pool, *_why(pool, device)) for pool in pools.select_related("gpu_class")[:MOST_POOLS]]


def capped_pools() -> QuerySet[MachinePool]:
    """The pools that a cap keeps from buying while a device of their class waits with no machine coming."""
    unserved = GPUDevice.objects.filter(
        cluster=OuterRef("cluster"),
        gpu_class=OuterRef("gpu_class"),
        phase__in=WAITING,
        awaits_machine=False,
        spot=False,
    ).exclude(reason__in=NOT_FOR_NODES)
    return MachinePool.objects.filter(Exists(unserved), reason__in=CAPPED)


def _why(pool: MachinePool, device: GPUDevice) -> tuple[str, str]:
    blueprint = pool.blueprint
    # A card that is sliced gives more units than the size has GPUs.
    has_whole_cards = blueprint and pool.gpu_class and pool.gpu_class.resource_name == blueprint.gpu_resource
    if blueprint and has_whole_cards and device.count > blueprint.size.gpus:
        return (
            "TooSmall",
            f"Its machines have {gpus(blueprint.size.gpus)}, and this needs {device.count} on one.",
        )
    if pool.reason not in ("", "FaultyMachineInUse"):
        return pool.reason, pool.message
    if not pool.grows:
        return "FixedSize", "It doesn't grow on demand. Scale it, or give it a max_replicas."
    return (
        "NotBuying",
        "No cap stops it. It buys within seconds, unless a new machine would not fit this device.",
    )
