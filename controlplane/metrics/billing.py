"""Budgets, and the month that is to be closed."""

from collections.abc import Iterator

from django.utils import timezone
from prometheus_client import Metric

from clusters.models import Cluster
from controlplane.metrics.families import gauge
from gpus.billing import closing, settling, spending
from gpus.models import Budget

LABELS = ("tenant", "period", "action", "set_by")


def collect() -> Iterator[Metric]:
    now, budgets = timezone.now(), list(Budget.objects.select_related("tenant"))
    standings = spending.standings(budgets, now)
    rows = [
        (
            (each.tenant.name, each.period, each.action, "tenant" if each.set_by_tenant else "hoster"),
            standings[each.pk],
        )
        for each in budgets
    ]
    yield gauge("budget_amount", "A budget's amount.", LABELS, ((*labels, s.amount) for labels, s in rows))
    yield gauge(
        "budget_remaining",
        "What is left of a budget. It is negative once overshot.",
        LABELS,
        ((*labels, s.remaining) for labels, s in rows),
    )
    settled = settling.of(list(Cluster.objects.select_related("passes"))).values()
    yield gauge(
        "unsettled_seconds",
        "How far back a cluster's usage can still change.",
        ["cluster"],
        ((each.cluster.name, (now - each.until).total_seconds()) for each in settled),
    )
    month = closing.due(now) if closing.has_ever_closed() else None
    waited = (now - month.end).total_seconds() if month else 0
    yield gauge("month_open_seconds", "Since the end of the month that is to be closed next.", [], [[waited]])
