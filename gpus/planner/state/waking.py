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
    row = old or new
    if isinstance(row, Reservation):
        parking.wake_where("home", row.namespace)
    elif isinstance(row, Device) and row.for_namespace:
        if _as_offered(old) != _as_offered(new):
            parking.wake_where("home", row.for_namespace)
    elif isinstance(old, Device) and (hold := devices.get(old.within_id)):
        stays = isinstance(new, Device) and new.within_id == hold.id
        if not stays:
            parking.wake_where("home", hold.for_namespace)


def _as_offered(hold: Record | None) -> Hashable:
    return isinstance(hold, Device) and (
        hold.is_placed,
        hold.node,
        hold.overflow,
        hold.released_at,
        hold.expires_at,
    )
