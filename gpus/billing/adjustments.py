"""What a hoster adds to a tenant's bill, or takes off it."""

from decimal import Decimal
from uuid import UUID

from django.conf import settings
from django.db import transaction

from core import jobs, money
from core.errors import Conflict, Invalid
from gpus.billing import closing
from gpus.domain.budgets import Period
from gpus.domain.months import Month
from gpus.models import Adjustment, Budget, FormerTenant, Statement
from tenants import events, family
from tenants.models import Tenant


@transaction.atomic
def create(
    tenant: Tenant | FormerTenant,
    amount: Decimal,
    description: str,
    *,
    actor: str,
    month: str = "",
    currency: str = "",
) -> Adjustment:
    currency = currency.upper() or settings.GPUPLANE_CURRENCY
    was_billed_in_it = Statement.objects.filter(tenant_id=tenant.pk, currency=currency).exists()
    if not (was_billed_in_it or currency == settings.GPUPLANE_CURRENCY):
        said = f"Give {settings.GPUPLANE_CURRENCY}, or a currency that {tenant.name} has a statement in."
        raise Invalid("currency", said)
    money.refuse_fractions(amount, currency)
    if not amount:
        raise Invalid("amount", "Give an amount other than 0: negative for a credit, positive for a charge.")
    if month and closing.is_closed(parsed := Month.parse(month)):
        raise Invalid("month", f"{parsed.name} is closed. Leave the month out, for the next statement.")
    if isinstance(tenant, Tenant):
        family.lock(tenant.pk)
    values = {"amount": amount, "description": description, "month": month and str(Month.parse(month))}
    return book(tenant, Adjustment(currency=currency, **values), actor)


def payer(tenant: Tenant | None, tenant_id: UUID | None) -> Tenant | FormerTenant:
    """A deleted tenant goes by its id alone, since its name may be another's by now."""
    if tenant and tenant_id not in (None, tenant.pk):
        raise Invalid("tenant_id", f"This isn't the id of {tenant}. Give only one of the two.")
    if tenant:
        return tenant
    if tenant_id is None:
        raise Invalid("tenant", "Name a tenant, or give the id of a deleted one.", "required")
    found = Tenant.objects.filter(pk=tenant_id).first() or FormerTenant.objects.filter(pk=tenant_id).first()
    if found is None:
        raise Invalid("tenant_id", "No tenant has or had this id.", "does_not_exist")
    return found


def book(tenant: Tenant | FormerTenant, adjustment: Adjustment, actor: str) -> Adjustment:
    adjustment.tenant_id, adjustment.tenant_name = tenant.pk, tenant.name
    adjustment.save(force_insert=True)
    amount = money.worded(abs(adjustment.amount), adjustment.currency)
    said = f"{'Credited' if adjustment.amount < 0 else 'Charged'} {amount}: {adjustment.description}"
    _tell(adjustment, "Created", said, actor)
    return adjustment


@transaction.atomic
def delete(adjustment: Adjustment, *, actor: str) -> None:
    current = Adjustment.objects.select_for_update().filter(pk=adjustment.pk).first()
    if current and current.statement:
        raise Conflict(
            "on_statement",
            f"It is on the statement for {current.statement.period.name}, which never changes. "
            "Add an adjustment of the opposite amount instead.",
        )
    if current:
        _tell(current, "Deleted", "Deleted before it was on a statement.", actor)
        current.delete()


def _tell(adjustment: Adjustment, reason: str, message: str, actor: str) -> None:
    is_present = Tenant.objects.filter(pk=adjustment.tenant_id).exists()
    adjustment.is_hidden_from_tenant = not is_present
    events.record(adjustment, reason, message, actor=actor)
    if is_present:
        _wake_prepaid(adjustment.tenant_id)


def _wake_prepaid(tenant_id: UUID) -> None:
    for budget in Budget.objects.filter(tenant__in=family.lineage(tenant_id), period=Period.PREPAID):
        jobs.wake(budget)
