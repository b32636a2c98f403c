"""Timing passes and slot searches in this process. Run through `benchmarks.estates.inside`.

No placement worker may be running.
"""

import re
import time
from collections.abc import Callable
from datetime import timedelta
from statistics import median
from typing import Any

from django.db import connection

from benchmarks.fleets import WHOLE_NODE
from clusters.models import Cluster, PassState
from gpus.allocation import slots
from gpus.domain.phases import ReservationPhase
from gpus.models import GPUClass, GPUDevice, Reservation
from gpus.passes import running

DEVICE_WRITE = re.compile(rf'(INSERT INTO|UPDATE|DELETE FROM) "{GPUDevice._meta.db_table}"')
USUAL_TO_A_FULL = 5


def time_passes(count: int) -> dict[str, Any]:
    """The median seconds of a full pass and of a usual one, from taking the lease to giving it back."""
    cluster, full, usual, writes = Cluster.objects.get(), [], [], []

    def note_writes(execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
        writes.append(bool(DEVICE_WRITE.match(sql)))
        return execute(sql, *rest)

    # The first takes in whatever happened since the worker stopped.
    running.run(cluster.pk)
    with connection.execute_wrapper(note_writes):
        for _ in range(count):
            PassState.objects.update(full_requested=True)
            full.append(_time_pass(cluster))
            usual += [_time_pass(cluster) for _ in range(USUAL_TO_A_FULL)]
    return {
        "full": median(full),
        "usual": median(usual),
        "device_writes": sum(writes),
        "devices": GPUDevice.objects.count(),
        "bookings": Reservation.objects.filter(phase=ReservationPhase.BOOKED, at_risk=False).count(),
    }


def time_search(nodes: int, count: int) -> float:
    """The median seconds to find when that many whole nodes are free for two days."""
    gpu_class, seconds = GPUClass.objects.get(), []
    for _ in range(count):
        started = time.monotonic()
        found = slots.search(gpu_class, nodes, WHOLE_NODE, timedelta(days=2), by_hoster=True)
        seconds.append(time.monotonic() - started)
        if not found.results:
            raise RuntimeError("The search found no slot.")
    return median(seconds)


def _time_pass(cluster: Cluster) -> float:
    started = time.monotonic()
    running.run(cluster.pk)
    seconds = time.monotonic() - started
    if (state := PassState.objects.get()).error or state.full_requested:
        raise RuntimeError(f"The pass did not run to its end: {state.error or 'the lease was taken'}")
    return seconds
