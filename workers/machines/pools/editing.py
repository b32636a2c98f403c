"""Creating, changing and deleting machine pools."""

from copy import copy
from typing import Any

from django.db import transaction
from django.utils import timezone

from clusters import matching
from core.errors import Conflict, Invalid
from core.wording import counted
from gpus.allocation import entitlement
from gpus.domain import offers
from tenants import events, records
from workers.clouds import credentials
from workers.machines.lifecycle import actions
from workers.machines.pools import quotes, suitability
from workers.models import ClusterJob, MachinePool
from workers.models.machines import BLUEPRINT_FIELDS
from workers.providers import options
from workers.terms import TEARDOWN, MachinePhase

FIXED = ("name", "cluster", "credential", "region")
QUOTED = ("instance_type", "image")
# A change to one of these may be the cure, so the pool may buy again.
CURES = {*QUOTED, *BLUEPRINT_FIELDS, "join_method", "join_url"}


def consult(values: dict[str, Any], pool: MachinePool | None = None) -> MachinePool:
    """Refuses a region, size or image that can't work, before `create` or `update`. Returns the pool as it would be.

    It waits for the provider, so call it outside a transaction. Without it, or if the provider
    doesn't answer, the same objection becomes the pool's status.
    """
    changes = records.differences(pool, values, fixed=FIXED) if pool else values
    proposed = _with(pool or MachinePool(), changes)
    _check(proposed, changes)
    if changes.keys() & QUOTED or (changes.get("gpu_class") and not proposed.quote):
        proposed.quote = quotes.ask(proposed, timezone.now, urgent=True)["quote"]
    quotes.refuse_long_user_data(proposed, proposed.quote)
    blueprint = proposed.blueprint
    has_new_image = pool and "image" in changes and proposed.quote != pool.quote
    is_news = (
        blueprint
        and blueprint.size.name == proposed.instance_type
        and (changes.keys() & {"instance_type", "gpu_class", "install_driver"} or has_new_image)
    )
    if blueprint and is_news and (objection := suitability.objection(blueprint, proposed.gpu_class)):
        raise Invalid("instance_type", f"{objection} Choose another size or class.")
    return proposed


@transaction.atomic
def create(*, actor: str, **values: Any) -> MachinePool:
    pool = MachinePool(**values)
    _check(pool, values)
    _wake(pool)
    records.create(pool, actor=actor, message=f"Created with {pool.replicas} of {pool.instance_type}.")
    return pool


@transaction.atomic
def update(pool: MachinePool, values: dict[str, Any], *, actor: str) -> MachinePool:
    """A change to what machines are made of affects only those bought from now on."""
    # Compared with what the caller saw, so that an unchanged `replicas` doesn't undo growth since then.
    changes = records.differences(pool, values, fixed=FIXED)
    _wake(pool)
    pool = lock(pool)
    changed = _with(pool, changes)
    _check(changed, changes)
    records.update(pool, changes | {"replicas": changed.replicas}, actor=actor)
    if changes.keys() & CURES:
        _resume(pool, **{"quote": None} if changes.keys() & QUOTED else {})
    return pool


@transaction.atomic
def delete(pool: MachinePool, *, actor: str) -> None:
    """The row goes with its last machine. One that has devices stays until they are released or moved."""
    _wake(pool)
    if MachinePool.objects.filter(pk=pool.pk, deleted_at=None).update(deleted_at=timezone.now()):
        events.record(pool, "Deleting", "It goes with its last machine.", actor=actor)
    if not pool.machines.exists():
        records.delete(copy(pool), actor=actor)


@transaction.atomic
def retry(pool: MachinePool, *, actor: str) -> MachinePool:
    """Closes the circuit breaker, ends any pause, and has each failed machine take its step again."""
    _wake(pool)
    pool = lock(pool)
    # The next sizing finds the reason afresh.
    _resume(pool, reason="", message="")
    for machine in (failed := list(pool.machines.filter(phase=MachinePhase.ERROR))):
        actions.retry(machine, actor=actor)
    again = f" Trying {counted(len(failed), 'failed machine')} again." if failed else ""
    events.record(pool, "Retried", f"Its failures no longer keep it from buying.{again}", actor=actor)
    return pool


def lock(pool: MachinePool) -> MachinePool:
    """Taken before any of its machines' rows."""
    if (
        current := MachinePool.objects.select_for_update(no_key=True)
        .filter(pk=pool.pk, deleted_at=None)
        .first()
    ):
        return current
    raise Conflict("gone", f"The machine pool {pool} is being deleted.")


def make_room(pool: MachinePool, *, actor: str) -> None:
    """Raises `replicas` to the machines it has, so that one it has adopted isn't surplus."""
    count = pool.machines.exclude(step__in=TEARDOWN).count()
    if pool.max_replicas is not None and count > pool.max_replicas:
        raise Conflict("in_use", f"{pool} is at its max_replicas. Raise that first.", "pool")
    records.update(pool, {"replicas": max(count, pool.replicas)}, actor=actor)


def _resume(pool: MachinePool, **more: Any) -> None:
    MachinePool.objects.filter(pk=pool.pk).update(
        failures=0, paused_until=None, quote_due_at=timezone.now(), obstacle_due_at=None, **more
    )
    pool.refresh_from_db()


def _wake(pool: MachinePool) -> None:
    """Comes before any write to the pool: sizing locks the job's row first too."""
    ClusterJob.wake(pool.cluster_id, ClusterJob.Kind.MACHINE_POOLS)


def _with(pool: MachinePool, values: dict[str, Any]) -> MachinePool:
    changed = copy(pool)
    for field, value in values.items():
        setattr(changed, field, value)
    if "replicas" not in values:
        # New bounds take it along.
        changed.replicas = max(changed.replicas, changed.min_replicas)
        if changed.max_replicas is not None:
            changed.replicas = min(changed.replicas, changed.max_replicas)
    return changed


def _check(pool: MachinePool, changes: dict[str, Any]) -> None:
    provider = pool.credential.provider_type
    if "region" in changes:
        credentials.refuse_unless_allowed(pool.credential, pool.region)
    if pool.max_replicas is not None and pool.min_replicas > pool.max_replicas:
        raise Invalid("min_replicas", "min_replicas can't be above max_replicas.")
    if pool.replicas < pool.min_replicas or (
        pool.max_replicas is not None and pool.replicas > pool.max_replicas
    ):
        raise Invalid("replicas", "replicas must be between min_replicas and max_replicas.")
    if pool.spot and not provider.sells_spot:
        raise Invalid("spot", f"{provider.title} has no spot instances.")
    if len(pool.volumes) > provider.max_volumes:
        raise Invalid(
            "volumes", f"A machine at {provider.title} takes at most {provider.max_volumes} volumes."
        )
    options.check(provider, pool.options)
    if pool.gpu_class and changes.keys() & {"gpu_class", "labels", "taints"}:
        _refuse_unless_serving(pool, pool.gpu_class.offer)


def _refuse_unless_serving(pool: MachinePool, offer: offers.Offer) -> None:
    offers.refuse_if_deleted(offer)
    entitlement.refuse_unless_offered_in(pool.cluster_id, offer)
    if not matching.can_overlap(pool.labels, offer.node_selector):
        raise Invalid("labels", f"These labels contradict the node selector of {offer.name}.")
    if not matching.tolerates(offer.tolerations, ({"value": ""} | taint for taint in pool.taints)):
        raise Invalid(
            "taints", f"{offer.name} doesn't tolerate these taints, so it could never use the machines."
        )
