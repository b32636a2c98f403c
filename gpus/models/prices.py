"""Tenants' own prices, and what prices have been."""

from django.db import models

from core.fields import Identified
from gpus.models.catalogue import GPUClass
from gpus.models.fields import price_field, share_field
from tenants.models import Tenant


class Price(Identified):
    """A tenant's own price for a class."""

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="prices")
    gpu_class = models.ForeignKey(GPUClass, models.CASCADE, verbose_name="GPU class", related_name="prices")
    price_per_gpu_hour = price_field(verbose_name="price per GPU-hour")

    class Meta:
        constraints = [models.UniqueConstraint(fields=["tenant", "gpu_class"], name="one_price_per_class")]

    def __str__(self) -> str:
        return f"{self.tenant}/{self.gpu_class}"

    @property
    def is_hidden_from_tenant(self) -> bool:
        return not self.gpu_class.is_known_to(self.tenant_id)


class PriceChange(models.Model):
    """What a price was until `at`, for usage that is recorded after the fact."""

    gpu_class = models.ForeignKey(GPUClass, models.CASCADE, related_name="+")
    tenant = models.ForeignKey(Tenant, models.CASCADE, null=True, related_name="+")
    before = price_field(null=True)
    at = models.DateTimeField(db_index=True)

    def __str__(self) -> str:
        return f"{self.before} until {self.at}"


class SpotChange(models.Model):
    """What a class's spot price and lender's share were until `at`."""

    gpu_class = models.ForeignKey(GPUClass, models.CASCADE, related_name="+")
    price = price_field(null=True)
    share = share_field()
    at = models.DateTimeField()

    def __str__(self) -> str:
        return f"{self.price} until {self.at}"
