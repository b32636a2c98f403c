"""What needs someone now, for the overview. Every query here is bounded, however large the fleet."""

from controlplane.console.attention.billing import of_budgets, of_month, of_parents_budgets
from controlplane.console.attention.clouds import of_clouds
from controlplane.console.attention.fleet import RENEW, of_fleet, of_nodes, trouble
from controlplane.console.attention.webhooks import of_webhooks
from controlplane.console.attention.work import (
    DEGRADED,
    DISK_LOSS_SHOWN_FOR,
    of_devices,
    of_reservations,
    of_vms,
    of_workloads,
)

__all__ = [
    "DEGRADED",
    "DISK_LOSS_SHOWN_FOR",
    "RENEW",
    "of_budgets",
    "of_clouds",
    "of_devices",
    "of_fleet",
    "of_month",
    "of_nodes",
    "of_parents_budgets",
    "of_reservations",
    "of_vms",
    "of_webhooks",
    "of_workloads",
    "trouble",
]
