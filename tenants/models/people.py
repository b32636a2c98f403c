"""People, and their places in tenants."""

from typing import ClassVar

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone

from core.fields import Identified
from tenants.models.tenants import Tenant
from tenants.roles import MemberRole


class Staff(models.Model):
    """Marks a user as one of the hoster's own, who sees every tenant and the fleet. A member is never one."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, primary_key=True)

    class Meta:
        verbose_name_plural = "staff"

    def __str__(self) -> str:
        return str(self.user)


class Accepted(models.Manager["Membership"]):
    def get_queryset(self) -> models.QuerySet["Membership"]:
        return super().get_queryset().exclude(user=None)


class Membership(Identified):
    """Lets a user act in a tenant. Without a user it is an invitation, and only `Member` lists those."""

    user = models.ForeignKey(settings.AUTH_USER_MODEL, models.CASCADE, null=True, related_name="memberships")
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="memberships")
    # Blank means that the user's groups and permissions say what they may do, as they did before roles.
    role = models.CharField(
        max_length=7,
        choices=[(role.value, role.value) for role in MemberRole],
        blank=True,
        default="",
        db_default="",
    )
    from_sso = models.BooleanField("set by single sign-on", default=False, db_default=False, editable=False)

    # The address that was invited. Accepting clears the rest.
    email = models.CharField(max_length=254, blank=True, default="", db_default="")
    digest = models.CharField(max_length=64, null=True, blank=True, unique=True, editable=False)
    expires_at = models.DateTimeField(null=True, editable=False)
    invited_by = models.ForeignKey(
        settings.AUTH_USER_MODEL, models.SET_NULL, null=True, editable=False, related_name="+"
    )
    invited_with = models.ForeignKey("Token", models.SET_NULL, null=True, editable=False, related_name="+")

    objects = Accepted()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["user", "tenant"], name="one_membership"),
            models.UniqueConstraint(
                fields=["tenant", "email"], condition=Q(user=None), name="one_invitation"
            ),
            models.CheckConstraint(
                condition=Q(user__isnull=False) | Q(digest__isnull=False), name="member_or_invitation"
            ),
        ]

    def __str__(self) -> str:
        return f"{self.user or self.email} in {self.tenant}"


class Member(Membership):
    """A membership or an invitation. It keeps its id when the one becomes the other."""

    objects: ClassVar[models.Manager["Member"]] = models.Manager()  # type: ignore[assignment]

    class Meta:
        proxy = True

    def __str__(self) -> str:
        return self.address or str(self.user)

    @property
    def address(self) -> str:
        return self.user.email if self.user else self.email

    @property
    def email_proven(self) -> bool:
        return bool(self.user and self.user.email) and not hasattr(self.user, "unprovenemail")

    @property
    def is_expired(self) -> bool:
        return self.expires_at is not None and self.expires_at <= timezone.now()

    @property
    def role_in_words(self) -> str:
        return self.role or "as their groups say"

    @property
    def status(self) -> str:
        if self.user:
            return "Active" if self.user.is_active else "Disabled"
        return "Expired" if self.is_expired else "Invited"


class UnprovenEmail(models.Model):
    """Marks an account that was made from an invitation's link, until a password reset reaches its address."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, primary_key=True)

    def __str__(self) -> str:
        return str(self.user)


class Identity(models.Model):
    """Who a user is at the single sign-on provider. An address can change hands there, and a subject can't."""

    user = models.OneToOneField(settings.AUTH_USER_MODEL, models.CASCADE, primary_key=True)
    issuer = models.TextField()
    subject = models.TextField()

    class Meta:
        verbose_name_plural = "identities"
        constraints = [models.UniqueConstraint(fields=["issuer", "subject"], name="one_user_per_identity")]

    def __str__(self) -> str:
        return f"{self.subject} at {self.issuer}"


class MailCount(models.Model):
    """How many mails were sent for one purpose in a clock hour."""

    key = models.CharField(max_length=64)
    hour = models.DateTimeField()
    sent = models.PositiveIntegerField(default=0)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["key", "hour"], name="one_mail_count")]

    def __str__(self) -> str:
        return self.key
