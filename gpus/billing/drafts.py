"""A month's statements as they would be now. Previews and closing both come from here."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from datetime import datetime, timedelta
from decimal import Decimal
from uuid import UUID

import msgspec
from django.conf import settings
from django.db.models import Min, Q, QuerySet

from gpus.billing import former_tenants, tallies
from gpus.billing.tallies import Payer, Tally
from gpus.domain import statement_lines
from gpus.domain.months import Month
from gpus.domain.statement_lines import Line, Rate
from gpus.models import Adjustment, ClosedMonth, Statement

# A record is stamped before its transaction commits, and by another machine's clock.
OVERLAP = timedelta(minutes=10)
# By `price_key`.
Prices = Mapping[str, Decimal]


def of_month(
    month: Month, now: datetime, tenant_ids: Collection[UUID] | None = None, late_prices: Prices | None = None
) -> list[Statement]:
    """As if it were the next to be closed. None of them is stored."""
    whose, late_prices = Q() if tenant_ids is None else Q(tenant_id__in=tenant_ids), late_prices or {}
    lines: dict[Payer, list[Line]] = defaultdict(list)
    for payer, times in tallies.of_window(whose, month.start, min(month.end, now)).items():
        lines[payer] += statement_lines.of_time(_priced(times, late_prices, payer), payer.currency)
    for payer, found in _corrections(month, whose, late_prices):
        lines[payer] += found
    for each in _waiting_adjustments(month).filter(whose):
        line = statement_lines.of_adjustment(each.pk, each.amount, each.description, each.currency)
        lines[Payer(each.tenant_id, each.currency)].append(line)
    names = former_tenants.names_of({payer.tenant_id for payer, own in lines.items() if own})
    statements = (
        Statement(
            tenant_id=payer.tenant_id,
            tenant_name=names[payer.tenant_id].name,
            external_id=names[payer.tenant_id].external_id,
            currency=payer.currency,
            month=str(month),
            issuer=settings.GPUPLANE_HOSTER_NAME,
            stored_lines=msgspec.to_builtins(statement_lines.in_order(own)),
        )
        for payer, own in lines.items()
        if own
    )
    return sorted(statements, key=lambda each: (each.tenant_name, each.tenant_id, each.currency))


def _waiting_adjustments(month: Month) -> QuerySet[Adjustment]:
    """A month that is closed out of turn takes only those that name it, or nobody would look for them there."""
    waiting = Adjustment.objects.filter(statement=None, month__lte=str(month)).order_by("pk")
    is_out_of_turn = ClosedMonth.objects.filter(month__gt=str(month)).exists()
    return waiting.filter(month=str(month)) if is_out_of_turn else waiting


def _corrections(closing: Month, whose: Q, late_prices: Prices) -> Iterator[tuple[Payer, list[Line]]]:
    """Only a tenant whose records were written since a closed month was last checked can have any for it."""
    closed = list(ClosedMonth.objects.filter(month__lt=str(closing)))
    if not closed:
        return
    since = min(each.checked_at for each in closed) - OVERLAP
    earliest = _earliest_written(whose & Q(updated_at__gte=since, started_at__lt=closing.start))
    for each in closed:
        month = Month.parse(each.month)
        if changed := [tenant_id for tenant_id, start in earliest.items() if start < month.end]:
            theirs = Q(tenant_id__in=changed)
            prices = {**late_prices, **{name: Decimal(price) for name, price in each.late_prices.items()}}
            used: Tally = tallies.of_window(theirs, month.start, month.end)
            billed = _billed_for(month, theirs)
            for payer in used.keys() | billed.keys():
                times = _priced(used[payer], prices, payer)
                yield payer, statement_lines.corrections(month, times, billed[payer], payer.currency)


def _earliest_written(which: Q) -> dict[UUID, datetime]:
    earliest: dict[UUID, datetime] = {}
    for rows, _ in tallies.sources(which):
        for tenant_id, start in rows.values_list("tenant_id").annotate(Min("started_at")):
            earliest[tenant_id] = min(start, earliest.get(tenant_id, start))
    return earliest


def _billed_for(month: Month, whose: Q) -> dict[Payer, list[Line]]:
    """Its own statements' lines, and the corrections for it on later ones."""
    billed: dict[Payer, list[Line]] = defaultdict(list)
    for statement in Statement.objects.filter(whose, month__gte=str(month)).iterator():
        own = (line for line in statement.lines if (line.corrects or statement.month) == str(month))
        billed[Payer(statement.tenant_id, statement.currency)] += own
    return billed


def _priced(times: Mapping[Rate, int], late_prices: Prices, payer: Payer) -> Counter[Rate]:
    return Counter({rate.priced(late_prices, payer.currency): time for rate, time in times.items()})
