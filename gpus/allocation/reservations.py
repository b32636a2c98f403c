"""Making, extending and ending reservations. Only a pass confirms one."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone
from msgspec.structs import asdict, replace

from clusters.models import Cluster
from core.errors import Conflict, Forbidden, Invalid
from core.wording import moment
from gpus.allocation import (
    booking_terms,
    budget_checks,
    devices,
    entitlement,
    extensions,
    ledger,
    quota_checks,
    quota_lines,
)
from gpus.billing.spending import Stint
from gpus.domain.phases import ReservationPhase
from gpus.domain.reasons import NOT_ENFORCED, QUEUED, Reason
from gpus.domain.reservations import holds_of
from gpus.models import GPUClass, GPUDevice, Reservation
from gpus.planner.placing.timetable import Wish
from tenants import events, family, records
from tenants.models import Tenant

FIXED = (
    *("name", "tenant", "cluster", "gpu_class", "namespace", "nodes", "gpus_per_node", "same_fabric"),
    *("starts_at", "price_per_gpu_hour"),
)


@transaction.atomic
def create(
    tenant: Tenant,
    cluster: Cluster,
    gpu_class: GPUClass,
    name: str,
    namespace: str,
    nodes: int,
    gpus_per_node: int,
    *,
    actor: str,
    by_hoster: bool,
    same_fabric: bool = False,
    overflow: bool = True,
    lend: bool = False,
    starts_at: datetime | None = None,
    ends_at: datetime | None = None,
    price_per_gpu_hour: Decimal | None = None,
) -> Reservation:
    """With `ends_at`, the next pass answers Booked or Rejected. Without, it waits like an order."""
    if ends_at:
        starts_at = starts_at or timezone.now()
        booking_terms.refuse_bad_window(starts_at, ends_at, by_hoster=by_hoster)
        starts_at = booking_terms.not_long_ago(starts_at)
    elif starts_at or price_per_gpu_hour is not None:
        raise Invalid(
            "ends_at", f"A reservation with a {'start' if starts_at else 'price'} needs an end.", "required"
        )
    lineage = family.lock(tenant.pk)
    with ledger.editing(cluster.pk) as edit:
        gpu_class = _for_sale(lineage, cluster, gpu_class, is_commitment=bool(ends_at))
        booking_terms.refuse_without_fabrics(gpu_class, same_fabric)
        devices.refuse_foreign_namespace(tenant, cluster, namespace, "namespace")
        _make_way(tenant, name)
        wait = QUEUED if cluster.is_enforced else NOT_ENFORCED
        reservation = Reservation(
            tenant=tenant,
            cluster=cluster,
            gpu_class=gpu_class,
            name=name,
            namespace=namespace,
            nodes=nodes,
            gpus_per_node=gpus_per_node,
            same_fabric=same_fabric,
            overflow=overflow,
            lend=lend,
            starts_at=starts_at,
            ends_at=ends_at,
            price_per_gpu_hour=price_per_gpu_hour,
            negotiated=price_per_gpu_hour is not None,
            reason=wait.reason,
            message=wait.message.replace("a node", "its nodes"),
        )
        if ends_at and not reservation.negotiated:
            reservation.price_per_gpu_hour = booking_terms.price_for(gpu_class, tenant, by_hoster=by_hoster)
        plain = [] if ends_at else holds_of(reservation.as_plain(), reservation.created_at)
        holds = [
            GPUDevice(cluster=cluster, **asdict(replace(hold, reason=wait.reason, message=wait.message)))
            for hold in plain
        ]
        quota_checks.check(
            lineage, list(map(quota_lines.line_of, holds)) or [quota_lines.line_of_booking(reservation)]
        )
        if ends_at:
            budget_checks.check_commitment(lineage, Stint.of_booking(reservation))
        when = f", from {moment(starts_at)} to {moment(ends_at)}" if starts_at and ends_at else ""
        wish = Wish(gpu_class.offer, nodes, gpus_per_node, same_fabric)
        records.create(reservation, actor=actor, message=f"Asked for {wish} in {cluster}{when}.")
        edit.touch(Reservation, [reservation.pk])
        edit.touch(GPUDevice, [hold.pk for hold in GPUDevice.objects.bulk_create(holds, batch_size=200)])
    return reservation


@transaction.atomic
def update(reservation: Reservation, values: dict[str, Any], *, actor: str, by_hoster: bool) -> Reservation:
    """Only a commitment's end, the overflow and the lending can change."""
    lineage = family.lock(reservation.tenant_id)
    with ledger.editing(reservation.cluster_id) as edit:
        reservation = _current(reservation)
        if not (changes := records.differences(reservation, values, fixed=FIXED)):
            return reservation
        if reservation.ended_at or (reservation.released_at and changes != {"lend": False}):
            raise Conflict("ended", f"The reservation {reservation} is over. Make another.")
        of_holds = {"expires_at" if field == "ends_at" else field: value for field, value in changes.items()}
        if "ends_at" in changes:
            _check_new_end(edit, lineage, reservation, changes["ends_at"], by_hoster)
        records.update(reservation, changes, actor=actor)
        if "ends_at" in changes and reservation.reason == Reason.HOLD_ENDING:
            edit.change(reservation, reason="", message="")
        edit.touch(Reservation, [reservation.pk])
        for hold in reservation.devices.all():
            edit.change(hold, **of_holds)
    return reservation


