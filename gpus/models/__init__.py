from gpus.models.budgets import Budget
from gpus.models.catalogue import GPUClass
from gpus.models.incidents import AffectedDevice, Incident
from gpus.models.ledger import (
    Attachment,
    Avoidance,
    Claim,
    ForcedRelease,
    GPUDevice,
    JournalEntry,
    KeptRoom,
    LedgerRow,
    StopOrder,
)
from gpus.models.prices import Price, PriceChange, SpotChange
from gpus.models.quotas import Quota
from gpus.models.reports import ClassStatus, Node, PlacementTime, ReclaimTime, Workload
from gpus.models.reservations import Reservation
from gpus.models.statements import Adjustment, ClosedMonth, Statement
from gpus.models.usage import Earning, FormerTenant, UsageRecord

__all__ = [
    "Adjustment",
    "AffectedDevice",
    "Attachment",
    "Avoidance",
    "Budget",
    "Claim",
    "ClassStatus",
    "ClosedMonth",
    "Earning",
    "ForcedRelease",
    "FormerTenant",
    "GPUClass",
    "GPUDevice",
    "Incident",
    "JournalEntry",
    "KeptRoom",
    "LedgerRow",
    "Node",
    "PlacementTime",
    "Price",
    "PriceChange",
    "Quota",
    "ReclaimTime",
    "Reservation",
    "SpotChange",
    "Statement",
    "StopOrder",
    "UsageRecord",
    "Workload",
]
