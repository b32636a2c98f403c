"""The timeline."""

from django.db import models
from django.utils import timezone

from core.fields import Identified
from tenants.models.tenants import Tenant


class Event(Identified):
    """One line of the timeline. Rows are added, and removed only by retention."""

    time = models.DateTimeField(default=timezone.now, db_index=True)
    tenant = models.ForeignKey(Tenant, models.SET_NULL, null=True, related_name="events")
    kind = models.CharField(max_length=40)
    name = models.CharField(max_length=400)
    object_id = models.CharField(max_length=64, db_index=True)
    reason = models.CharField(max_length=60)
    message = models.TextField()
    detail = models.TextField(blank=True, help_text="What only hosters see, such as node names.")
    actor = models.CharField(max_length=200)
    # The actor was then a member of the event's tenant, which may therefore read their login.
    by_member = models.BooleanField(default=False, db_default=False)

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}: {self.reason}"
