"""What usage cost, in words. Time that has no price is always named, so that it never looks free."""

from collections.abc import Mapping
from decimal import Decimal

from django.conf import settings

from core import money
from gpus.billing.summaries import Total

_LEAST_HOURS = Decimal("0.1")


def cost(total: Total) -> str:
    # The least unpriced time rounds to no hours at all.
    unpriced = total.unpriced_gpu_hours or (_LEAST_HOURS / 2 if total.unpriced_time else Decimal(0))
    return worded(total.costs, unpriced)


def worded(costs: Mapping[str, Decimal], unpriced_gpu_hours: Decimal) -> str:
    """`costs` are by currency. Such as "64.80 USD + 593.9 GPU-hours unpriced"."""
    parts = [money.worded(amount, currency) for currency, amount in costs.items()]
    if not unpriced_gpu_hours:
        return " + ".join(parts) or money.worded(Decimal(0), settings.GPUPLANE_CURRENCY)
    if not parts:
        return "unpriced"
    hours = f"under {_LEAST_HOURS}" if unpriced_gpu_hours < _LEAST_HOURS else f"{unpriced_gpu_hours:,.1f}"
    return " + ".join([*parts, f"{hours} GPU-hours unpriced"])
