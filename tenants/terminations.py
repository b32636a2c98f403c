"""Scheduling a termination, and calling it off. `gpus.allocation.termination` carries it out."""

from datetime import timedelta

from django.db import transaction
from django.utils import timezone

from core import jobs
from core.errors import Conflict, Invalid
from core.wording import moment
from tenants import events, family, suspension
from tenants.models import Tenant, Termination
from tenants.models.tenants import TerminationPhase

USUAL_GRACE_SECONDS, LONGEST_GRACE_SECONDS = 24 * 3600, 90 * 24 * 3600


@transaction.atomic
def terminate(tenant: Tenant, *, actor: str, grace_seconds: int | None = None, reason: str = "") -> Tenant:
    """Suspends it now. Asked again during the grace, a `grace_seconds` sets another time."""
    if grace_seconds is not None and not 0 <= grace_seconds <= LONGEST_GRACE_SECONDS:
        raise Invalid("grace_seconds", f"Give 0 to {LONGEST_GRACE_SECONDS} seconds, which is 90 days.")
    tenant = family.lock(tenant.pk)[0]
    suspension.suspend(tenant, reason, actor=actor)
    if is_stopping(tenant):
        return tenant
    earlier = Termination.objects.filter(tenant=tenant).first()
    if earlier and earlier.phase == TerminationPhase.SCHEDULED and grace_seconds is None:
        return tenant
    if earlier:
        earlier.delete()
    stops_at = timezone.now() + timedelta(
        seconds=USUAL_GRACE_SECONDS if grace_seconds is None else grace_seconds
    )
    said = (
        f"At {moment(stops_at)} its GPU workloads are stopped, and its holds and "
        "reservations are released. Its disks stay."
    )
    jobs.wake(Termination.objects.create(tenant=tenant, stops_at=stops_at, message=said, actor=actor))
    own = f"{said} {family.why_suspended(tenant)}"
    _tell_family(tenant, "TerminationScheduled", own, f"A parent tenant is being terminated. {said}", actor)
    return tenant


@transaction.atomic
def call_off(tenant: Tenant, *, actor: str) -> Tenant:
    """It stays suspended."""
    tenant = family.lock(tenant.pk)[0]
    termination = Termination.objects.filter(tenant=tenant).first()
    if termination is None:
        raise Conflict("not_terminating", f"{tenant} has no termination of its own to call off.")
    if termination.phase != TerminationPhase.SCHEDULED:
        message = f"The grace of {tenant} is over. Resume it, and it can start work again."
        raise Conflict("too_late", message)
    withdraw(tenant, actor=actor)
    return tenant


def withdraw(tenant: Tenant, *, actor: str) -> None:
    """In any phase. Call it under the family's lock."""
    if (termination := Termination.objects.filter(tenant=tenant).first()) is None:
        return
    termination.delete()
    if termination.phase == TerminationPhase.SCHEDULED:
        said = "is called off, and has stopped nothing."
    elif termination.phase == TerminationPhase.STOPPING:
        said = "is called off after its grace. What was told to stop still stops, and what was released stays so."
    else:
        return
    _tell_family(
        tenant, "TerminationCalledOff", f"Its termination {said}", f"A parent's termination {said}", actor
    )


def is_stopping(tenant: Tenant) -> bool:
    return Termination.objects.filter(tenant=tenant, phase=TerminationPhase.STOPPING).exists()


def tell_of_escape(moved: Tenant, was_under: Termination | None, *, actor: str) -> None:
    """It and its children were warned of a parent's termination, which may no longer cover them."""
    if was_under and not was_under.ended_at and not covering(family.lineage(moved.pk)):
        said = "A parent's termination no longer covers it."
        _tell_family(moved, "TerminationCalledOff", said, said, actor)


def covering(lineage: list[Tenant]) -> Termination | None:
    """Of its own and its parents', the first that is still to finish, or else the last that has."""
    found = sorted(Termination.objects.filter(tenant__in=lineage), key=lambda each: each.stops_at)
    return next((each for each in found if not each.ended_at), found[-1] if found else None)


def message_for(termination: Termination, reader: Tenant) -> str:
    """What a parent's termination waits for is its whole family's, so a child isn't told that."""
    if termination.phase == TerminationPhase.STOPPING and termination.tenant_id != reader.pk:
        return "Its GPU workloads are being stopped, and its holds and reservations released."
    return termination.message


def _tell_family(tenant: Tenant, reason: str, own: str, to_children: str, actor: str) -> None:
    for member in Tenant.objects.filter(pk__in=family.with_children(tenant.pk)):
        events.record(member, reason, own if member == tenant else to_children, actor=actor)
