"""When each row is worked on next, and the lease that keeps two tasks off one row."""

import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db.models import Case, F, Q, QuerySet, When
from django.utils import timezone

from clusters import nudges
from clusters.leases import LeaseLost
from workers.models import CloudCredential, ClusterJob, Listing, Machine, Scheduled

# Room for a few requests that each run into their timeout.
LEASE = timedelta(seconds=4 * settings.GPUPLANE_LEASE_SECONDS)
TASKS: dict[type[Scheduled], str] = {
    ClusterJob: "gpuplane.reconcile_pools",
    Machine: "gpuplane.step_machine",
    CloudCredential: "gpuplane.test_credential",
    Listing: "gpuplane.sweep",
}


def due(model: type[Scheduled], now: datetime) -> QuerySet[Any]:
    is_free = Q(held_until=None) | Q(held_until__lte=now)
    return model._default_manager.filter(is_free, due_at__lte=now).order_by("due_at")


def wake(row: Scheduled) -> None:
    """Makes the row due now. If a task is at work on it, one more follows."""
    type(row)._default_manager.filter(pk=row.pk).update(due_at=timezone.now())
    nudges.send(TASKS[type(row)], str(row.pk))


def wake_pools(cluster_id: UUID, kind: ClusterJob.Kind) -> None:
    wake(ClusterJob.objects.get_or_create(cluster_id=cluster_id, kind=kind)[0])


@dataclass(frozen=True)
class Lease:
    model: type[Scheduled]
    row_id: UUID
    holder: str
    until: datetime

    @classmethod
    def take(cls, model: type[Scheduled], row_id: UUID, now: datetime) -> "Lease | None":
        """None unless the row is due and free. After a crash it is both again when the lease ends."""
        lease = cls(model, row_id, secrets.token_hex(16), now + LEASE)
        row = due(model, now).filter(pk=row_id)
        return lease if row.update(holder=lease.holder, held_until=lease.until, due_at=lease.until) else None

    def write(self, *conditions: Q, **values: Any) -> None:
        """Inside a transaction this is the fence: nobody can take the lease until that commits."""
        if not self._row.filter(*conditions).update(holder=self.holder, **values):
            raise LeaseLost(f"The {self.model._meta.verbose_name} was taken over.")

    def release(self, next_due: datetime) -> None:
        """A `wake` that came meanwhile outranks `next_due`."""
        due_at = Case(When(due_at=self.until, then=next_due), default=F("due_at"))
        self._row.update(holder="", held_until=None, due_at=due_at)

    @property
    def _row(self) -> QuerySet[Any]:
        return self.model._default_manager.filter(pk=self.row_id, holder=self.holder)
