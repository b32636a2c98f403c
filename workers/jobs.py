"""The work that each kind of scheduled row stands for."""

import logging
from collections.abc import Callable
from datetime import timedelta
from typing import Any
from uuid import UUID

from clusters import nudges
from clusters.leases import LeaseLost
from workers import schedule
from workers.clouds import credentials, sweep
from workers.machines import sizing, stepping
from workers.models import CloudCredential, ClusterJob, Listing, Machine, Scheduled
from workers.pods import reconciling
from workers.schedule import Lease
from workers.terms import Clock

log = logging.getLogger(__name__)

AFTER_A_BUG = timedelta(seconds=30)


def _reconcile(job: ClusterJob, lease: Lease, clock: Clock) -> timedelta:
    if job.kind == ClusterJob.Kind.WORKER_POOLS:
        return reconciling.run(job.cluster, lease)
    return sizing.run(job.cluster, lease, clock)


# Each returns how long to wait before the row's next turn.
WORK: dict[type[Scheduled], Callable[[Any, Lease, Clock], timedelta]] = {
    ClusterJob: _reconcile,
    Machine: stepping.run,
    CloudCredential: credentials.retest,
    Listing: sweep.run,
}


def run(model: type[Scheduled], row_id: UUID, clock: Clock) -> None:
    """Does nothing unless the row is due and no other task has it."""
    if (lease := Lease.take(model, row_id, clock())) is None:
        return
    if (row := model._default_manager.select_related().filter(pk=row_id).first()) is None:
        return
    try:
        pause = WORK[model](row, lease, clock)
    except LeaseLost:
        pause = timedelta()
    except Exception:
        log.exception("Work on the %s %s failed", model._meta.verbose_name, row)
        pause = AFTER_A_BUG
    lease.release(clock() + pause)
    if not pause:
        nudges.send(schedule.TASKS[model], str(row_id))
