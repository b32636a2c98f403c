"""What becomes of a worker pool whose GPUs are taken back. It has no replicas until it is scaled up again."""

from collections.abc import Collection
from functools import partial
from typing import Any
from uuid import UUID

from gpus.allocation.holdings import Managed
from gpus.domain.keys import pool_key
from workers.models import WorkerPool
from workers.pods import pools


def wanting_gpus(tenant_ids: Collection[UUID], **signal: Any) -> list[Managed]:
    rows = WorkerPool.objects.filter(tenant__in=tenant_ids, replicas__gt=0, deleted_at=None)
    return [
        Managed(
            tenant_id=pool.tenant_id,
            cluster_id=pool.cluster_id,
            key=pool_key(pool.namespace.name, pool.name),
            namespace=pool.namespace.name,
            gpu_class_id=pool.gpu_class_id,
            uses_shared_holds=not pool.spot,
            runs=True,
            stop=partial(pools.recall, pool),
            stop_and_release=partial(pools.recall, pool),
        )
        for pool in rows.select_related("namespace")
        if pool.gpu_class_id
    ]
