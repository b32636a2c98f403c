"""Usage by day, as columns that need no script."""

import math
from datetime import datetime, timedelta
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.db.models import QuerySet

from controlplane import rollups
from controlplane.console import amounts, widgets
from gpus.models import Earning, UsageRecord


def days_of(records: QuerySet[UsageRecord], earned: QuerySet[Earning], now: datetime) -> rollups.DailyUsage:
    """For a few tenants. The whole fleet's come from the rollup."""
    days = rollups.add_days({}, records, earned, rollups.first_day(now), now)
    return rollups.DailyUsage(days, now, settings.GPUPLANE_CURRENCY)


def usage(summed: rollups.DailyUsage, now: datetime, *, for_hoster: bool) -> list[dict[str, Any]]:
    """GPU-hours, then money in each currency."""
    dates, days = _last_days(summed, now)
    hours = [
        (
            f"{d.in_use:,.1f} h in use, {d.held_idle:,.1f} h held idle",
            {"held_idle": d.held_idle, "in_use": d.in_use},
        )
        for d in days
    ]
    revenues = [
        day.other_revenue | {summed.currency or settings.GPUPLANE_CURRENCY: day.revenue} for day in days
    ]
    unpriced = [day.unpriced or Decimal(0) for day in days]
    earned_in = {currency for revenue in revenues for currency, amount in revenue.items() if amount}
    charts = [_chart("GPU-hours", f"{sum(d.in_use + d.held_idle for d in days):,.0f}", dates, hours)]
    for currency in sorted(earned_in) or [settings.GPUPLANE_CURRENCY]:
        earned = [revenue.get(currency, Decimal(0)) for revenue in revenues]
        columns = [
            (_worded(each, currency, hours), {"revenue": each})
            for each, hours in zip(earned, unpriced, strict=True)
        ]
        total = _worded(sum(earned, Decimal(0)), currency, sum(unpriced, Decimal(0)))
        charts.append(_chart("Revenue" if for_hoster else "Cost", total, dates, columns))
    return charts


def spot(summed: rollups.DailyUsage, now: datetime) -> list[dict[str, Any]]:
    """What the whole fleet has earned from it, if anything."""

    def said(revenue: Decimal, credited: Decimal) -> str:
        return widgets.cost(revenue) + f", less {credited:,.2f} to lenders" * bool(credited)

    dates, days = _last_days(summed, now)
    columns = [(said(d.spot, d.credited), {"lent": d.credited, "spot": d.spot - d.credited}) for d in days]
    revenue = sum((day.spot for day in days), Decimal(0))
    credited = sum((day.credited for day in days), Decimal(0))
    return [_chart("Revenue from spot", said(revenue, credited), dates, columns)] if revenue else []


def lending(summed: rollups.DailyUsage, now: datetime) -> list[dict[str, Any]]:
    """What some tenants have earned by it, if anything."""
    dates, days = _last_days(summed, now)
    columns = [(widgets.cost(day.credited), {"lent": day.credited}) for day in days]
    credited = sum(day.credited for day in days)
    return [_chart("Earned by lending", widgets.cost(credited), dates, columns)] if credited else []


def _last_days(summed: rollups.DailyUsage, now: datetime) -> tuple[list[datetime], list[rollups.Day]]:
    dates = [rollups.first_day(now) + timedelta(days=offset) for offset in range(rollups.DAYS)]
    return dates, [summed.days.get(f"{date:%F}", rollups.Day()) for date in dates]


def _worded(amount: Decimal, currency: str, unpriced_gpu_hours: Decimal) -> str:
    return amounts.worded({currency: amount} if amount or not unpriced_gpu_hours else {}, unpriced_gpu_hours)


def _chart(title: str, total: str, dates: list[datetime], days: list[tuple[str, Any]]) -> dict[str, Any]:
    highest = float(max(sum(parts.values()) for _, parts in days))
    top = _round_up(highest)
    columns = [
        {
            "date": f"{date.day} {date:%b}",
            "said": said,
            "parts": [(kind, f"{100 * float(value) / top:.2f}") for kind, value in parts.items()],
        }
        for date, (said, parts) in zip(dates, days, strict=True)
    ]
    ticks = [f"{value:,.10g}" for value in (top, top / 2, 0)]
    return {"title": title, "total": total, "columns": columns, "ticks": ticks, "is_empty": not highest}


def _round_up(value: float) -> float:
    magnitude = 10 ** math.floor(math.log10(max(value, 1)))
    return next(step * magnitude for step in (1, 1.2, 1.6, 2, 3, 4, 5, 6, 8, 10) if step * magnitude >= value)
