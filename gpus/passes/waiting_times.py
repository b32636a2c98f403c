"""How long work waits for a node, and for spot work to leave. Kept as histograms, since the rows don't stay."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from uuid import UUID

from django.db.models import F

from gpus.domain.ledger_rows import Attachment, Device
from gpus.models import PlacementTime, ReclaimTime
from gpus.planner.state.plan import Plan

Histogram = type[PlacementTime | ReclaimTime]
# In seconds. One more bucket takes everything longer.
BOUNDS: dict[Histogram, tuple[float, ...]] = {
    PlacementTime: (0.25, 1, 5, 15, 60, 300, 900, 3600),
    ReclaimTime: (1, 5, 15, 35, 60, 125, 300),
}


def record(cluster_id: UUID, plan: Plan) -> None:
    """Call it with the cluster's ledger locked."""
    waits = defaultdict(list)
    for histogram, wait in _ended(plan):
        seconds = max(0.0, wait.total_seconds())
        waits[histogram, bisect_left(BOUNDS[histogram], seconds)].append(seconds)
    for (histogram, bucket), found in waits.items():
        where = {"cluster_id": cluster_id, "bucket": bucket}
        rows = histogram.objects.filter(**where)
        if not rows.update(count=F("count") + len(found), seconds=F("seconds") + sum(found)):
            histogram.objects.create(**where, count=len(found), seconds=sum(found))


def _ended(plan: Plan) -> Iterator[tuple[Histogram, timedelta]]:
    for kind, row_id, row in plan.changes():
        before = plan.before.table(kind).get(row_id)
        if isinstance(row, Device) and row.placed_at and before and not (before.placed_at or row.spot):
            yield PlacementTime, row.placed_at - row.created_at
        if (
            isinstance(row, Attachment | Device)
            and before
            and before.reclaiming_since not in (None, row.reclaiming_since)
        ):
            yield ReclaimTime, plan.now - before.reclaiming_since
