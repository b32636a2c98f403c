"""Each class's queue for capacity, as the last pass left it."""

from collections import defaultdict
from collections.abc import Hashable
from uuid import UUID

from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.utils import timezone

from core.errors import Conflict
from gpus.allocation import ledger
from gpus.domain.keys import STARTS_TOGETHER, waiter_key
from gpus.domain.phases import Phase
from gpus.domain.reasons import FOR_CAPACITY
from gpus.models import GPUDevice
from gpus.planner.state.ledger_tables import is_queued
from tenants import events


def waiting() -> QuerySet[GPUDevice]:
    """In the order of service."""
    queued = GPUDevice.objects.filter(phase=Phase.PENDING, reason__in=FOR_CAPACITY, spot=False)
    return queued.order_by(F("promoted_at").desc(nulls_last=True), "created_at", "pk")


class Places:
    """Reads each class's queues once, for any number of devices."""

    def __init__(self) -> None:
        self._by_class: dict[UUID, dict[UUID, int]] = {}

    def of(self, device: GPUDevice) -> int | None:
        """From 1, in its cluster. What starts together shares one place."""
        if not is_queued(device.as_plain()):
            return None
        if device.gpu_class_id not in self._by_class:
            self._by_class[device.gpu_class_id] = _places_in(device.gpu_class_id)
        return self._by_class[device.gpu_class_id].get(device.pk)


def _places_in(class_id: UUID) -> dict[UUID, int]:
    rows = waiting().filter(gpu_class=class_id).values_list("pk", "cluster", *STARTS_TOGETHER)
    queues: dict[UUID, dict[Hashable, int]] = defaultdict(dict)
    found = {}
    for pk, cluster_id, *together in rows:
        places = queues[cluster_id]
        found[pk] = places.setdefault(waiter_key(together), len(places) + 1)
    return found


@transaction.atomic
def promote(device: GPUDevice, *, actor: str) -> GPUDevice:
    """Moves it to the front, with what starts together with it. Room is then made for it at once."""
    with ledger.editing(device.cluster_id) as edit:
        if (current := waiting().filter(pk=device.pk).first()) is None:
            why = "is spot work, which is served last" if device.spot else "doesn't wait for capacity"
            raise Conflict("not_waiting", f"{device} {why}, so it has no place in a queue.")
        together = Q()
        for field in STARTS_TOGETHER:
            together |= Q(**{field: value}) if (value := getattr(current, field)) else Q()
        now = timezone.now()
        for each in waiting().filter(together, cluster=current.cluster_id):
            edit.change(each, promoted_at=now)
        events.record(current, "Promoted", "The hoster moved it to the front of the queue.", actor=actor)
    return current
