"""Which of the parked a change in the cluster or the ledger could matter to."""

from collections.abc import Hashable

from clusters.objects import facts
from clusters.objects.facts import Facts, Instancetype, Runnable
from clusters.objects.facts.groups import PodGroup
from gpus.domain import groups
from gpus.domain.ledger_rows import Device, Record, Reservation
from gpus.planner.state.parking import STORAGE, Parking
from gpus.planner.state.table import Table


def for_object(parking: Parking, seen: Facts) -> None:
    if isinstance(seen, Runnable):
        parking.wake(seen.uid, groups.key_of(seen))
        parking.wake_where("namespace", seen.namespace)
    elif isinstance(seen, PodGroup):
        parking.wake(seen.key)
    elif isinstance(seen, facts.VolumeClaim):
        parking.wake_where("namespace", seen.namespace)
        parking.wake_watchers(STORAGE)
    elif isinstance(seen, facts.CsiCapacity | facts.VolumeAttachment):
        parking.wake_watchers(STORAGE)
    elif isinstance(seen, facts.Volume):
        parking.wake_users_of_volumes()
    elif isinstance(seen, Instancetype) and seen.namespace:
        parking.wake_where("namespace", seen.namespace)
    else:
        # Only a hoster changes these. KubeVirt's settings have a namespace, and hold for the whole cluster.
        parking.wake_all()


def for_sharing(parking: Parking, devices: Table[Device], old: Record | None, new: Record | None) -> None:
    """Wakes a namespace's waiters when there may be room inside for them, or no more reason to wait for it."""
    if isinstance(row := old or new, Reservation):
        parking.wake_where("home", row.namespace)
    elif (was := _as_offered(old)) != (now := _as_offered(new)):
        for namespace, *_ in filter(None, (was, now)):
            parking.wake_where("home", namespace)
    elif isinstance(old, Device) and (hold := devices.get(old.within_id)):
        stays = isinstance(new, Device) and new.within_id == hold.id
        if not stays:
            parking.wake_where("home", hold.for_namespace)


def _as_offered(row: Record | None) -> tuple[Hashable, ...]:
    """Empty unless it is a shared hold."""
    if not (isinstance(row, Device) and row.for_namespace):
        return ()
    return row.for_namespace, row.is_placed, row.node, row.overflow, row.released_at, row.expires_at