@transaction.atomic
def release(reservation: Reservation, *, actor: str, by_hoster: bool) -> None:
    """Ends it, or removes one that is over. A commitment's workloads are stopped, and any other's are left to end."""
    with ledger.editing(reservation.cluster_id) as edit:
        if (current := Reservation.objects.filter(pk=reservation.pk).first()) is None:
            return
        is_commitment = current.ends_at and current.phase not in (
            ReservationPhase.PENDING,
            ReservationPhase.REJECTED,
        )
        if is_commitment and not by_hoster:
            verb = "remove" if current.ended_at else "cancel"
            raise Forbidden("committed", f"{current} is a commitment, so only the hoster can {verb} it.")
        if current.ended_at:
            events.record(current, "Deleted", "Removed from the list.", actor=actor)
            edit.delete(current)
        elif not current.released_at:
            end(edit, current, "The hoster cancelled it." if is_commitment else "It was released.", actor)


def end(edit: ledger.Edit, reservation: Reservation, why: str, actor: str) -> None:
    now, holds = timezone.now(), reservation.devices.all()
    reason = Reason.CANCELLED if reservation.ends_at else Reason.RELEASED
    for hold in holds:
        if hold.expires_at:
            edit.change(hold, expires_at=min(hold.expires_at, now + ledger.clearing()))
        devices.release_hold(edit, hold, why, actor)
    state: dict[str, Any] = {"phase": ReservationPhase.ENDED, "ended_at": now}
    if GPUDevice.objects.filter(reservation=reservation).exists():
        fate = "are being stopped" if reservation.ends_at else "keep their nodes, billed, until they end"
        state, why = {}, f"{why} Its workloads {fate}."
    no_nodes: dict[str, Any] = {"booked_nodes": [], "failing_nodes": [], "at_risk": False}
    edit.change(reservation, released_at=now, reason=reason, message=why, **no_nodes, **state)
    events.record(reservation, reason, why, actor=actor)


def _check_new_end(
    edit: ledger.Edit,
    lineage: list[Tenant],
    reservation: Reservation,
    ends_at: datetime | None,
    by_hoster: bool,
) -> None:
    if not (reservation.starts_at and reservation.ends_at and ends_at):
        raise Invalid("ends_at", "A reservation can't gain or lose its end. Make another.", "immutable")
    now = timezone.now()
    if ends_at < reservation.ends_at and not by_hoster:
        raise Forbidden(
            "committed", f"{reservation} is a commitment, so only the hoster can shorten it.", "ends_at"
        )
    booking_terms.refuse_bad_window(max(now, reservation.starts_at), ends_at, by_hoster=True)
    booking_terms.refuse_bad_length(ends_at - reservation.starts_at, "ends_at", by_hoster=by_hoster)
    if reservation.ends_at <= now:
        raise Conflict("ended", f"The reservation {reservation} is over. Make another.")
    if ends_at < reservation.ends_at:
        return
    if not by_hoster and (
        reservation.negotiated or reservation.gpu_class.reserved_price_per_gpu_hour is None
    ):
        raise Forbidden(
            "not_bookable", f"The hoster set the price of {reservation}, so ask them to extend it."
        )
    _for_sale(lineage, reservation.cluster, reservation.gpu_class, is_commitment=True)
    added = quota_lines.line_of_booking(reservation)._replace(begins_at=reservation.ends_at, ends_at=ends_at)
    quota_checks.check(lineage, [added])
    added_time = Stint.of_booking(reservation)._replace(start=reservation.ends_at, end=ends_at)
    budget_checks.check_commitment(lineage, added_time)
    holds = [replace(hold.as_plain(), expires_at=ends_at) for hold in reservation.devices.all()]
    nodes = [*reservation.booked_nodes, *(hold.node for hold in holds)]
    longer = [replace(reservation.as_plain(), ends_at=ends_at), *holds]
    extensions.refuse_if_booked(edit, reservation.cluster, nodes, longer, "ends_at")


def _for_sale(
    lineage: list[Tenant], cluster: Cluster, gpu_class: GPUClass, *, is_commitment: bool
) -> GPUClass:
    """A commitment's budget is checked for its own window, which may be in another month."""
    current = entitlement.on_offer(lineage, cluster.pk, gpu_class)
    refuse = entitlement.refuse_unless_entitled if is_commitment else entitlement.refuse_unless_allowed
    refuse(lineage, [current.offer])
    return current


def _make_way(tenant: Tenant, name: str) -> None:
    """A tenant has so many that aren't over, and as many that were rejected."""
    most, live = settings.GPUPLANE_RESERVATIONS_PER_TENANT, tenant.reservations.filter(ended_at=None)
    if live.filter(name=name).exists():
        raise Conflict("name_taken", f"The tenant already has a reservation named {name}.", "name")
    if live.count() >= most:
        raise Conflict("too_many", f"A tenant can have at most {most} reservations that haven't ended.")
    rejected = tenant.reservations.filter(phase=ReservationPhase.REJECTED).order_by("-pk")
    Reservation.objects.filter(pk__in=list(rejected.values_list("pk", flat=True)[most:])).delete()


def _current(reservation: Reservation) -> Reservation:
    if current := Reservation.objects.filter(pk=reservation.pk).first():
        return current
    raise Conflict("gone", f"The reservation {reservation} has just been deleted.")
