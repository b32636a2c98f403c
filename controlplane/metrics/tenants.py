"""What each tenant has, may have and has had."""

from collections.abc import Iterator

from django.utils import timezone
from prometheus_client import Metric

from controlplane import rollups
from controlplane.metrics.families import counter, gauge
from gpus.allocation import quotas
from gpus.models import GPUClass, Quota
from tenants.models import Tenant, Termination

LABELS = ("tenant", "gpu_class")
# No class can be named so.
ALL_CLASSES = "*"


def collect() -> Iterator[Metric]:
    tenants = dict(Tenant.objects.order_by().values_list("pk", "name"))
    classes = dict(GPUClass.objects.order_by().values_list("pk", "name"))
    used = quotas.used_by(tenants)
    own = (
        (name, classes[class_id], count)
        for pk, name in tenants.items()
        for class_id, count in used[pk].items()
        if class_id in classes
    )
    yield gauge("tenant_gpus", "GPUs that count for the tenant itself.", LABELS, own)

    now = timezone.now()
    due = Termination.objects.filter(ended_at=None, stops_at__lte=now).values_list("tenant__name", "stops_at")
    yield gauge(
        "termination_overdue_seconds",
        "How long ago the grace ended, of a termination that still waits for GPUs.",
        ["tenant"],
        ((name, (now - stops_at).total_seconds()) for name, stops_at in due),
    )

    limits, uses = [], []
    for standing in quotas.standings(list(Quota.objects.all()), used):
        quota = standing.quota
        # A row that was made between two of these reads waits for the next scrape.
        if quota.tenant_id in tenants and (quota.gpu_class_id is None or quota.gpu_class_id in classes):
            labels = (
                tenants[quota.tenant_id],
                classes[quota.gpu_class_id] if quota.gpu_class_id else ALL_CLASSES,
            )
            limits.append((*labels, quota.limit))
            uses.append((*labels, standing.used))
    yield gauge("quota_limit_gpus", "A quota's limit. The class * caps all classes.", LABELS, limits)
    yield gauge(
        "quota_used_gpus",
        "What counts against a quota, children included. For the class *, in cards.",
        LABELS,
        uses,
    )

    seconds = (
        (tenants[pk], *key.split("/"), total)
        for pk, totals in rollups.read(rollups.GPUSeconds).totals.items()
        if pk in tenants
        for key, total in totals.items()
    )
    yield counter("gpu_seconds", "GPU time up to a minute ago.", [*LABELS, "state"], seconds)
