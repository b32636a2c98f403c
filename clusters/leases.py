"""One pass per cluster at a time, and requests for one that coalesce."""

import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import F, Q, QuerySet
from django.db.models.functions import Now
from django.utils import timezone

from clusters import nudges
from clusters.models import PassState
from tenants.errors import Conflict

PASS_TASK = "gpuplane.pass"


class LeaseLost(Exception):
    pass


def request_pass(cluster_id: UUID, *, full: bool = False) -> None:
    """Takes effect when the transaction commits, so the pass it causes sees the caller's writes."""

    def request() -> None:
        state = PassState.objects.filter(cluster=cluster_id)
        if full:
            state.update(full_requested=True)
        if state.filter(requested=False).update(requested=True):
            nudges.send(PASS_TASK, str(cluster_id))

    transaction.on_commit(request, robust=True)


def request_passes() -> None:
    for cluster_id in PassState.objects.values_list("cluster", flat=True):
        request_pass(cluster_id)


@dataclass(frozen=True)
class Lease:
    """Timed by the database's clock, which all processes share."""

    cluster_id: UUID
    holder: str

    @classmethod
    def take(cls, cluster_id: UUID) -> "Lease | None":
        """Taking the lease answers every request made so far."""
        holder = secrets.token_hex(16)
        is_free = Q(holder="") | Q(held_until__lt=Now())
        state = PassState.objects.filter(is_free, cluster=cluster_id)
        return (
            cls(cluster_id, holder)
            if state.update(holder=holder, held_until=_end(), requested=False)
            else None
        )

    @property
    def _state(self) -> QuerySet[PassState]:
        return PassState.objects.filter(cluster=self.cluster_id, holder=self.holder)

    def renew(self, **values: Any) -> None:
        """Inside a transaction this is the fence: nobody can take the lease until that commits."""
        if not self._state.update(held_until=_end(), **values):
            raise LeaseLost("Another process took over this cluster's pass.")

    def release(self, **values: Any) -> None:
        self._state.update(holder="", **values)

    def finish(self, seconds: float, error: str = "") -> bool:
        """Records the pass and releases the lease. Returns whether another was requested meanwhile."""
        now = timezone.now()
        failed = {"error_count": F("error_count") + 1, "failures_in_a_row": F("failures_in_a_row") + 1}
        self.release(
            finished_at=now,
            error=error,
            seconds=seconds,
            count=F("count") + 1,
            total_seconds=F("total_seconds") + seconds,
            **(failed if error else {"succeeded_at": now, "failures_in_a_row": 0}),
        )
        return PassState.objects.filter(cluster=self.cluster_id, requested=True).exists()


@contextmanager
def exclusive(cluster_id: UUID) -> Iterator[Lease]:
    """Keeps passes out, waiting for one that is under way."""
    deadline = time.monotonic() + 2 * settings.GPUPLANE_LEASE_SECONDS
    while (lease := Lease.take(cluster_id)) is None:
        if time.monotonic() > deadline:
            raise Conflict("busy", "A pass over this cluster is still running. Try again.")
        time.sleep(0.05)
    try:
        yield lease
    finally:
        lease.release()


def _end() -> Any:
    return Now() + timedelta(seconds=settings.GPUPLANE_LEASE_SECONDS)
