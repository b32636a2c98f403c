"""The GPUs that are kept for someone, for the console and the metrics."""

from collections import Counter, defaultdict
from collections.abc import Collection
from typing import NamedTuple
from uuid import UUID

from core.wording import moment
from gpus.domain.phases import ReservationPhase
from gpus.models import GPUDevice, KeptRoom, Node, Reservation


class Claimant(NamedTuple):
    # Empty for a failed member's replacement, whose device is gone.
    tenant: str
    said: str
    row: Reservation | GPUDevice | None


def by_class() -> Counter[tuple[UUID, str]]:
    """By a cluster's id and a class's name. They are among the class's unavailable GPUs."""
    found: Counter[tuple[UUID, str]] = Counter()
    for cluster_id, counts in Node.objects.exclude(earmarked={}).values_list("cluster", "earmarked"):
        found.update({(cluster_id, name): count for name, count in counts.items()})
    return found


def claimants(cluster_ids: Collection[UUID]) -> dict[tuple[UUID, str, str], list[Claimant]]:
    """By a cluster's id, a node's name and a class's name. Waiters come first, then bookings by their start."""
    found = defaultdict(list)
    rooms = list(KeptRoom.objects.filter(cluster__in=cluster_ids).select_related("gpu_class"))
    waiters = GPUDevice.objects.select_related("tenant", "reservation").in_bulk([r.device_id for r in rooms])
    for room in rooms:
        claimant = Claimant("", f"a failed member's replacement in the group {room.group}", None)
        if not room.group:
            if not (device := waiters.get(room.device_id)):
                continue
            name = device.group or f"{device.tenant}/{device.reservation or device}"
            claimant = Claimant(device.tenant.name, f"{name}, which waits", device)
        for node in room.nodes:
            found[room.cluster_id, node, room.gpu_class.name].append(claimant)
    booked = Reservation.objects.filter(cluster__in=cluster_ids, phase=ReservationPhase.BOOKED)
    for each in booked.select_related("tenant", "gpu_class").order_by("starts_at", "pk"):
        said = f"{each.tenant}/{each} from {moment(each.as_plain().window[0])}"
        for node in each.booked_nodes:
            found[each.cluster_id, node, each.gpu_class.name].append(Claimant(each.tenant.name, said, each))
    return found
