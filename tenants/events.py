"""The timeline: who or what changed which object, and why."""

from datetime import timedelta

from django.conf import settings
from django.db.models import Model, QuerySet
from django.utils import timezone

from tenants.models import Event, Tenant

SYSTEM = "gpuplane"


def kind_of(model: type[Model]) -> str:
    return str(model._meta.verbose_name).lower().replace(" ", "-")


def record(subject: Model, reason: str, message: str, *, actor: str = SYSTEM, detail: str = "") -> Event:
    """The subject's tenant sees `message`, so node names and other tenants belong in `detail`."""
    return Event.objects.create(
        tenant_id=subject.pk if isinstance(subject, Tenant) else getattr(subject, "tenant_id", None),
        kind=kind_of(type(subject)),
        name=str(subject),
        object_id=str(subject.pk),
        reason=reason,
        message=message,
        detail=detail,
        actor=actor,
    )


def about(subject: Model) -> QuerySet[Event]:
    return Event.objects.filter(object_id=str(subject.pk), kind=kind_of(type(subject))).order_by("-id")


def prune() -> None:
    oldest = timezone.now() - timedelta(days=settings.GPUPLANE_EVENT_RETENTION_DAYS)
    Event.objects.filter(time__lt=oldest).delete()
