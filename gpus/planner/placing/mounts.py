"""Where other pods' volumes are in a pod's way: a node attaches only so many, and some take one user only."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from clusters.objects.facts import CsiNode, Disk, Pod, StorageClass, Volume, VolumeAttachment, VolumeClaim
from gpus.domain.keys import volume_claim_keys
from gpus.planner.placing import volumes
from gpus.planner.state.rooms import Room
from gpus.planner.state.snapshot import Snapshot
from gpus.planner.state.surveys import surveyed

ONE_POD_ONLY = "ReadWriteOncePod"
# The sources of which several pods of a node may mount one disk, if all only read it.
_SHARED_BY_READERS = ("gcePersistentDisk", "iscsi", "rbd")
_NEVER_SHARED = "awsElasticBlockStore"


@dataclass(frozen=True)
class Mounts:
    # Names of nodes.
    at_limit: frozenset[str] = frozenset()
    in_use_on: frozenset[str] = frozenset()
    # A claim of its own that admits one pod and has one, which rules out every node.
    taken_claim: str = ""


def of(view: Snapshot, pod: Pod, claim_keys: Sequence[str], *, spot: bool = False) -> Mounts | None:
    """None if nothing is in its way. Spot pods take a node's volume slots only from other spot work."""
    disks = pod.scheduling.disks
    if not (claim_keys or disks):
        return None
    claims = volumes.claims(view, claim_keys)
    found = Mounts(
        frozenset(_at_limit(view, _handles(view, claims, disks), spot)),
        frozenset(_in_use_on(view, disks)),
        next((c.key for c in claims if ONE_POD_ONLY in c.access_modes and _is_in_use(view, c)), ""),
    )
    return None if found == Mounts() else found


def is_over_its_limit(view: Snapshot, room: Room, pod: Pod) -> bool:
    """Whether the node can't attach the volumes of this pod, which is pinned to it, beside all the others'."""
    limits = view.find(CsiNode, room.node.name)
    return limits is not None and any(
        len(_mounted(view, room.pods, driver)) > limits.limits[driver]
        for driver in limits.limits
        if _mounted(view, [pod], driver)
    )


def _is_in_use(view: Snapshot, claim: VolumeClaim) -> bool:
    def used(room: Room) -> set[str]:
        return {
            name for pod in room.pods if pod.namespace == claim.namespace for name in pod.scheduling.claims
        }

    on_nodes = surveyed(view.room_table()).survey(("claims in use", claim.namespace), used)
    return any(claim.name in names for names in on_nodes.values())


def _in_use_on(view: Snapshot, disks: Sequence[Disk]) -> Iterator[str]:
    def mounted(room: Room) -> list[Disk]:
        return [disk for pod in room.pods for disk in pod.scheduling.disks]

    for name, others in surveyed(view.room_table()).survey("disks", mounted).items() if disks else ():
        if any(_clash(disk, other) for disk in disks for other in others):
            yield name


def _clash(one: Disk, other: Disk) -> bool:
    is_same = (one.source, one.handle) == (other.source, other.handle) and (
        not one.monitors or not set(one.monitors).isdisjoint(other.monitors)
    )
    is_written = not (one.read_only and other.read_only)
    return is_same and (one.source == _NEVER_SHARED or (one.source in _SHARED_BY_READERS and is_written))


def _handles(view: Snapshot, claims: Iterable[VolumeClaim], disks: Iterable[Disk]) -> dict[str, set[str]]:
    """By CSI driver, the volumes that it would attach. A claim with no volume yet stands for one."""
    handles = defaultdict(set)
    for disk in disks:
        handles[disk.driver].add(disk.handle)
    for claim in claims:
        if volume := view.find(Volume, claim.volume):
            handles[volume.driver].add(volume.handle)
        elif storage := view.find(StorageClass, claim.storage_class):
            handles[storage.driver].add(f"claim {claim.key}")
    return {driver: named for driver, named in handles.items() if driver}


def _at_limit(view: Snapshot, wanted: dict[str, set[str]], spot: bool) -> Iterator[str]:
    for driver, handles in wanted.items():
        for name, (left, mounted) in _nearly_full(view, driver, len(handles), spot):
            if len(handles - mounted) > max(0, left):
                yield name


def _nearly_full(
    view: Snapshot, driver: str, count: int, spot: bool
) -> Iterable[tuple[str, tuple[int, set[str]]]]:
    """The nodes that can't attach that many more, with how many they can and what their pods mount."""
    rooms = surveyed(view.room_table())

    def slots(room: Room) -> tuple[int, set[str]] | None:
        limits = view.find(CsiNode, room.node.name)
        if limits is None or (limit := limits.limits.get(driver)) is None:
            return None
        # A volume stays attached for a while after its pod has gone.
        attached = rooms.once("attached", lambda: _attached(view)).get((room.node.name, driver), set())
        at_most = len(attached) + sum(len(p.scheduling.claims) + len(p.scheduling.disks) for p in room.pods)
        if at_most + count <= limit:
            return None
        mounted = _mounted(view, room.seen_by(spot).staying, driver)
        if room.yielding and not spot:
            attached = attached - _mounted(view, room.pods, driver)
        left = limit - len(mounted | attached)
        return (left, mounted) if left < count else None

    return rooms.survey(("slots", driver, count, spot), slots).items() if view.every(CsiNode) else ()


def _mounted(view: Snapshot, pods: Sequence[Pod], driver: str) -> set[str]:
    claims = volumes.claims(view, (key for pod in pods for key in volume_claim_keys(pod)))
    return _handles(view, claims, (disk for pod in pods for disk in pod.scheduling.disks)).get(driver, set())


def _attached(view: Snapshot) -> dict[tuple[str, str], set[str]]:
    """By node and driver."""
    handles = defaultdict(set)
    for attachment in view.every(VolumeAttachment):
        if (volume := view.find(Volume, attachment.volume)) and volume.handle:
            handles[attachment.node, attachment.driver].add(volume.handle)
    return handles
