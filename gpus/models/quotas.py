"""Caps on a tenant's GPUs."""

from django.db import models
from django.db.models import Q

from core.fields import Identified
from gpus.models.catalogue import GPUClass
from gpus.models.fields import AT_MOST_INT32
from tenants.models import Tenant


class Quota(Identified):
    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="quotas")
    gpu_class = models.ForeignKey(
        GPUClass,
        models.CASCADE,
        null=True,
        blank=True,
        verbose_name="GPU class",
        help_text="Empty caps all classes.",
    )
    limit = models.PositiveIntegerField(validators=[AT_MOST_INT32])

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["tenant", "gpu_class"], name="one_quota_per_class"),
            models.UniqueConstraint(fields=["tenant"], condition=Q(gpu_class=None), name="one_total_quota"),
        ]

    def __str__(self) -> str:
        return f"{self.tenant}/{self.gpu_class or 'all'}"

    @property
    def is_hidden_from_tenant(self) -> bool:
        return self.gpu_class is not None and not self.gpu_class.is_known_to(self.tenant_id)
