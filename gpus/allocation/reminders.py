"""Reminding a tenant of a hold that is about to expire, or that is billed and has long been idle."""

from collections.abc import Iterator
from datetime import datetime, timedelta

from django.conf import settings
from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q
from django.utils import timezone

from core.wording import moment
from gpus.allocation import devices
from gpus.domain.phases import OnExpiry, Phase
from gpus.domain.wording import gpus
from gpus.models import GPUDevice
from tenants import events

# How long before its expiry a hold is warned of it. One that lasts a week or more gets longer.
NOTICE, LONG_NOTICE, LONG_HOLD = timedelta(hours=1), timedelta(days=1), timedelta(days=7)


def remind() -> None:
    now = timezone.now()
    for hold in _expiring(now):
        assert hold.expires_at
        fate = "its workloads are stopped" if hold.on_expiry == OnExpiry.STOP else "it takes no new workload"
        said = f"It expires at {moment(hold.expires_at)}, and then {fate}. To keep it, change its expiry."
        _tell_once(hold, "reminded_of_expiry", "expires_at", "ExpiresSoon", said)
    for hold in _long_idle(now):
        assert hold.metered_since
        what = (
            f"Its reservation {hold.reservation}"
            if hold.reservation
            else f"This hold of {gpus(hold.count, hold.gpu_class)}"
        )
        said = f"{what} has been idle since {moment(hold.metered_since)}, and is billed. Release it if it isn't needed."
        _tell_once(hold, "reminded_of_idling", "metered_since", "LongIdle", said)


def _expiring(now: datetime) -> Iterator[GPUDevice]:
    """A reservation has warnings of its own."""
    soon = devices.live_holds().filter(reservation=None, expires_at__lte=now + LONG_NOTICE)
    for hold in soon.filter(_unless_equal("reminded_of_expiry", "expires_at")):
        assert hold.expires_at
        if hold.expires_at - hold.created_at >= LONG_HOLD or hold.expires_at <= now + NOTICE:
            yield hold


def _long_idle(now: datetime) -> Iterator[GPUDevice]:
    """A commitment can't be released. Any other reservation goes whole, so its first hold speaks for all."""
    if not settings.GPUPLANE_LONG_IDLE_SECONDS:
        return
    since = now - timedelta(seconds=settings.GPUPLANE_LONG_IDLE_SECONDS)
    is_long_idle = Q(phase=Phase.BOUND, metered="", metered_since__lte=since)
    siblings = GPUDevice.objects.filter(reservation=OuterRef("reservation"))
    is_not_for_it_to_say = Exists(siblings.filter(~is_long_idle | Q(pk__lt=OuterRef("pk"))))
    idle = devices.live_holds().filter(is_long_idle, ~is_not_for_it_to_say, reservation__ends_at=None)
    yield from idle.filter(_unless_equal("reminded_of_idling", "metered_since"))


def _unless_equal(mark: str, field: str) -> Q:
    return Q(**{mark: None}) | ~Q(**{mark: F(field)})


@transaction.atomic
def _tell_once(hold: GPUDevice, mark: str, field: str, reason: str, message: str) -> None:
    """Of two tasks that race, only one changes the mark."""
    as_read = {mark: getattr(hold, mark), field: getattr(hold, field)}
    if GPUDevice.objects.filter(pk=hold.pk, **as_read).update(**{mark: as_read[field]}):
        events.record(hold, reason, message)
