from gpus.models.catalogue import GPUClass, Price, PriceChange, Quota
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
)
from gpus.models.reports import ClassStatus, Node, PlacementTime, Workload
from gpus.models.reservations import Reservation
from gpus.models.usage import FormerTenant, UsageRecord

__all__ = [
    "AffectedDevice",
    "Attachment",
    "Avoidance",
    "Claim",
    "ClassStatus",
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
    "Reservation",
    "UsageRecord",
    "Workload",
]
