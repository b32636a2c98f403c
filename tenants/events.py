"""The timeline: who or what changed which object, and why."""

from collections.abc import Sequence
from datetime import timedelta
from uuid import UUID

from django.conf import settings
from django.db import transaction
from django.db.models import Case, F, Model, Q, QuerySet, Value, When
from django.utils import timezone

from tenants import outbox
from tenants.callers import THE_HOSTER, USER_PREFIX, Caller
from tenants.models import Event, Membership, Role, Tenant

SYSTEM = "gpuplane"


def kind_of(model: type[Model]) -> str:
    return str(model._meta.verbose_name).lower().replace(" ", "-")


def record(subject: Model, reason: str, message: str, *, actor: str = SYSTEM, detail: str = "") -> Event:
    """The subject's tenant sees `message`, so node names and other tenants belong in `detail`."""
    tenant_id = _audience(subject)
    event = Event(
        tenant_id=tenant_id,
        kind=kind_of(type(subject)),
        name=str(subject),
        object_id=str(subject.pk),
        reason=reason,
        message=message,
        detail=detail,
        actor=actor,
        by_member=_is_member(actor, tenant_id),
    )
    store([event])
    return event


def store(new: Sequence[Event]) -> None:
    """The one way that events are written. They and their places in the outbox commit together, or not at all."""
    if not new:
        return
    with transaction.atomic(savepoint=False):
        Event.objects.bulk_create(new, batch_size=500)
        outbox.add(new)


def about(subject: Model) -> QuerySet[Event]:
    return Event.objects.filter(object_id=str(subject.pk), kind=kind_of(type(subject))).order_by("-id")


def seen_by(caller: Caller, rows: QuerySet[Event]) -> QuerySet[Event]:
    """Gives each event a `shown_actor`. Show, search and filter by that, or a guess would confirm a hidden name."""
    if caller.sees_fleet:
        return rows.annotate(shown_actor=F("actor"))
    hidden = Q(actor__startswith=USER_PREFIX, by_member=False)
    if not caller.token:
        # Programs may rely on the API's `hoster token NAME`, so only the console hides it.
        hidden |= Q(actor__startswith=f"{Role.HOSTER} token ")
    return rows.annotate(shown_actor=Case(When(hidden, then=Value(THE_HOSTER)), default="actor"))


def prune() -> None:
    oldest = timezone.now() - timedelta(days=settings.GPUPLANE_EVENT_RETENTION_DAYS)
    outbox.without_awaited(Event.objects.filter(time__lt=oldest)).delete()


def _audience(subject: Model) -> UUID | None:
    if getattr(subject, "is_hidden_from_tenant", False):
        return None
    return subject.pk if isinstance(subject, Tenant) else getattr(subject, "tenant_id", None)


def _is_member(actor: str, tenant_id: UUID | None) -> bool:
    if not (tenant_id and actor.startswith(USER_PREFIX)):
        return False
    members = Membership.objects.filter(tenant=tenant_id, user__is_superuser=False)
    return members.filter(user__username=actor.removeprefix(USER_PREFIX)).exists()
