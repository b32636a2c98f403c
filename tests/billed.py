"""Statements, adjustments and budgets, written directly as `tests.factories` writes its rows."""

from decimal import Decimal

import msgspec
from django.utils import timezone
from factory import LazyAttribute, LazyFunction, SelfAttribute, SubFactory
from factory.django import DjangoModelFactory

from gpus import models
from gpus.domain import statement_lines
from gpus.domain.statement_lines import MICROSECONDS_AN_HOUR, Rate
from tests.factories import TenantFactory


def _unbilled_month(statement):
    years, months = divmod(models.Statement.objects.filter(tenant_id=statement.tenant_id).count(), 12)
    return f"{2000 + years}-{1 + months:02}"


class Billed(DjangoModelFactory):
    class Params:
        tenant = SubFactory(TenantFactory)

    tenant_id = SelfAttribute("tenant.pk")
    tenant_name = SelfAttribute("tenant.name")
    currency = "USD"


class StatementFactory(Billed):
    """One GPU-hour at 2.00, in a month that the tenant has no statement for. That month isn't closed."""

    class Meta:
        model = models.Statement

    month = LazyAttribute(_unbilled_month)
    issuer = "Example Hosting"
    closed_at = LazyFunction(timezone.now)
    stored_lines = msgspec.to_builtins(
        statement_lines.of_time({Rate("l40s", "held", Decimal(2)): MICROSECONDS_AN_HOUR}, "USD")
    )


class AdjustmentFactory(Billed):
    class Meta:
        model = models.Adjustment

    amount = Decimal(-5)
    description = "Goodwill"


class BudgetFactory(DjangoModelFactory):
    class Meta:
        model = models.Budget

    tenant = SubFactory(TenantFactory)
    amount = Decimal(1_000_000)
    period, action = "month", "notify"
