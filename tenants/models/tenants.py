"""Customers, and their terminations."""

from django.db import models

from core.fields import Identified, name_field
from core.jobs import Scheduled

LONGEST_REASON = 500


class Tenant(Identified):
    """A customer. A parent's quota, entitlement and suspension cover its whole subtree."""

    name = name_field(unique=True)
    parent = models.ForeignKey("self", models.PROTECT, null=True, blank=True, related_name="children")
    external_id = models.CharField(max_length=200, blank=True, help_text="Its id in your billing system.")
    default_cluster = models.ForeignKey(
        "clusters.Cluster", models.SET_NULL, null=True, blank=True, related_name="+"
    )
    suspended = models.BooleanField(default=False, help_text="No new orders or starts. Running work goes on.")
    suspension_reason = models.CharField(
        max_length=LONGEST_REASON,
        blank=True,
        default="",
        db_default="",
        editable=False,
        help_text="What the hoster gave as the reason for its own suspension.",
    )
    vgpu_entitled = models.BooleanField("vGPU entitled", default=False, help_text="May use vGPU classes.")
    created_at = models.DateTimeField(auto_now_add=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name


class TerminationPhase(models.TextChoices):
    SCHEDULED = "Scheduled"
    STOPPING = "Stopping"
    TERMINATED = "Terminated"


class Termination(Scheduled):
    """The taking back of all GPUs from a tenant and its children. The row stays until the tenant is resumed."""

    task = "gpuplane.terminate"

    tenant = models.OneToOneField(Tenant, models.CASCADE, related_name="termination")
    phase = models.CharField(max_length=10, choices=TerminationPhase, default=TerminationPhase.SCHEDULED)
    message = models.TextField(help_text="What is to happen, or what it waits for.")
    stops_at = models.DateTimeField(help_text="When the grace ends.")
    ended_at = models.DateTimeField(null=True, help_text="When its last GPU was seen to be free.")
    actor = models.CharField(max_length=200)

    def __str__(self) -> str:
        return f"Termination of {self.tenant}"
