"""What was used, and what lending it has earned."""

from django.db import models
from django.db.models import F, Q
from django.utils import timezone

from core.fields import Identified
from gpus.domain.phases import UsageKind
from gpus.models.fields import choices, price_field


class Interval(Identified):
    """A half-open interval of one device's time. It copies names, because it outlives what they name."""

    tenant_id = models.UUIDField()
    tenant_name = models.CharField(max_length=63)
    cluster = models.CharField(max_length=63)
    gpu_class = models.CharField("GPU class", max_length=63)
    device_id = models.UUIDField(db_index=True)
    device = models.CharField(max_length=63)
    count = models.PositiveIntegerField()
    currency = models.CharField(max_length=10)
    started_at = models.DateTimeField()
    ended_at = models.DateTimeField(null=True, db_index=True)
    updated_at = models.DateTimeField(default=timezone.now, db_index=True)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return f"{self.tenant_name}/{self.device}"


class UsageRecord(Interval):
    """What a tenant pays for."""

    # Null in records from before there were kinds.
    kind = models.CharField(max_length=9, choices=choices(UsageKind), null=True)  # noqa: DJ001
    # Within a shared hold, the device of the workload that this record is for.
    occupant_id = models.UUIDField(null=True)
    workload = models.CharField(max_length=400, blank=True, help_text="Empty while the device is idle.")
    price_per_gpu_hour = price_field(verbose_name="price per GPU-hour", null=True)
    estimated = models.BooleanField(default=False, help_text="It ends when the workload was last seen.")

    class Meta:
        indexes = [
            models.Index(fields=["tenant_id", "id"]),
            models.Index(fields=["ended_at"], condition=Q(price_per_gpu_hour=None), name="unpriced_usage"),
        ]
        constraints = [
            models.UniqueConstraint(
                fields=["device_id"], condition=Q(ended_at=None, occupant_id=None), name="one_open_record"
            ),
            models.UniqueConstraint(
                fields=["occupant_id"], condition=Q(ended_at=None), name="one_open_record_per_occupant"
            ),
            models.CheckConstraint(condition=Q(ended_at__gte=F("started_at")), name="usage_runs_forward"),
        ]


class Earning(Interval):
    """What a lender is credited while one spot workload runs on `count` GPUs of its hold."""

    # The spot device. Never shown to a tenant.
    borrower_id = models.UUIDField(db_index=True)
    credit_per_gpu_hour = price_field(verbose_name="credit per GPU-hour")

    class Meta:
        indexes = [models.Index(fields=["tenant_id", "id"])]
        constraints = [
            models.UniqueConstraint(
                fields=["device_id", "borrower_id"], condition=Q(ended_at=None), name="one_open_earning"
            ),
            models.CheckConstraint(condition=Q(ended_at__gte=F("started_at")), name="earnings_run_forward"),
        ]


class FormerTenant(models.Model):
    """A deleted tenant that has usage, so that its last invoice can be found and told from a namesake's."""

    id = models.UUIDField(primary_key=True)
    name = models.CharField(max_length=63)
    external_id = models.CharField(max_length=200, blank=True, default="", db_default="")
    # What it spent still counts against that tenant's budgets.
    parent_id = models.UUIDField(null=True)
    # Null if it was deleted before these were kept.
    deleted_at = models.DateTimeField(null=True)

    def __str__(self) -> str:
        when = f" {self.deleted_at:%F}" if self.deleted_at else ""
        return f"{self.name} (deleted{when}, id ending {self.id.hex[-6:]})"
