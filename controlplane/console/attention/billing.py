"""What the overview says of money: a month to close, and budgets near their end."""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from django.db.models import Q, QuerySet
from django.utils import timezone

from controlplane import rollups
from controlplane.console import widgets
from controlplane.console.attention.items import MOST, Item, show_all
from controlplane.console.widgets import url, url_of
from gpus.allocation import budget_checks, budgets
from gpus.billing import closing, spending
from gpus.domain.budgets import AtEnd
from gpus.domain.months import Month
from gpus.models import Budget, Statement
from tenants import family
from tenants.models import Tenant


def of_month(now: datetime, *, may_close: bool) -> Iterator[Item]:
    known = rollups.read(rollups.MonthToClose)
    if not known.month or closing.is_closed(month := Month.parse(known.month)):
        return
    fix, page = ("Review and close", "close") if may_close else ("Preview", "preview")
    href, blockers = (
        url(Statement, page, month=month),
        closing.blockers(month, known.unpriced_classes, now),
    )
    for blocker in blockers[:MOST]:
        yield Item(Statement, "warn", "Can't close yet", month.name, blocker.message, fix, href)
    if not blockers:
        yield Item(
            Statement,
            "info",
            "Ready to close",
            month.name,
            "Every cluster is settled past its end.",
            fix,
            href,
        )


def of_budgets(rows: QuerySet[Budget]) -> Iterator[Item]:
    low = (
        rows.filter(Q(warned_at_percent__gt=0) | Q(is_spent=True))
        .select_related("tenant")
        .order_by("-is_spent", "pk")
    )
    found: list[Any] = list(low[: MOST + 1])
    spending.attach_standings(found[:MOST], timezone.now())
    for budget in found[:MOST]:
        standing = budget.standing
        if standing.is_spent:
            tone, label, said = "bad", "Budget spent", budgets.CONSEQUENCES[AtEnd(budget.action)]
        else:
            tone, label = "warn", "Budget low"
            said = f"{widgets.cost(standing.left)} of {widgets.cost(budget.amount)} is left."
            if end := standing.runs_out_at:
                said += f" It runs out in {widgets.span((end - standing.at).total_seconds())}."
        yield Item(Budget, tone, label, str(budget), said, "Open budget", url_of(budget))
    if len(found) > MOST:
        yield show_all(Budget, "warn", "Budgets")


def of_parents_budgets(tenant: Tenant) -> Iterator[Item]:
    """Its members can't open a parent's budget, and must still learn why nothing starts."""
    lineage = family.lineage(tenant.pk)
    if lineage[1:] and not budget_checks.refusal(lineage[:1]) and (refusal := budget_checks.refusal(lineage)):
        yield Item(Budget, "bad", "Budget spent", tenant.name, refusal.message, "Budgets", url(Budget))
