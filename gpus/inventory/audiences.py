"""The clusters and tenants that a class is offered to, and what narrowing those lists touches."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from django.db.models import Q, QuerySet

from clusters.models import Cluster
from core.wording import counted, some
from gpus.domain.offers import Offer
from gpus.domain.phases import DeviceType
from gpus.models import Claim, GPUClass
from tenants import events, family
from tenants.models import Tenant

# By column: the ids as text, or None for all.
Lists = Mapping[str, list[str] | None]


class Listed(NamedTuple):
    model: type[Cluster] | type[Tenant]
    column: str


# By the name that the service, the API and the console give the list.
LISTS = {"clusters": Listed(Cluster, "cluster_ids"), "tenants": Listed(Tenant, "tenant_ids")}


def split(values: Mapping[str, Any]) -> tuple[dict[str, Any], Lists]:
    """A class's other values, and its lists as they are stored."""
    lists = {listed.column: _stored(values[name]) for name, listed in LISTS.items() if name in values}
    return {name: value for name, value in values.items() if name not in LISTS}, lists


def rows_in(gpu_class: GPUClass, name: str) -> list[Any] | None:
    """The clusters or tenants on one of its lists. None is all."""
    model, column = LISTS[name]
    ids = getattr(gpu_class, column)
    return None if ids is None else list(model.objects.filter(pk__in=ids).order_by("name"))


def change(gpu_class: GPUClass, lists: Lists, *, actor: str) -> None:
    """Call it with the clusters locked, so that no order comes in between."""
    if changes := {column: ids for column, ids in lists.items() if ids != getattr(gpu_class, column)}:
        GPUClass.objects.filter(pk=gpu_class.pk).update(**changes)
        gpu_class.refresh_from_db(fields=[listed.column for listed in LISTS.values()])
        announce(gpu_class, actor=actor)


def strike_off(deleted: Cluster | Tenant) -> None:
    """A list that loses its last entry stays a list, so the class is then offered to none."""
    column = _column_for(deleted)
    limited = GPUClass.objects.filter(**{f"{column}__isnull": False}).order_by("pk")
    for gpu_class in limited.select_for_update(no_key=True):
        if str(deleted.pk) in (ids := getattr(gpu_class, column)):
            ids.remove(str(deleted.pk))
            gpu_class.save(update_fields=[column])
            announce(
                gpu_class, actor=events.SYSTEM, why=f"The {deleted._meta.verbose_name} {deleted} is gone. "
            )


def listing(row: Cluster | Tenant) -> list[GPUClass]:
    """The classes that have this cluster or tenant on a list."""
    column = _column_for(row)
    limited = GPUClass.objects.filter(**{f"{column}__isnull": False})
    return [gpu_class for gpu_class in limited if str(row.pk) in getattr(gpu_class, column)]


def announce(gpu_class: GPUClass, *, actor: str, why: str = "") -> None:
    # A class's events have no tenant, so only hosters read these names.
    events.record(gpu_class, "OfferChanged", why + describe(gpu_class), actor=actor)


def describe(gpu_class: GPUClass) -> str:
    def named(name: str, noun: str) -> str:
        rows = rows_in(gpu_class, name)
        return f"every {noun}" if rows is None else some([row.name for row in rows], 20) or f"no {noun}"

    return f"It is offered in {named('clusters', 'cluster')}, to {named('tenants', 'tenant')}."


def warnings_for(gpu_class: GPUClass) -> list[str]:
    """What is outside the class's lists. Nothing is taken from any of it."""
    offer = gpu_class.offer
    said = [
        f"Its list of {name} is empty, so nobody can order it."
        for name, listed in LISTS.items()
        if getattr(offer, listed.column) == frozenset()
    ]
    if not (outside := _outside(offer)):
        return said
    devices = gpu_class.devices.filter(outside).order_by("tenant__name", "name")
    vms = Claim.objects.filter(outside, gpu_class=gpu_class, owner__startswith="vm/").order_by("owner")
    pools = gpu_class.worker_pools.filter(outside, deleted_at=None).order_by("name")
    machine_pools = gpu_class.machine_pools.filter(deleted_at=None).order_by("name")
    for noun, names, consequence in (
        (
            "hold",
            _names(devices.filter(type=DeviceType.HELD), "tenant__name", "name"),
            "What is held or ordered stays, usable and billed, until it is released.",
        ),
        (
            "reservation",
            _names(
                gpu_class.reservations.filter(outside, ended_at=None).order_by("name"), "tenant__name", "name"
            ),
            "It runs its course, but can't be extended.",
        ),
        (
            "workload",
            _names(devices.filter(type=DeviceType.ON_DEMAND), "attachment__namespace", "attachment__name"),
            "What runs or waits goes on, but can't start in this class again.",
        ),
        (
            "VM",
            [owner.removeprefix("vm/") for owner in _names(vms, "owner")],
            "A VM can start in this class again only on GPUs that are held.",
        ),
        (
            "worker pool",
            _names(pools, "namespace__name", "name"),
            "A pool keeps its workers, but can't grow or replace one.",
        ),
        (
            "machine pool",
            []
            if offer.cluster_ids is None
            else _names(machine_pools.exclude(cluster__in=offer.cluster_ids), "name"),
            "A pool keeps its machines, which cost money and take no new work.",
        ),
    ):
        if names:
            said.append(f"Outside the offer: {counted(len(names), noun)} ({some(names)}). {consequence}")
    return said


def _column_for(row: Cluster | Tenant) -> str:
    return next(listed.column for listed in LISTS.values() if isinstance(row, listed.model))


def _outside(offer: Offer) -> Q:
    """For rows with a cluster and a tenant. It is empty when the class is offered to all."""
    outside = Q()
    if offer.cluster_ids is not None:
        outside |= ~Q(cluster__in=offer.cluster_ids)
    if offer.tenant_ids is not None:
        outside |= ~Q(tenant__in=family.subtree(offer.tenant_ids, family.children_by_parent()))
    return outside


def _names(rows: QuerySet[Any], *parts: str) -> list[str]:
    return ["/".join(map(str, found)) for found in rows.values_list(*parts)]


def _stored(rows: Iterable[Cluster | Tenant] | None) -> list[str] | None:
    return None if rows is None else sorted({str(row.pk) for row in rows})
