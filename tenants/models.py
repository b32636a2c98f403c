from typing import ClassVar

from django.conf import settings
from django.db import models
from django.db.models import Q
from django.utils import timezone

from core.fields import Identified, name_field
from tenants.roles import MemberRole


class Tenant(Identified):
    """A customer. A parent's quota, entitlement and suspension cover its whole subtree."""

    name = name_field(unique=True)
    parent = models.ForeignKey("self", models.PROTECT, null=True, blank=True, related_name="children")
    external_id = models.CharField(max_length=200, blank=True, help_text="Its id in your billing system.")
    default_cluster = models.ForeignKey(
        "clusters.Cluster", models.SET_NULL, null=True, blank=True, related_name="+"
    )
    suspended = models.BooleanField(default=False, help_text="No new orders or starts. Running work goes on.")
    vgpu_entitled = models.BooleanField("vGPU entitled", default=False, help_text="May use vGPU classes.")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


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
