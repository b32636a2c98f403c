"""The health of GPU nodes, and their incidents."""

from collections.abc import Iterable, Iterator

from django.db.models import Count, OuterRef, QuerySet, Subquery
from prometheus_client import Metric

from clusters.models import Cluster
from controlplane.metrics.families import counter, gauge
from gpus.domain.node_health import Cause, Health, Quarantine
from gpus.models import GPUDevice, Incident, LedgerRow, Node


def collect() -> Iterator[Metric]:
    clusters = list(Cluster.objects.values_list("name", flat=True))

    def counts(rows: QuerySet[LedgerRow], field: str, values: Iterable[object]) -> list[tuple[object, ...]]:
        groups = rows.values_list("cluster__name", field).order_by().annotate(Count("pk"))
        found = {(cluster, value): count for cluster, value, count in groups}
        return [(name, value, found.get((name, value), 0)) for value in values for name in clusters]

    nodes = Node.objects.exclude(gpus={})
    yield gauge("gpu_nodes", "GPU nodes by health.", ["cluster", "health"], counts(nodes, "health", Health))
    quarantined = counts(Node.objects.exclude(quarantine=""), "quarantine", Quarantine)
    yield gauge("quarantined_nodes", "Quarantined nodes, by why they are.", ["cluster", "kind"], quarantined)
    yield counter(
        "incidents", "Incidents opened.", ["cluster", "cause"], counts(Incident.objects.all(), "cause", Cause)
    )
    degraded = (
        (name, count)
        for name, _, count in counts(GPUDevice.objects.filter(degraded=True, within=None), "degraded", [True])
    )
    yield gauge("degraded_devices", "Devices on a node with a fault.", ["cluster"], degraded)
    health = Subquery(
        Node.objects.filter(cluster=OuterRef("cluster"), name=OuterRef("node")).values("health")
    )
    current = Incident.objects.filter(ended_at=None).annotate(health=health)
    # A node that keeps failing is Healthy in between, and its alert must stand meanwhile.
    rows = (
        (
            cluster,
            node,
            cause,
            Health.DOWN if now == Health.DOWN or cause == Cause.NOT_READY else Health.DEGRADED,
            1,
        )
        for cluster, node, cause, now in current.values_list("cluster__name", "node", "cause", "health")
    )
    yield gauge("node_incident", "1 for each open incident.", ["cluster", "node", "cause", "health"], rows)
