"""What the usage records say, worked out without the product's help."""

from itertools import pairwise

from gpus.models import UsageRecord


def gpu_seconds(now, **where):
    records = UsageRecord.objects.filter(**where)
    return sum(each.count * ((each.ended_at or now) - each.started_at).total_seconds() for each in records)


def open_records():
    return sorted(UsageRecord.objects.filter(ended_at=None).values_list("device", "workload", "count"))


def totals_over_time(device_id):
    """The device's GPUs in each stretch between two changes, and then in what is still open."""
    records = list(UsageRecord.objects.filter(device_id=device_id))
    edges = sorted({at for each in records for at in (each.started_at, each.ended_at) if at})
    starts = [start for start, _ in pairwise(edges)] + edges[-1:]
    return [
        sum(
            each.count
            for each in records
            if each.started_at <= at and (not each.ended_at or at < each.ended_at)
        )
        for at in starts
    ]
