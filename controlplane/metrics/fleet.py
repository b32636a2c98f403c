"""Capacity, devices and the health of each cluster's passes."""

from collections.abc import Callable, Iterator
from datetime import datetime
from itertools import accumulate

from django.db.models import Count, Min, Sum
from django.utils import timezone
from prometheus_client import Metric
from prometheus_client.core import HistogramMetricFamily, SummaryMetricFamily

from clusters.models import Feed, PassState
from controlplane.metrics.families import counter, gauge
from controlplane.metrics.per_class import PER_CLASS, per_class
from controlplane.models import Rollup
from gpus.domain.phases import Phase
from gpus.domain.reasons import Condition
from gpus.models import ClassStatus, GPUClass, GPUDevice, PlacementTime, ReclaimTime
from gpus.passes.waiting_times import BOUNDS, Histogram

CAPACITY: dict[str, tuple[str, Callable[[ClassStatus], int]]] = {
    "allocatable": ("GPUs that the class's nodes advertise.", lambda s: s.allocatable),
    "requested": ("GPUs that workloads have, with a device or not.", lambda s: s.in_use + s.used_by_others),
    "in_use": ("GPUs of devices that a workload has.", lambda s: s.in_use),
    "held": ("GPUs of held devices that no workload has.", lambda s: s.held_idle),
    "used_by_others": ("GPUs of pods that no device covers.", lambda s: s.used_by_others),
    "free": ("GPUs that can be sold now.", lambda s: s.free),
    "unavailable": ("Unused GPUs that can't be sold, as on a cordoned node.", lambda s: s.unavailable),
    "unhealthy": ("GPUs that nodes have or had, and don't advertise.", lambda s: s.unhealthy),
    "spot": ("GPUs that spot work runs on. They also count as free, unavailable or held.", lambda s: s.spot),
    "lent": ("Those of the spot GPUs that are in lent holds.", lambda s: s.lent),
    "spot_free": ("GPUs that more spot work could start on.", lambda s: s.spot_startable),
    "largest_free_block": ("The most free GPUs on one node.", lambda s: s.max_free_per_node),
}


def collect() -> Iterator[Metric]:
    statuses = list(ClassStatus.objects.select_related("cluster", "gpu_class"))
    states = list(PassState.objects.select_related("cluster"))
    yield from _capacity(statuses)
    yield from _devices(statuses)
    yield from _passes(states)
    yield _waits(
        "time_to_place_seconds", "From a device's creation to its first node.", PlacementTime, states
    )
    yield _waits(
        "reclaim_wait_seconds", "How long others waited for spot work to leave.", ReclaimTime, states
    )
    yield from _reclaims(statuses)
    refreshed = Rollup.objects.aggregate(at=Min("refreshed_at"))["at"]
    ages = [[_age(refreshed)]] if refreshed else []
    yield gauge("rollup_age_seconds", "Since the default queue last refreshed the usage sums.", [], ages)


def _capacity(statuses: list[ClassStatus]) -> Iterator[Metric]:
    for name, (meaning, value) in CAPACITY.items():
        rows = ((s.cluster, s.gpu_class, value(s)) for s in statuses)
        yield gauge(f"class_{name}_gpus", meaning, PER_CLASS, rows)
    fractions = ((gpu_class, gpu_class.fraction) for gpu_class in GPUClass.objects.all())
    yield gauge(
        "class_gpu_fraction", "What part of a card one GPU of the class is.", ["gpu_class"], fractions
    )
    conditions = (
        (s.cluster, s.gpu_class, kind, any(found["type"] == kind for found in s.conditions))
        for s in statuses
        for kind in Condition
    )
    yield gauge("class_condition", "1 while the class has it.", [*PER_CLASS, "condition"], conditions)


def _devices(statuses: list[ClassStatus]) -> Iterator[Metric]:
    groups = GPUDevice.objects.filter(within=None).values_list("cluster", "gpu_class", "phase").order_by()
    found = {(*key,): rest for *key, rest in groups.annotate(Count("pk"))}
    counts = (
        (s.cluster, s.gpu_class, phase, found.get((s.cluster_id, s.gpu_class_id, phase), 0))
        for s in statuses
        for phase in Phase
    )
    yield gauge(
        "devices", "Devices in each phase, less those inside a shared hold.", [*PER_CLASS, "phase"], counts
    )
    oldest = per_class(statuses, GPUDevice.objects.filter(phase=Phase.PENDING, spot=False), Min("created_at"))
    waits = ((*labels, _age(since) if since else 0) for *labels, since in oldest)
    yield gauge("longest_wait_seconds", "The age of the oldest Pending device, spot aside.", PER_CLASS, waits)


def _reclaims(statuses: list[ClassStatus]) -> Iterator[Metric]:
    counts = ((s.cluster, s.gpu_class, s.reclaims) for s in statuses)
    yield counter("spot_reclaims", "Spot pods and VMs that were reclaimed.", PER_CLASS, counts)
    overdue = per_class(statuses, GPUDevice.objects.filter(overdue=True), Sum("count"))
    yield gauge(
        "class_overdue_gpus", "GPUs of reclaimed work that has long outlived its notice.", PER_CLASS, overdue
    )


def _passes(states: list[PassState]) -> Iterator[Metric]:
    def each(value: Callable[[PassState], float]) -> tuple[list[str], list[tuple[object, float]]]:
        return ["cluster"], [(state.cluster, value(state)) for state in states]

    durations = SummaryMetricFamily("gpuplane_pass_seconds", "Time spent in passes.", labels=["cluster"])
    for state in states:
        durations.add_metric([state.cluster.name], state.count, state.total_seconds)
    yield durations
    yield gauge("cluster_enforced", "1 in enforce mode.", *each(lambda s: s.cluster.is_enforced))
    yield gauge("pass_last_duration_seconds", "How long the last pass took.", *each(lambda s: s.seconds))
    yield counter("pass_errors", "Passes that failed.", *each(lambda s: s.error_count))
    yield gauge(
        "pass_last_success_age_seconds",
        "Since a pass last succeeded, or else since the cluster was added.",
        *each(lambda s: _age(s.succeeded_at or s.cluster.created_at)),
    )
    synced = dict(Feed.objects.filter(served=True).values_list("cluster").annotate(Min("synced_at")))
    yield gauge(
        "mirror_age_seconds",
        "Since the API server was heard from, for the kind that is furthest behind.",
        *each(lambda s: _age(synced.get(s.cluster_id) or s.cluster.created_at)),
    )


def _waits(name: str, meaning: str, histogram: Histogram, states: list[PassState]) -> Metric:
    family = HistogramMetricFamily(f"gpuplane_{name}", meaning, labels=["cluster"])
    rows = list(histogram.objects.all())
    edges = [*(str(float(bound)) for bound in BOUNDS[histogram]), "+Inf"]
    for state in states:
        own = [row for row in rows if row.cluster_id == state.cluster_id]
        counts = (sum(row.count for row in own if row.bucket == index) for index in range(len(edges)))
        buckets = list(zip(edges, accumulate(counts), strict=True))
        family.add_metric([state.cluster.name], buckets, sum(row.seconds for row in own))
    return family


def _age(moment: datetime) -> float:
    return max(0.0, (timezone.now() - moment).total_seconds())
