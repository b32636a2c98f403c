"""Creating, changing and deleting worker pools."""

from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import transaction
from django.utils import timezone

from clusters import kube
from clusters.kube import KubeError, connection
from clusters.models import Namespace
from clusters.objects import quantities
from core.errors import Conflict, Forbidden, Invalid
from gpus.allocation import claims
from gpus.domain import offers
from gpus.domain.keys import pool_key
from gpus.domain.reasons import Reason
from tenants import events, family, records
from workers.models import ClusterJob, Installation, WorkerPool
from workers.pods import deployments

FIXED = ("name", "tenant", "cluster", "namespace")


@transaction.atomic
def create(namespace: Namespace, *, actor: str, by_tenant: bool = False, **values: Any) -> WorkerPool:
    """`by_tenant` holds the template to the priority classes and tolerations that the hoster allows."""
    family.refuse_if_suspended(family.lock(namespace.tenant_id))
    pool = WorkerPool(tenant=namespace.tenant, cluster=namespace.cluster, namespace=namespace)
    for field, value in _completed(pool, values, by_tenant).items():
        setattr(pool, field, value)
    records.create(pool, actor=actor, message=f"Created in {namespace} with {pool.replicas} replicas.")
    _declare(pool)
    return pool


@transaction.atomic
def update(pool: WorkerPool, values: dict[str, Any], *, actor: str, by_tenant: bool = False) -> WorkerPool:
    """A `template` replaces the whole template."""
    lineage = family.lock(pool.tenant_id)
    current = WorkerPool.objects.filter(pk=pool.pk, deleted_at=None).first()
    if current is None:
        raise Conflict("gone", f"The worker pool {pool} is being deleted.")
    changes = records.differences(current, _completed(current, values, by_tenant), fixed=FIXED)
    if changes.get("replicas", 0) > current.replicas:
        family.refuse_if_suspended(lineage)
    _declare(records.update(current, changes, actor=actor))
    return current


def recall(pool: WorkerPool, why: str, actor: str) -> None:
    """Scales it to nothing, for the hoster. Call it under the tenant's family lock."""
    said = f"{why} It is scaled from {pool.replicas} to 0, and stays so until it is scaled up."
    pool.replicas = 0
    pool.save(update_fields=["replicas"])
    events.record(pool, Reason.RECALLED, said, actor=actor)
    _declare(pool)


def delete(pool: WorkerPool, *, actor: str, force: bool = False) -> str:
    """The row goes once its Deployment has.

    `force` asks the cluster once and then forgets the pool, whatever the answer, so call it outside a
    transaction. Returns what that left behind, if anything.
    """
    with transaction.atomic():
        if WorkerPool.objects.filter(pk=pool.pk, deleted_at=None).update(deleted_at=timezone.now()):
            events.record(pool, "Deleting", "It goes with its Deployment.", actor=actor)
        ClusterJob.wake(pool.cluster_id, ClusterJob.Kind.WORKER_POOLS)
    if not force:
        return ""
    left_behind = ""
    try:
        _delete_deployment(pool)
    except (KubeError, ImproperlyConfigured) as error:
        left_behind = (
            f"Its Deployment may still run in {pool.cluster}, on its GPUs. "
            f"Remove it with: kubectl -n {pool.namespace.name} delete deployment {pool.name}"
        )
        # The error names the API server, which tenants don't see.
        events.record(pool, "LeftBehind", left_behind, actor=actor, detail=str(error))
    forget(pool, actor=actor)
    return left_behind


@transaction.atomic
def forget(pool: WorkerPool, *, actor: str = events.SYSTEM) -> None:
    # A forced deletion and the cluster's job may both get here.
    if current := WorkerPool.objects.select_for_update().filter(pk=pool.pk).first():
        records.delete(current, actor=actor)
        claims.withdraw(pool.cluster_id, pool_key(pool.namespace.name, pool.name))


def _delete_deployment(pool: WorkerPool) -> None:
    api, namespace = connection.connect(pool.cluster), pool.namespace.name
    live = api.find(kube.DEPLOYMENTS, pool.name, namespace)
    if live and deployments.belongs_to(pool, live, Installation.own_tag()):
        api.delete(kube.DEPLOYMENTS, pool.name, namespace, uid=live["metadata"]["uid"])


def _declare(pool: WorkerPool) -> None:
    counts = {}
    if pool.gpu_class and pool.gpus_per_worker:
        counts[pool.gpu_class.offer] = pool.replicas * pool.gpus_per_worker
    claims.declare(pool.tenant_id, pool.cluster_id, pool_key(pool.namespace.name, pool.name), counts)
    ClusterJob.wake(pool.cluster_id, ClusterJob.Kind.WORKER_POOLS)


def _completed(pool: WorkerPool, values: dict[str, Any], by_tenant: bool) -> dict[str, Any]:
    """The values, checked against the rest of the pool, with what they imply."""
    values = dict(values)
    if "template" in values:
        values["template"] = {name: value for name, value in (values["template"] or {}).items() if value}
        if by_tenant:
            _refuse_privileges(values["template"], pool.template)
    gpu_class = values.get("gpu_class", pool.gpu_class)
    if gpu_class is None:
        if values.get("gpus_per_worker") or (values.get("spot") and not pool.spot):
            raise Invalid("gpu_class", "Name the class of the workers' GPUs.", "required")
        return values | {"gpus_per_worker": None, "spot": False}
    count = values.get("gpus_per_worker", pool.gpus_per_worker) or 1
    offer = gpu_class.offer
    has_other_gpus = (gpu_class, count) != (pool.gpu_class, pool.gpus_per_worker)
    if has_other_gpus:
        offers.refuse_if_deleted(offer)
        if offer.is_for_vms:
            raise Invalid("gpu_class", f"{offer.name} is a {offer.mode} class, which only VMs can use.")
        offer.refuse_above_max_count(count, "gpus_per_worker")
    is_new_spot = values.get("spot", pool.spot) and (gpu_class != pool.gpu_class or not pool.spot)
    if is_new_spot and (wait := offers.without_spot(offer)):
        raise Invalid("spot", wait.message, wait.reason.code)
    # A pool that a lowered cap has left behind can still be scaled down.
    requests = _requests(values.get("template", pool.template))
    if (has_other_gpus or requests != _requests(pool.template)) and (
        too_much := offers.excess({offer: count}, requests)
    ):
        raise Invalid("template", too_much)
    return values | {"gpus_per_worker": count}


def _requests(template: dict[str, Any]) -> quantities.Amounts:
    return quantities.requests_of(template.get("resources"))


def _refuse_privileges(template: dict[str, Any], before: dict[str, Any]) -> None:
    """What a hoster has put in the template may stay."""
    classes, keys = settings.GPUPLANE_TENANT_PRIORITY_CLASSES, settings.GPUPLANE_TENANT_TOLERATION_KEYS
    priority = template.get("priority_class_name")
    if priority not in (None, before.get("priority_class_name"), *classes):
        raise _not_allowed(f"the priority class {priority}", classes)
    for toleration in template.get("tolerations", ()):
        key = toleration.get("key")
        if key not in keys and toleration not in before.get("tolerations", ()):
            raise _not_allowed(f"the toleration key {key}" if key else "a toleration of every taint", keys)


def _not_allowed(what: str, allowed: list[str]) -> Forbidden:
    message = f"Your hoster doesn't allow {what}. Allowed: {', '.join(allowed) or 'none'}."
    return Forbidden("not_allowed", message, "template")
