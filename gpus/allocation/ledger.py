"""The one way to write a cluster's ledger: under its lock, with a journal entry for the passes.

A transaction that also needs a tenant's family lock takes that first.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone
from msgspec.structs import asdict

from clusters import pass_state
from clusters.locks import lock_cluster
from core.compiled_queries import compiled
from gpus.billing import metering
from gpus.domain.transitions import Transition
from gpus.models import GPUDevice, JournalEntry, LedgerRow
from tenants import records

# Longer than any snapshot is kept.
KEEP_JOURNAL = timedelta(minutes=5)


def clearing() -> timedelta:
    """How long workloads are given to stop at a firm end."""
    return timedelta(seconds=settings.GPUPLANE_RESERVATION_CLEARING_SECONDS)


class Edit:
    def __init__(self) -> None:
        self.touched: dict[str, list[str]] = defaultdict(list)
        self.entry: JournalEntry | None = None

    def touch(self, model: type[LedgerRow], ids: Iterable[UUID]) -> None:
        for row_id in ids:
            self.touched[model.__name__].append(str(row_id))

    def add(self, row: LedgerRow) -> None:
        row.save(force_insert=True)
        self.touch(type(row), [row.pk])

    def add_all(self, model: type[LedgerRow], rows: Sequence[LedgerRow]) -> None:
        model._default_manager.bulk_create(rows)
        self.touch(model, [row.pk for row in rows])

    def change(self, row: LedgerRow, **values: Any) -> None:
        for field, value in values.items():
            setattr(row, field, value)
        row.save(update_fields=list(values))
        self.touch(type(row), [row.pk])

    def change_all(self, model: type[LedgerRow], rows: Sequence[LedgerRow], **values: Any) -> None:
        """In one statement. The rows in memory are left as they are."""
        model._default_manager.filter(pk__in=(ids := [row.pk for row in rows])).update(**values)
        self.touch(model, ids)

    def apply(self, device: GPUDevice, transition: Transition) -> None:
        if transition.tick:
            metering.apply(device.cluster.name, [transition.tick])
        if transition.is_gone:
            self.delete(device)
        else:
            self.change(device, **records.differences(device, asdict(transition.device)))

    def delete(self, row: LedgerRow) -> None:
        self.touch(type(row), [row.pk])
        type(row)._default_manager.filter(pk=row.pk).delete()


@contextmanager
def editing(cluster_id: UUID, *, nudge: bool = True) -> Iterator[Edit]:
    """Read the rows you change inside this block: a pass may have changed them just before."""
    with transaction.atomic(savepoint=False):
        lock_cluster(cluster_id)
        yield (edit := Edit())
        if edit.touched:
            # Ids are drawn under the lock, so within a cluster they are in the order of the commits.
            edit.entry = JournalEntry.objects.create(cluster_id=cluster_id, touched=edit.touched)
            if nudge:
                pass_state.request_pass(cluster_id)


def entries_after(cluster_id: UUID, cursor: int) -> list[tuple[int, dict[str, list[str]]]]:
    return [(entry.pk, entry.touched) for entry in _entries_after(cluster_id, cursor)]


@compiled
def _entries_after(cluster_id: UUID, cursor: int) -> QuerySet[JournalEntry]:
    return JournalEntry.objects.filter(cluster=cluster_id, pk__gt=cursor).only("touched").order_by("pk")


def prune(cluster_id: UUID) -> None:
    JournalEntry.objects.filter(cluster=cluster_id, at__lt=timezone.now() - KEEP_JOURNAL).delete()
