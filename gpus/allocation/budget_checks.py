"""What a budget refuses. Call these under the family's lock, and write in that transaction."""

from collections.abc import Iterator
from fractions import Fraction
from uuid import UUID

from django.conf import settings
from django.db.models import QuerySet
from django.utils import timezone

from core import money
from core.compiled_queries import compiled
from core.errors import Forbidden
from gpus.billing import spending
from gpus.billing.spending import Stint
from gpus.domain.budgets import AtEnd, Period
from gpus.domain.months import Month
from gpus.domain.reasons import Reason
from gpus.models import Budget
from tenants.models import Tenant


def refusal(lineage: list[Tenant]) -> Forbidden | None:
    """It goes by what is spent at this instant, so it depends on no job having run."""
    budgets = list(_binding(lineage))
    standings = spending.standings(budgets, timezone.now())
    for budget in budgets:
        if standings[budget.pk].is_spent:
            how = "spent, or set aside for commitments" if standings[budget.pk].committed else "spent"
            message = f"{_title(budget, lineage)} is {how}. {_remedy(budget)}"
            return Forbidden(Reason.BUDGET_EXCEEDED.code, message)
    return None


def refuse_if_spent(lineage: list[Tenant]) -> None:
    if spent := refusal(lineage):
        raise spent


def check_commitment(lineage: list[Tenant], wanted: Stint) -> None:
    """All of it must fit: in what is left of a prepaid total, and in each month that it reaches into."""
    currency = settings.GPUPLANE_CURRENCY
    for budget in _binding(lineage):
        for start, left, cost in spending.room_for(budget, wanted, timezone.now()):
            if left <= 0 or cost > left:
                when = f" in {Month.of(start).name}" if budget.period == Period.MONTH else ""
                # What a parent has left is none of its child's business.
                has = money.worded(max(left, Fraction()), currency) if _is_own(budget, lineage) else "less"
                raise Forbidden(
                    Reason.BUDGET_EXCEEDED.code,
                    f"{_title(budget, lineage)} has {has} left{when}, and this would cost "
                    f"{money.worded(cost, currency)}. {_who_raises(budget)}.",
                )


def blocked_ids() -> set[UUID]:
    """The tenants whose waiting orders get no node, going by each budget's last look."""
    spent = _spent()
    return set[UUID]().union(*spending.covered_by(spent).values()) if spent else set()


def _binding(lineage: list[Tenant]) -> Iterator[Budget]:
    for budget in (each for tenant in lineage for each in _set_for(tenant.pk) if each.action != AtEnd.NOTIFY):
        if _is_own(budget, lineage) or not budget.set_by_tenant:
            yield budget


@compiled
def _set_for(tenant_id: UUID) -> QuerySet[Budget]:
    return Budget.objects.filter(tenant=tenant_id)


@compiled
def _spent() -> QuerySet[Budget]:
    return Budget.objects.filter(is_spent=True).exclude(action=AtEnd.NOTIFY).only("tenant", "set_by_tenant")


def _is_own(budget: Budget, lineage: list[Tenant]) -> bool:
    return budget.tenant_id == lineage[0].pk


def _title(budget: Budget, lineage: list[Tenant]) -> str:
    kind = "monthly" if budget.period == Period.MONTH else "prepaid"
    return f"The {kind} budget of {lineage[0] if _is_own(budget, lineage) else 'a parent tenant'}"


def _who_raises(budget: Budget) -> str:
    who = "One of its owners" if budget.set_by_tenant else "Your hoster"
    return f"{who} can {'raise it' if budget.period == Period.MONTH else 'top it up'}"


def _remedy(budget: Budget) -> str:
    return _who_raises(budget) + (
        ", and it starts afresh each month." if budget.period == Period.MONTH else "."
    )
