"""Setting budgets, and watching them run down."""

from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from clusters import pass_state
from core import jobs, money
from core.errors import Conflict, Forbidden, Invalid
from core.leases import Lease
from core.wording import moment
from gpus.allocation import recall
from gpus.billing import spending
from gpus.domain.budgets import AtEnd, Period, Standing, percentages
from gpus.models import Budget
from gpus.models.fields import LARGEST_AMOUNT
from tenants import events, family, records
from tenants.models import Tenant

LONGEST_PAUSE, SHORTEST_PAUSE = timedelta(seconds=30), timedelta(seconds=1)
WOULD_STOP = "would_stop"
CONSEQUENCES = {
    AtEnd.NOTIFY: "Nothing is blocked.",
    AtEnd.BLOCK: "New orders and starts are refused, except inside commitments. Running work goes on.",
    AtEnd.STOP: "GPU work is stopped and holds are released, except for commitments. Disks stay.",
}


@transaction.atomic
def create(tenant: Tenant, *, actor: str, by_hoster: bool, may_stop: bool = True, **values: Any) -> Budget:
    """Without `may_stop`, one that would stop work at once is refused."""
    budget = Budget(tenant=tenant, set_by_tenant=not by_hoster, **_cleaned(values))
    family.lock(tenant.pk)
    records.create(budget, actor=actor, message=f"Set to {_worded(budget.amount)}.", unique="action")
    return _follow_change(budget, may_stop=may_stop)


@transaction.atomic
def update(
    budget: Budget, values: dict[str, Any], *, actor: str, by_hoster: bool, may_stop: bool = True
) -> Budget:
    budget = _locked(budget, by_hoster)
    may_stop |= _is_stopping(budget)
    twins = budget.tenant.budgets.filter(period=budget.period, set_by_tenant=budget.set_by_tenant)
    if twin := twins.filter(action=values.get("action")).exclude(pk=budget.pk).first():
        raise Conflict("name_taken", f"The budget {twin} already exists.", "action")
    if values.get("action", budget.action) != budget.action:
        # It is announced afresh, with its new consequence.
        _store(budget, is_spent=False)
        pass_state.request_passes()
    records.update(budget, _cleaned(values), actor=actor, fixed=["tenant", "period"])
    return _follow_change(budget, may_stop=may_stop)


@transaction.atomic
def top_up(budget: Budget, amount: Decimal, *, actor: str, by_hoster: bool) -> Budget:
    """A monthly budget keeps its new amount in later months too."""
    budget = _locked(budget, by_hoster)
    money.refuse_fractions(amount, settings.GPUPLANE_CURRENCY)
    if amount <= 0:
        raise Invalid("amount", "Give an amount above 0. To lower a budget, change its amount.")
    if budget.amount + amount > LARGEST_AMOUNT:
        raise Invalid("amount", f"A budget can be at most {_worded(LARGEST_AMOUNT)}.")
    _store(budget, amount=budget.amount + amount)
    events.record(budget, "ToppedUp", f"Added {_worded(amount)}, to {_worded(budget.amount)}.", actor=actor)
    return _follow_change(budget)


@transaction.atomic
def delete(budget: Budget, *, actor: str, by_hoster: bool) -> None:
    records.delete(_locked(budget, by_hoster), actor=actor)
    pass_state.request_passes()


def warnings_for(budget: Budget) -> list[str]:
    return [f"It is spent already. {CONSEQUENCES[AtEnd(budget.action)]}"] if budget.is_spent else []


def look(budget: Budget, lease: Lease, clock: jobs.Clock) -> timedelta:
    """The job: announces what has changed, stops work if that is due, and comes back when more will be."""
    # The long count needs no lock. A change to the budget doesn't touch it.
    counted = spending.recount(budget, clock())
    with transaction.atomic():
        family.lock(budget.tenant_id)
        lease.renew(**counted)
        budget.refresh_from_db()
        standing = _announce(budget, clock())
    if _is_stopping(budget):
        members = spending.covered_by([budget])[budget.pk]
        still_spent = Budget.objects.filter(pk=budget.pk, is_spent=True, action=AtEnd.STOP)
        recall.take_back(
            members,
            why="A budget is spent.",
            actor=events.SYSTEM,
            spare_commitments=True,
            only_if=lambda lineage: still_spent.filter(tenant__in=lineage).exists(),
        )
    turns = [standing.period_end, *filter(None, map(standing.reaches, (*budget.thresholds, 100)))]
    return max(SHORTEST_PAUSE, min(LONGEST_PAUSE, min(turns) - clock()))


def _cleaned(values: dict[str, Any]) -> dict[str, Any]:
    if "amount" in values:
        money.refuse_fractions(values["amount"], settings.GPUPLANE_CURRENCY)
    return values | ({"thresholds": percentages(values["thresholds"])} if "thresholds" in values else {})


def _locked(budget: Budget, by_hoster: bool) -> Budget:
    family.lock(budget.tenant_id)
    if (current := Budget.objects.filter(pk=budget.pk).first()) is None:
        raise Conflict("gone", f"The budget {budget} has just been deleted.")
    if not (by_hoster or current.set_by_tenant):
        raise Forbidden("set_by_hoster", "Your hoster set this budget, so only they can change it.")
    return current


def _is_stopping(budget: Budget) -> bool:
    return budget.is_spent and budget.action == AtEnd.STOP


def _follow_change(budget: Budget, *, may_stop: bool = True) -> Budget:
    _store(budget, **spending.recount(budget, now := timezone.now()))
    _announce(budget, now)
    if _is_stopping(budget) and not may_stop:
        said = f"It is spent already, so at once: {CONSEQUENCES[AtEnd.STOP]} Released holds don't come back."
        raise Conflict(WOULD_STOP, said, "amount")
    jobs.wake(budget)
    return budget


def _announce(budget: Budget, now: datetime) -> Standing:
    """A threshold is announced once in a period, and again only after the budget has been below it."""
    standing, (start, _) = spending.standings([budget], now)[budget.pk], spending.window(budget, now)
    reached = standing.highest_reached(budget.thresholds)
    was_warned_at = budget.warned_at_percent if budget.warned_since == start else 0
    kind = "monthly" if budget.period == Period.MONTH else "prepaid"
    title = f"The {kind} budget of {_worded(budget.amount)}"
    if standing.is_spent and not budget.is_spent:
        events.record(budget, "BudgetExceeded", f"{title} is spent. {CONSEQUENCES[AtEnd(budget.action)]}")
    elif budget.is_spent and not standing.is_spent:
        events.record(budget, "BudgetRestored", f"{title} has {_worded(standing.remaining)} left again.")
    elif reached > was_warned_at and not standing.is_spent:
        end = standing.runs_out_at
        outlook = f" At the present rate it runs out at {moment(end)}." if end else ""
        left = f"{_worded(standing.remaining)} is left."
        events.record(budget, "BudgetThreshold", f"{title} has reached {reached}%. {left}{outlook}")
    if standing.is_spent != budget.is_spent:
        pass_state.request_passes()
    _store(budget, is_spent=standing.is_spent, warned_at_percent=reached, warned_since=start)
    return standing


def _store(budget: Budget, **values: Any) -> None:
    if changes := records.differences(budget, values):
        vars(budget).update(changes)
        budget.save(update_fields=list(changes))


def _worded(amount: Any) -> str:
    return money.worded(amount, settings.GPUPLANE_CURRENCY)
