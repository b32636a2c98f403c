"""Endpoints that events are posted to, and the outbox: what is still to be posted or mailed."""

from django.db import models
from django.db.models import Q
from django.utils import timezone

from core.encryption import EncryptedField
from core.fields import Identified
from tenants.models.events import Event
from tenants.models.tenants import Tenant


class WebhookPhase(models.TextChoices):
    ACTIVE = "Active"
    # Its last request failed.
    FAILING = "Failing"
    # gpuplane turned it off.
    DISABLED = "Disabled"
    # A person or a token turned it off.
    OFF = "Off"


class DeliveryPhase(models.TextChoices):
    PENDING = "Pending"
    DELIVERED = "Delivered"
    FAILED = "Failed"


TURNED_ON = (WebhookPhase.ACTIVE, WebhookPhase.FAILING)


class Webhook(Identified):
    """An endpoint. One without a tenant is the hoster's, and gets every event."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, blank=True, related_name="webhooks")
    # Many receivers take a URL's path or query as their password.
    url = EncryptedField()
    origin = models.CharField(max_length=300, editable=False)
    reasons = models.JSONField(default=list, blank=True, help_text="The reasons to send. Empty means all.")
    secret = EncryptedField()
    old_secret = EncryptedField(null=True)
    old_secret_expires_at = models.DateTimeField(
        null=True, editable=False, help_text="Until then the secret before the last rotation signs too."
    )
    # The user with whose access it ends. Not a foreign key: a deleted user must not read as none.
    backer_id = models.IntegerField(null=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)

    phase = models.CharField(max_length=8, choices=WebhookPhase, default=WebhookPhase.ACTIVE, editable=False)
    message = models.TextField(blank=True, editable=False, help_text="Why it fails, or is disabled.")
    failing_since = models.DateTimeField(null=True, editable=False)
    failures_in_a_row = models.PositiveIntegerField(default=0, editable=False)
    paused_until = models.DateTimeField(default=timezone.now, editable=False)
    # The lease of the worker that has a request under way.
    holder = models.CharField(max_length=32, blank=True, editable=False)
    held_until = models.DateTimeField(default=timezone.now, editable=False)

    def __str__(self) -> str:
        # Events and logs carry this, so it has nothing of the URL.
        return self.id.hex[-8:]

    @property
    def masked_url(self) -> str:
        return f"{self.origin}/..."

    @property
    def enabled(self) -> bool:
        return self.phase in TURNED_ON


class WebhookDelivery(Identified):
    """One event on its way to one endpoint, and afterwards a line of that endpoint's log."""

    # With a constraint, whoever writes an event would lock the endpoint, and fail if it had just been deleted.
    webhook = models.ForeignKey(
        Webhook, models.DO_NOTHING, db_constraint=False, db_index=False, related_name="deliveries"
    )
    # With a cascade, Django would load every event that retention deletes.
    event = models.ForeignKey(Event, models.DO_NOTHING, db_constraint=False, related_name="+")
    phase = models.CharField(max_length=9, choices=DeliveryPhase, default=DeliveryPhase.PENDING)
    created_at = models.DateTimeField(default=timezone.now)
    # Null unless it is Pending.
    next_attempt_at = models.DateTimeField(null=True, default=timezone.now)
    attempts = models.PositiveIntegerField(default=0, help_text="Since it was last queued.")
    last_attempt_at = models.DateTimeField(null=True)
    status_code = models.PositiveSmallIntegerField(
        null=True, help_text="Of the last attempt's answer, if any."
    )
    message = models.TextField(blank=True, help_text="What came of the last attempt.")

    class Meta:
        verbose_name_plural = "webhook deliveries"
        indexes = [
            models.Index(fields=["webhook", "id"], name="delivery_log"),
            models.Index(
                fields=["webhook", "next_attempt_at", "id"],
                condition=Q(next_attempt_at__isnull=False),
                name="delivery_queue",
            ),
        ]

    def __str__(self) -> str:
        return str(self.id)


class Notice(Identified):
    """An event that is still to be mailed. The row goes once the mail server has taken it."""

    event = models.ForeignKey(Event, models.DO_NOTHING, db_constraint=False, related_name="+")
    # Whose owners get it, or with none, the superusers. The event's own tenant turns null when that is deleted.
    audience = models.UUIDField(null=True)
    reason = models.CharField(max_length=60)
    created_at = models.DateTimeField(default=timezone.now)
    due_at = models.DateTimeField(default=timezone.now, db_index=True)
    attempts = models.PositiveIntegerField(default=0)
    claim = models.UUIDField(null=True)

    def __str__(self) -> str:
        return self.reason
