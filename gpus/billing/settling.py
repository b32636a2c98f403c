"""How far a cluster's usage is final."""

from collections.abc import Collection
from datetime import datetime, timedelta
from typing import NamedTuple
from uuid import UUID

from django.db.models import Exists, OuterRef

from clusters.models import Cluster
from core.wording import moment
from gpus.domain.node_health import Health
from gpus.models import GPUDevice, Node

# How long it may take until a pass knows of a pod's end or a node's outage, and of when that was.
LAG = timedelta(minutes=2)


class Settled(NamedTuple):
    cluster: Cluster
    until: datetime
    # What holds it there.
    why: str

    def __str__(self) -> str:
        return f"The cluster {self.cluster} is settled only until {moment(self.until)}: {self.why}."


def of(clusters: Collection[Cluster]) -> dict[UUID, Settled]:
    """By each one's id. They need their `passes`."""
    found = {cluster.pk: _by_passes(cluster) for cluster in clusters}
    billed = GPUDevice.objects.filter(
        cluster=OuterRef("cluster"), node=OuterRef("name"), metered__isnull=False
    )
    for node in Node.objects.filter(Exists(billed), cluster__in=found, health=Health.DOWN):
        # If it stays down, its devices' usage ends as of when it went down.
        if node.health_since and node.health_since < (known := found[node.cluster_id]).until:
            why = f"its node {node} has been down since then, and its devices are not yet Lost"
            found[node.cluster_id] = known._replace(until=node.health_since, why=why)
    return found


def unsettled_at(at: datetime) -> list[Settled]:
    clusters = list(Cluster.objects.select_related("passes").order_by("name"))
    return [each for each in of(clusters).values() if each.until < at]


def _by_passes(cluster: Cluster) -> Settled:
    state = cluster.passes
    if state.succeeded_at is None:
        return Settled(cluster, cluster.created_at, "no pass over it has succeeded yet")
    why = (
        "no later pass over it has succeeded" if state.is_in_trouble else "news of later usage may still come"
    )
    return Settled(cluster, state.succeeded_at - LAG, why)
