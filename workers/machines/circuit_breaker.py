"""Pausing, and then stopping, a pool whose machines keep failing."""

from datetime import datetime, timedelta

from tenants import events
from workers.models import MachinePool

# After this many machines fail in a row, the pool buys no more until a hoster says so.
FAILURES_TO_STOP = 3
FIRST_BACKOFF, LONGEST_BACKOFF = timedelta(minutes=5), timedelta(minutes=30)
NO_CAPACITY_PAUSE = timedelta(minutes=3)


def backoff(failures: int) -> timedelta:
    return min(FIRST_BACKOFF * 2 ** min(failures - 1, 8), LONGEST_BACKOFF)


def note_failure(pool: MachinePool, what: str, now: datetime) -> None:
    row = MachinePool.objects.filter(pk=pool.pk)
    failures = row.select_for_update(no_key=True).get().failures + 1
    row.update(failures=failures, last_failure=what, paused_until=now + backoff(failures))
    if failures == FAILURES_TO_STOP:
        events.record(
            pool, "CircuitOpen", f"{failures} machines failed in a row, so no more are bought. {what}"
        )


def note_no_capacity(pool: MachinePool, what: str, now: datetime) -> None:
    """Nothing was bought, so this doesn't count towards the circuit breaker."""
    MachinePool.objects.filter(pk=pool.pk).update(last_failure=what, paused_until=now + NO_CAPACITY_PAUSE)
