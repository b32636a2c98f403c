"""What may be booked, by whom, for when and at what price."""

from datetime import datetime, timedelta
from decimal import Decimal

from django.conf import settings
from django.utils import timezone

from core.errors import Forbidden, Invalid
from core.wording import counted
from gpus.allocation import ledger
from gpus.billing.summaries import Total
from gpus.domain.phases import ReservationPhase
from gpus.domain.reasons import Reason
from gpus.models import GPUClass, Price, Reservation
from tenants.models import Tenant

# A slot that starts now is a little in the past by the time that someone books it.
LATE = timedelta(minutes=5)
A_MOMENT = timedelta(seconds=10)
# Even a hoster's dates must leave room for arithmetic.
FURTHEST = timedelta(days=3660)


def horizon(*, by_hoster: bool) -> timedelta:
    return FURTHEST if by_hoster else timedelta(days=settings.GPUPLANE_RESERVATION_HORIZON_DAYS)


def furthest_start(length: timedelta, *, by_hoster: bool) -> timedelta:
    """Its GPUs take no open-ended work from the moment it is booked, so a short one may have to be near."""
    ahead, factor = horizon(by_hoster=by_hoster), settings.GPUPLANE_RESERVATION_LEAD_FACTOR
    return length * factor if factor and not by_hoster and length < ahead / factor else ahead


def not_long_ago(starts_at: datetime) -> datetime:
    """Otherwise its cost would include time that is never supplied."""
    return starts_at if (now := timezone.now()) - starts_at < A_MOMENT else now


def refuse_bad_window(starts_at: datetime, ends_at: datetime, *, by_hoster: bool) -> None:
    now = timezone.now()
    if ends_at <= starts_at and ends_at > now:
        raise Invalid("ends_at", "It would end before it starts. Give an end after starts_at.")
    if ends_at <= now or starts_at < now - LATE:
        raise Invalid(
            "ends_at" if ends_at <= now else "starts_at", "This time has passed. Give one in the future."
        )
    if starts_at - now > (ahead := horizon(by_hoster=by_hoster)):
        raise Invalid("starts_at", f"A reservation can start at most {counted(ahead.days, 'day')} from now.")
    refuse_bad_length(ends_at - max(starts_at, now), "ends_at", by_hoster=by_hoster)
    if starts_at - now > furthest_start(ends_at - starts_at, by_hoster=by_hoster):
        factor = settings.GPUPLANE_RESERVATION_LEAD_FACTOR
        raise Invalid(
            "starts_at", f"A reservation can start at most {factor} times its length from now. Book later."
        )


def refuse_bad_length(length: timedelta, attr: str, *, by_hoster: bool) -> None:
    longest = FURTHEST if by_hoster else timedelta(days=settings.GPUPLANE_RESERVATION_LONGEST_DAYS)
    if length > longest:
        raise Invalid(attr, f"A reservation can last at most {counted(longest.days, 'day')}.")
    if length <= ledger.clearing():
        seconds = counted(settings.GPUPLANE_RESERVATION_CLEARING_SECONDS, "second")
        raise Invalid(
            attr, f"Its workloads are stopped {seconds} before its end, so it must last longer than that."
        )


def refuse_without_fabrics(gpu_class: GPUClass, same_fabric: bool) -> None:
    if same_fabric and not gpu_class.fabric_label:
        raise Invalid("same_fabric", f"The class {gpu_class} has no fast networks that it could be kept on.")


def price_for(gpu_class: GPUClass, tenant: Tenant | None, *, by_hoster: bool) -> Decimal | None:
    """The reserved price. Without one a hoster books at the price that the tenant usually pays."""
    if gpu_class.reserved_price_per_gpu_hour is not None:
        return gpu_class.reserved_price_per_gpu_hour
    if not by_hoster:
        message = f"The class {gpu_class} has no reserved price, so only the hoster can book it for dates."
        raise Forbidden("not_bookable", message, "gpu_class")
    own = Price.objects.filter(tenant=tenant, gpu_class=gpu_class).first() if tenant else None
    return (own or gpu_class).price_per_gpu_hour


def cost(gpus: int, length: timedelta, price: Decimal | None) -> Decimal | None:
    total = Total()
    total.add(gpus, length, price)
    return total.cost


def cost_of(reservation: Reservation) -> Decimal | None:
    """Of a commitment's whole window. Its usage records leave out any time that wasn't supplied."""
    if not (reservation.starts_at and reservation.ends_at):
        return None
    end = min(reservation.ends_at, reservation.ended_at or reservation.ends_at)
    was_missed = reservation.ended_at and reservation.reason == Reason.NODE_UNAVAILABLE
    if end <= reservation.starts_at or was_missed or reservation.phase == ReservationPhase.REJECTED:
        return None
    return cost(reservation.gpus, end - reservation.starts_at, reservation.price_per_gpu_hour)
