from django.utils import timezone

from controlplane.console import amounts, widgets
from controlplane.console.columns import Column, sortable
from controlplane.console.intervals import INTERVAL_COLUMNS, INTERVAL_FILTERS, RECORD, Intervals
from gpus.billing import earnings
from gpus.billing.summaries import Total
from gpus.models import Earning


def _total(earning: Earning) -> Total:
    return earnings.total_of(earning, timezone.now())


class Earnings(Intervals[Earning]):
    icon, heading = "chart", "Earnings"
    about = "What lenders are credited for the time that spot work ran in their holds. Times are UTC."
    columns = (
        RECORD,
        Column("Class", "gpu_class", "gpu_class", key="class"),
        sortable("GPUs", "count"),
        *INTERVAL_COLUMNS,
        Column("GPU-hours", lambda earning: f"{_total(earning).gpu_hours:,.2f}"),
        Column("Per GPU-hour", lambda earning: widgets.price(earning.credit_per_gpu_hour, earning.currency)),
        Column("Credit", lambda earning: amounts.cost(_total(earning))),
    )
    details = (Column("Cluster", "cluster"),)
    filters = INTERVAL_FILTERS
    search_fields = ("tenant_name", "device")
