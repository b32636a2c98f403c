"""When a reservation could start, going by the last pass."""

from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from django.utils import timezone

from clusters.models import Cluster
from gpus import planner
from gpus.allocation import booking_terms, entitlement, loading, quotas
from gpus.domain import offers
from gpus.domain.quota_arithmetic import Line
from gpus.domain.timelines import ALWAYS, NEVER
from gpus.models import GPUClass, Reservation
from gpus.planner.observing.attachments import Blind
from gpus.planner.placing import timetable
from gpus.planner.placing.timetable import Wish
from tenants import family
from tenants.models import Tenant


class Slot(NamedTuple):
    cluster: Cluster
    starts_at: datetime
    ends_at: datetime
    cost: Decimal | None


def search(
    gpu_class: GPUClass,
    nodes: int,
    gpus_per_node: int,
    length: timedelta,
    *,
    by_hoster: bool,
    same_fabric: bool = False,
    tenant: Tenant | None = None,
    cluster: Cluster | None = None,
    not_before: datetime | None = None,
) -> list[Slot]:
    """The earliest in each cluster, the soonest first. With a tenant, only what its quotas and namespaces allow."""
    offers.refuse_if_deleted(offer := gpu_class.offer)
    booking_terms.refuse_bad_length(length, "hours", by_hoster=by_hoster)
    booking_terms.refuse_without_fabrics(gpu_class, same_fabric)
    price = booking_terms.price_for(gpu_class, tenant, by_hoster=by_hoster)
    lineage = family.lineage(tenant.pk) if tenant else []
    if lineage:
        entitlement.refuse_unless_entitled(lineage, [offer])
    if lineage and not offer.is_offered_to(each.pk for each in lineage):
        return []
    wish, found = Wish(offer, nodes, gpus_per_node, same_fabric), []
    for each in [cluster] if cluster else _clusters_of(tenant):
        if not (offer.is_offered_in(each.pk) and each.is_enforced):
            continue
        allowed = [(ALWAYS, NEVER)]
        if tenant:
            allowed = quotas.openings(
                lineage, Line("shared", tenant.pk, each.pk, offer.id, nodes * gpus_per_node)
            )
        view, now = loading.load(each), timezone.now()
        latest = now + booking_terms.furthest_start(length, by_hoster=by_hoster)
        if (not_before or now) > latest or timetable.obstacle(view, wish):
            continue
        start = timetable.earliest(view, wish, length, max(now, not_before or now), now, allowed)
        if start and start <= latest:
            found.append(
                Slot(each, start, start + length, booking_terms.cost(nodes * gpus_per_node, length, price))
            )
    return sorted(found, key=lambda slot: (slot.starts_at, slot.cluster.name))


def outlook(asked: Reservation) -> Reservation:
    """For a dry run: as a pass would leave it now. Call it in the transaction that made it."""
    view = loading.load(asked.cluster)
    view.is_forecast = True
    with suppress(Blind):
        view = planner.decide(view, timezone.now()).after
    answered = view.reservations.get(asked.pk)
    for field in ("phase", "reason", "message", "earliest_start") if answered else ():
        setattr(asked, field, getattr(answered, field))
    return asked


def _clusters_of(tenant: Tenant | None) -> list[Cluster]:
    clusters = Cluster.objects.all()
    if tenant:
        clusters = clusters.filter(namespaces__tenant=tenant) | clusters.filter(default_tenant=tenant)
    return list(clusters.distinct())
