"""Figures for each class in each cluster."""

from typing import Any

from django.db.models import Aggregate, QuerySet

from gpus.models import ClassStatus

PER_CLASS = ("cluster", "gpu_class")


def per_class(statuses: list[ClassStatus], rows: QuerySet[Any], total: Aggregate) -> list[tuple[Any, ...]]:
    """The labels and the total for each status. One that has no rows gets 0, so that its series stays."""
    groups = rows.values_list("cluster", "gpu_class").order_by().annotate(total=total)
    found = {(cluster_id, class_id): value for cluster_id, class_id, value in groups}
    return [(s.cluster, s.gpu_class, found.get((s.cluster_id, s.gpu_class_id), 0)) for s in statuses]
