"""Customers."""

from django.db import models

from core.fields import Identified, name_field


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
