"""Keeping one cluster's worker pools and their Deployments in step."""

import hashlib
from datetime import timedelta
from typing import Any

import msgspec
from django.core.exceptions import ImproperlyConfigured

from clusters import kube, matching
from clusters.kube import Conflicting, KubeError, Unreachable, connection
from clusters.models import Cluster
from clusters.objects import Json, names
from core.leases import Lease
from gpus.domain.reasons import NOT_ENFORCED
from tenants import events
from workers.models import Installation, WorkerPool
from workers.pods import deployments, pools
from workers.pods.status import Status, Statuses

INTERVAL, WITHOUT_POOLS, WHILE_UNREACHABLE = timedelta(seconds=2), timedelta(hours=1), timedelta(seconds=10)


def run(cluster: Cluster, lease: Lease) -> timedelta:
    wanted = list(cluster.worker_pools.select_related("namespace", "gpu_class"))
    if not wanted:
        return WITHOUT_POOLS
    try:
        reconciler = _Reconciler(cluster, lease)
        for pool in wanted:
            reconciler.reconcile(pool)
    except (KubeError, ImproperlyConfigured):
        # The cause names the API server, and the cluster's own health shows it to hosters.
        message = "The cluster can't be read now. The counts are the last that were seen."
        cluster.worker_pools.exclude(reason="ClusterUnreachable").update(
            reason="ClusterUnreachable", message=message
        )
        return WHILE_UNREACHABLE
    return INTERVAL


class _Reconciler:
    def __init__(self, cluster: Cluster, lease: Lease) -> None:
        self.cluster, self.lease = cluster, lease
        self.api, self.tag = connection.connect(cluster), Installation.own_tag()
        self.statuses = Statuses(cluster, self.api)
        self.listed = {
            (found["metadata"]["namespace"], found["metadata"]["name"]): found
            for found in self.api.list(kube.DEPLOYMENTS, labelSelector=names.WORKER_POOL)
        }

    def reconcile(self, pool: WorkerPool) -> None:
        try:
            status = self._converge(pool)
        except Unreachable:
            raise
        except Conflicting:
            # The Deployment changed under us, and the next run sees how.
            return
        except KubeError as error:
            status = Status(pool.current_replicas, pool.ready_replicas, "Refused", str(error))
        if status:
            if status.reason != pool.reason and status.is_trouble:
                events.record(pool, status.reason[:60], status.message)
            _store(pool, **status._asdict())

    def _converge(self, pool: WorkerPool) -> Status | None:
        namespace = pool.namespace.name
        live = self.listed.get((namespace, pool.name)) or self.api.find(
            kube.DEPLOYMENTS, pool.name, namespace
        )
        ours = live if live and deployments.belongs_to(pool, live, self.tag) else None
        if pool.deleted_at:
            self.lease.renew()
            if ours:
                self.api.delete(kube.DEPLOYMENTS, pool.name, namespace, uid=ours["metadata"]["uid"])
            pools.forget(pool)
            return None
        if live and not ours:
            message = (
                f"A Deployment named {pool} that is not this pool's is in {namespace}. It is left alone."
            )
            advice = "Delete that Deployment, or delete this pool and add one under another name."
            return Status(0, 0, "NameConflict", f"{message} {advice}")
        if not self.cluster.is_enforced:
            counts = self.statuses.of(pool, ours)[:2] if ours else (0, 0)
            return Status(*counts, NOT_ENFORCED.reason, NOT_ENFORCED.message)
        applied = self._apply(pool, ours)
        return self.statuses.of(pool, applied) if applied else None

    def _apply(self, pool: WorkerPool, live: Json | None) -> Json | None:
        wanted = deployments.manifest(pool, self.tag)
        digest = hashlib.sha256(msgspec.json.encode(wanted, order="sorted")).hexdigest()
        if live and _is_as_applied(pool, live["metadata"], wanted["metadata"]["labels"], digest):
            return live
        self.lease.renew()
        if not WorkerPool.objects.filter(pk=pool.pk, deleted_at=None).exists():
            # It was deleted during this run. If by force, nothing would remove a Deployment made now.
            return None
        applied = self.api.apply_over(wanted, live)
        meta = applied["metadata"]
        _store(pool, deployment_uid=meta["uid"], applied_generation=meta["generation"], applied_digest=digest)
        return applied


def _is_as_applied(pool: WorkerPool, meta: Json, labels: dict[str, str], digest: str) -> bool:
    """Any change to a Deployment's spec raises its generation; a change to its labels doesn't."""
    applied = (pool.deployment_uid, pool.applied_generation, pool.applied_digest)
    return applied == (meta["uid"], meta["generation"], digest) and matching.has_labels(
        meta.get("labels", {}), labels
    )


def _store(pool: WorkerPool, **values: Any) -> None:
    if any(getattr(pool, field) != value for field, value in values.items()):
        WorkerPool.objects.filter(pk=pool.pk).update(**values)
