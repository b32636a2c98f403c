"""Closed months, what each tenant owes for them, and what a hoster adds or gives back."""

from decimal import Decimal
from functools import cached_property

import msgspec
from django.db import models
from django.utils import timezone

from core import money
from core.fields import Identified
from gpus.domain.months import Month
from gpus.domain.statement_lines import Line
from gpus.models.fields import amount_field, validate_one_line


class ClosedMonth(models.Model):
    month = models.CharField(max_length=7, primary_key=True)
    # Counts the closes. Two at once collide here, so each sees all that the one before it billed.
    turn = models.PositiveIntegerField(unique=True)
    closed_at = models.DateTimeField()
    # When its usage was last compared with what was billed for it.
    checked_at = models.DateTimeField()
    # By `price_key`, the price that the hoster gave to its unpriced time.
    late_prices = models.JSONField(default=dict)

    def __str__(self) -> str:
        return self.month


class Billed(Identified):
    """It copies its tenant's name, because it outlives the tenant."""

    tenant_id = models.UUIDField(db_index=True)
    tenant_name = models.CharField(max_length=63)
    currency = models.CharField(max_length=10)

    class Meta:
        abstract = True


class Statement(Billed):
    """One tenant's month in one currency. It is written once. One that isn't stored is a preview."""

    month = models.CharField(max_length=7)
    external_id = models.CharField(max_length=200, blank=True)
    issuer = models.CharField(max_length=200)
    closed_at = models.DateTimeField(null=True)
    stored_lines = models.JSONField()

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["month", "tenant_id", "currency"], name="one_statement_a_month")
        ]

    def __str__(self) -> str:
        return f"{self.tenant_name}/{self.month}"

    @property
    def period(self) -> Month:
        return Month.parse(self.month)

    @cached_property
    def lines(self) -> list[Line]:
        return msgspec.convert(self.stored_lines, list[Line])

    @property
    def total(self) -> Decimal:
        # Starting from the lines' own places, so that it stays as it was if the currency's change.
        amounts = [line.amount for line in self.lines if line.amount is not None]
        return sum(amounts, Decimal(0)) if amounts else money.rounded(Decimal(0), self.currency)

    @property
    def unpriced(self) -> list[Line]:
        return [line for line in self.lines if line.amount is None]


class Adjustment(Billed):
    """A charge or a credit, which goes on its tenant's next statement."""

    amount = amount_field(help_text="Negative is a credit.")
    description = models.CharField(
        max_length=200, validators=[validate_one_line], help_text="The tenant reads it on the statement."
    )
    month = models.CharField(
        max_length=7, blank=True, help_text="The first month whose statement may take it. Any, if left out."
    )
    # It outlives the incident, which goes with its cluster.
    incident_id = models.UUIDField(null=True, editable=False, db_index=True)
    statement = models.ForeignKey(Statement, models.PROTECT, null=True, editable=False, related_name="+")
    created_at = models.DateTimeField(default=timezone.now, editable=False)
    # Set for an event about one whose tenant is deleted.
    is_hidden_from_tenant = False

    def __str__(self) -> str:
        return f"{self.tenant_name}/{'credit' if self.amount < 0 else 'charge'}-{self.pk.hex[-6:]}"
