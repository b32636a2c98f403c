"""When a reservation could start, going by the last pass."""

from contextlib import suppress
from datetime import datetime, timedelta
from decimal import Decimal
from typing import NamedTuple

from django.utils import timezone

from clusters.models import Cluster
from core.errors import Conflict, Invalid
from core.wording import moment
from gpus import planner
from gpus.allocation import booking_terms, entitlement, loading, quota_checks
from gpus.domain import offers
from gpus.domain.quota_arithmetic import Line
from gpus.domain.reasons import NOT_ENFORCED, Reason, Wait
from gpus.domain.timelines import ALWAYS, NEVER, Window
from gpus.models import GPUClass, Reservation
from gpus.planner.observing.attachments import Blind
from gpus.planner.placing import timetable
from gpus.planner.placing.timetable import Wish
from tenants import family
from tenants.models import Tenant

NO_ROOM = Wait(
    Reason.NO_CAPACITY,
    "Too many nodes are out of service, or taken with no firm end. "
    "Ask for less, or reserve without dates, which waits in the queue.",
)


class Slot(NamedTuple):
    cluster: Cluster
    starts_at: datetime
    ends_at: datetime
    cost: Decimal | None


class Miss(NamedTuple):
    """Why a cluster has no slot."""

    cluster: Cluster
    reason: Reason
    message: str


class Findings(NamedTuple):
    results: list[Slot]
    misses: list[Miss]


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
) -> Findings:
    """The earliest in each cluster, the soonest first. With a tenant, only what its quotas and namespaces allow."""
    offers.refuse_if_deleted(offer := gpu_class.offer)
    booking_terms.refuse_bad_length(length, "hours", by_hoster=by_hoster)
    booking_terms.refuse_without_fabrics(gpu_class, same_fabric)
    price = booking_terms.price_for(gpu_class, tenant, by_hoster=by_hoster)
    lineage = family.lineage(tenant.pk) if tenant else []
    if lineage:
        entitlement.refuse_unless_entitled(lineage, [offer])
    wish, now, found = Wish(offer, nodes, gpus_per_node, same_fabric), timezone.now(), Findings([], [])
    between = max(now, not_before or now), now + booking_terms.furthest_start(length, by_hoster=by_hoster)
    for each in [cluster] if cluster else _clusters_of(tenant):
        start = _earliest_in(each, lineage, wish, length, between)
        if isinstance(start, Wait):
            found.misses.append(Miss(each, start.reason, start.message))
        else:
            cost = booking_terms.cost(nodes * gpus_per_node, length, price)
            found.results.append(Slot(each, start, start + length, cost))
    found.results.sort(key=lambda slot: (slot.starts_at, slot.cluster.name))
    return found


def _earliest_in(
    cluster: Cluster, lineage: list[Tenant], wish: Wish, length: timedelta, between: Window
) -> datetime | Wait:
    offer, (first, last), allowed = wish.offer, between, [(ALWAYS, NEVER)]
    too_far = Wait(Reason.INVALID_REQUEST, f"A booking of that length must start by {moment(last)}.")
    if not offer.is_offered_in(cluster.pk) or (lineage and not offer.is_offered_to(t.pk for t in lineage)):
        return Wait(Reason.INVALID_REQUEST, f"The class {offer.name} isn't on offer there.")
    if not cluster.is_enforced:
        return NOT_ENFORCED
    if first > last:
        return too_far
    if lineage:
        wanted = Line("shared", lineage[0].pk, cluster.pk, offer.id, wish.nodes * wish.gpus_per_node)
        allowed = quota_checks.openings(lineage, wanted)
        try:
            if all(end - max(start, first) < length for start, end in allowed):
                quota_checks.check(lineage, [wanted._replace(begins_at=first, ends_at=first + length)])
        except Conflict as refusal:
            return Wait.after(refusal)
    view = loading.load_rooms(cluster)
    if obstacle := timetable.obstacle(view, wish):
        return obstacle
    now = timezone.now()
    if (start := timetable.earliest(view, wish, length, max(first, now), now, allowed)) is None:
        return NO_ROOM
    if start > last:
        return too_far._replace(
            reason=Reason.NO_CAPACITY, message=f"There is room only later. {too_far.message}"
        )
    return start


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
        if not clusters:
            message = (
                f"{tenant} has no namespace yet, and a reservation is for one. Get one, or name a cluster."
            )
            raise Invalid("cluster", message)
    return list(clusters.distinct())
