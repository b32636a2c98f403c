"""What programs call the API with."""

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone

from core.fields import Identified, name_field
from tenants.models.tenants import Tenant


class Role(models.TextChoices):
    TENANT = "tenant"
    HOSTER = "hoster"


class Token(Identified):
    """An API token. Only its hash is stored."""

    name = name_field()
    role = models.CharField(max_length=6, choices=Role, default=Role.TENANT)
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, blank=True, related_name="tokens")
    read_only = models.BooleanField(default=False)
    expires_at = models.DateTimeField(null=True, blank=True)
    digest = models.CharField(max_length=64, unique=True, editable=False)
    created_at = models.DateTimeField(auto_now_add=True)
    last_used_at = models.DateTimeField(null=True, editable=False, help_text="To the minute.")
    # Whose rights it has at most, and with whose access it ends. A token inherits this from the one that makes it.
    made_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.CASCADE, null=True, editable=False, related_name="tokens"
    )

    class Meta:
        constraints = [
            models.CheckConstraint(
                condition=Q(role="hoster", tenant=None) | Q(role="tenant", tenant__isnull=False),
                name="token_role_matches_tenant",
            )
        ]

    def __str__(self) -> str:
        return self.name

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()


class IdempotentRequest(models.Model):
    """The answer to a create, kept so that a retry with the same key gets it again."""

    scope = models.CharField(max_length=36)
    key = models.CharField(max_length=255)
    fingerprint = models.CharField(max_length=64)
    answer = models.TextField()
    created_at = models.DateTimeField(auto_now_add=True, db_index=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["scope", "key"], name="one_request_per_key")]

    def __str__(self) -> str:
        return self.key
