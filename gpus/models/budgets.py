"""Caps on what a tenant spends."""

from decimal import Decimal

from django.core.validators import MinValueValidator
from django.db import models
from django.utils import timezone

from core.jobs import Scheduled
from gpus.domain.budgets import AtEnd, Period
from gpus.models.fields import amount_field, choices
from tenants.models import Tenant


def usual_thresholds() -> list[int]:
    return [80]


class Budget(Scheduled):
    """A hoster's covers the tenant's children too. A tenant's own can't, or it could stop another tenant."""

    task = "gpuplane.budget"

    tenant = models.ForeignKey(Tenant, models.CASCADE, related_name="budgets")
    amount = amount_field(validators=[MinValueValidator(0)])
    period = models.CharField(
        max_length=7,
        choices=choices(Period),
        help_text="Each calendar month, or a prepaid total that counts from now on.",
    )
    action = models.CharField(
        max_length=6,
        choices=choices(AtEnd),
        help_text="Once it is spent: only notify, block new orders and starts, "
        "or also stop work and release holds. Commitments are spared.",
    )
    thresholds = models.JSONField(
        default=usual_thresholds,
        blank=True,
        help_text="The percentages at which it warns.",
    )
    set_by_tenant = models.BooleanField(
        default=False, editable=False, help_text="The tenant's own limit, which its owners can change."
    )
    created_at = models.DateTimeField(default=timezone.now, editable=False)

    # The cost of its period's usage until then, so that a start has only the rest to add.
    counted = models.DecimalField(max_digits=24, decimal_places=6, default=Decimal(0), editable=False)
    counted_until = models.DateTimeField(null=True, editable=False)
    # What was last announced: the highest threshold that was reached, and whether nothing is left.
    warned_at_percent = models.PositiveSmallIntegerField(default=0, editable=False)
    warned_since = models.DateTimeField(null=True, editable=False)
    is_spent = models.BooleanField(default=False, editable=False)

    class Meta:
        constraints = [
            models.UniqueConstraint(
                fields=["tenant", "period", "action", "set_by_tenant"], name="one_budget_of_a_kind"
            )
        ]

    def __str__(self) -> str:
        return f"{self.tenant}/{self.period}-{self.action}{'-own' * self.set_by_tenant}"
