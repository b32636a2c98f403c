"""What waits, set aside with its reason until something happens that could change that."""

from collections.abc import Collection, Hashable, Iterable, Iterator
from copy import copy
from heapq import nsmallest
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import UUID

from clusters.objects.facts import Pod, Runnable
from gpus.domain.reasons import Wait
from gpus.planner.state.rooms import Room
from gpus.planner.state.table import Table

# The topic of those that wait for a volume, or for a node to attach one. Any tenant's claims can matter to them.
STORAGE = "storage"


class Parked(NamedTuple):
    # Its attachment, devices, pod and VMI, as far as it has them. A change to any of them wakes it.
    ids: tuple[Hashable, ...]
    # The workload that is told why it waits, if there is one.
    uid: str
    wait: Wait
    # It wakes too when the ledger changes for this tenant, or an object changes in this namespace.
    tenant_id: UUID | None = None
    namespace: str = ""
    # What it waits for of the nodes. The placer compares that with the rooms that have changed.
    need: Hashable = None
    # Its pod or VMI, whose terms say which other pods matter to it.
    workload: Runnable | None = None
    # The namespace whose shared holds it could use.
    home: str = ""
    # The other workloads of its group, which are told the same.
    fellows: tuple[str, ...] = ()
    # Its place in line, the lowest first. Of a long queue, only the head is woken.
    place: tuple[Any, ...] = ()
    # Refused pods that ask alike are a queue. Those behind its head sleep through changes for their tenant.
    head_of: Hashable = None
    behind: Hashable = None


class Parking:
    """Lives as long as its snapshot, so every full pass looks at everything again."""

    def __init__(self) -> None:
        self.waits: dict[str, Wait] = {}
        # Since the placer last looked: the rooms that have changed, and the pods that have come to one or left it.
        self.changed_rooms: set[str] = set()
        self.moved_pods: list[Pod] = []
        # The needs of which only the first in line were woken for those rooms.
        self.half_woken: set[Hashable] = set()
        # By topic, an id of each that was ever parked on it. An entry too many does no harm, so copies share this.
        self._watchers: dict[Hashable, set[Hashable]] = {}
        self._stirred: set[UUID] = set()
        self._by_id: dict[Hashable, Parked] = {}
        self._table: Table[Parked] = Table(
            tenant=lambda parked: not parked.behind and parked.tenant_id,
            head_of=lambda parked: parked.head_of,
            behind=lambda parked: parked.behind,
            namespace=lambda parked: parked.namespace,
            need=lambda parked: parked.need,
            home=lambda parked: parked.home,
        )

    def copy(self) -> "Parking":
        twin = copy(self)
        for name, part in vars(self).items():
            if part is not self._watchers:
                setattr(twin, name, part.copy())
        return twin

    @property
    def count(self) -> int:
        return len(self._table.rows)

    @property
    def has_watchers(self) -> bool:
        return bool(self._watchers)

    def park(self, parked: Parked, topics: Iterable[Hashable] = ()) -> None:
        self.wake(*parked.ids)
        for topic in topics:
            self._watchers.setdefault(topic, set()).add(parked.ids[0])
        self._table.set(parked.ids[0], parked)
        self._by_id |= dict.fromkeys(parked.ids, parked)
        if parked.uid:
            self.waits |= dict.fromkeys((parked.uid, *parked.fellows), parked.wait)

    def awake(self, ids: Collection[Any]) -> set[Any]:
        return set(ids).difference(self._by_id)

    def keys(self, index: str) -> list[Any]:
        return list(self._table.keys(index))

    def wake(self, *ids: Hashable) -> None:
        for each in ids if self._by_id else ():
            if parked := self._by_id.get(each):
                self._table.set(parked.ids[0], None)
                for uid in (parked.uid, *parked.fellows):
                    self.waits.pop(uid, None)
                for own in parked.ids:
                    del self._by_id[own]

    def wake_where(self, index: str, key: Hashable) -> None:
        for parked in self._table.where(index, key) if self._by_id else ():
            self.wake(parked.ids[0])

    def count_where(self, index: str, key: Hashable) -> int:
        return len(self._table.ids(index, key))

    def first_place(self, index: str, key: Hashable) -> tuple[Any, ...]:
        return min(parked.place for parked in self._table.where(index, key))

    def wake_first(self, count: int, index: str, key: Hashable) -> None:
        for parked in nsmallest(count, self._table.where(index, key), key=attrgetter("place")):
            self.wake(parked.ids[0])

    def watchers(self, *topics: Hashable) -> list[Parked]:
        ids = {each for topic in topics for each in self._watchers.get(topic, ())}
        return [self._by_id[each] for each in ids if each in self._by_id]

    def wake_watchers(self, *topics: Hashable) -> None:
        for topic in topics:
            self.wake(*self._watchers.get(topic, ()))

    def stir(self, tenant_id: UUID) -> None:
        """Its refused workloads keep their reasons until `wake_tenants`, since no plan can judge them."""
        if tenant_id in self._table.keys("tenant"):
            self._stirred.add(tenant_id)

    def wake_tenants(self, tenant_ids: Iterable[UUID]) -> bool:
        """These and the stirred ones. Returns whether any of them had something parked."""
        woken = self._stirred.union(tenant_ids) & self._table.keys("tenant")
        self._stirred.clear()
        for tenant_id in woken:
            self.wake_where("tenant", tenant_id)
        return bool(woken)

    def wake_users_of_volumes(self) -> None:
        """Whatever has volumes, or may get some, is parked by its namespace or has yet to be judged."""
        self._stirred.update(self._table.keys("tenant"))
        for namespace in self.keys("namespace"):
            self.wake_where("namespace", namespace)
        self.wake_watchers(STORAGE)

    def wake_all(self) -> None:
        self._stirred.update(self._table.keys("tenant"))
        self.wake(*(each for each, parked in list(self._by_id.items()) if not parked.tenant_id))

    def see_room(self, name: str, old: Room | None, new: Room | None) -> None:
        if self._by_id and old and new:
            self.changed_rooms.add(name)
            if self._watchers:
                self.moved_pods += _moved(old, new)


def _moved(old: Room, new: Room) -> Iterator[Pod]:
    """To a selector, a pod that changes its labels leaves and another comes. Spread skips a terminating one."""
    before = {pod.uid: pod for pod in old.pods}
    for pod in new.pods:
        was = before.pop(pod.uid, None)
        is_same = was and (was.labels, was.terminating) == (pod.labels, pod.terminating)
        if not is_same or (pod.uid in old.yielding) != (pod.uid in new.yielding):
            yield from filter(None, (was, pod))
    yield from before.values()
