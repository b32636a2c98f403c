"""Why something waits, is refused or is Lost, and the conditions of a class."""

from enum import StrEnum
from typing import NamedTuple

from core.errors import Refusal


class Condition(StrEnum):
    RESOURCE_NAME_CONFLICT = "ResourceNameConflict"
    RESOURCE_NAME_NOT_PERMITTED = "ResourceNameNotPermitted"
    NO_ELIGIBLE_NODES = "NoEligibleNodes"
    LOST_CAPACITY = "LostCapacity"


class Reason(StrEnum):
    """Why a device or a workload waits, or is Lost."""

    QUEUED = "Queued"
    NOT_ENFORCED = "NotEnforced"
    NO_ELIGIBLE_NODES = "NoEligibleNodes"
    NEVER_FITS = "NeverFits"
    NO_CAPACITY = "NoCapacity"
    MACHINE_COMING = "MachineComing"
    INSUFFICIENT_RESOURCES = "InsufficientResources"
    NODE_SELECTOR_MISMATCH = "NodeSelectorMismatch"
    HOST_PORT_CONFLICT = "HostPortConflict"
    POD_AFFINITY_CONFLICT = "PodAffinityConflict"
    TOPOLOGY_SPREAD_CONFLICT = "TopologySpreadConflict"
    VOLUME_LIMIT_REACHED = "VolumeLimitReached"
    VOLUME_IN_USE = "VolumeInUse"
    NO_VOLUME_AVAILABLE = "NoVolumeAvailable"
    CLAIM_NOT_READY = "ClaimNotReady"
    CLAIM_SHARED = "ClaimShared"
    DEVICE_SELECTOR_MISMATCH = "DeviceSelectorMismatch"
    VOLUME_NOT_READY = "VolumeNotReady"
    VOLUMES_SHARE_NO_NODE = "VolumesShareNoNode"
    VOLUME_NODE_CONFLICT = "VolumeNodeConflict"
    WAITING_FOR_WORKLOAD = "WaitingForWorkload"
    PREVIOUS_WORKLOAD_ENDING = "PreviousWorkloadEnding"
    OTHER_GATES = "OtherGates"
    SCHEDULER_REFUSED = "SchedulerRefused"
    NOT_STARTED = "NotStarted"
    TAKEN_BACK = "TakenBack"
    START_REFUSED = "StartRefused"
    NODE_NOT_READY = "NodeNotReady"
    NODE_DELETED = "NodeDeleted"
    GPUS_MISSING = "GPUsMissing"
    WAITING_FOR_GROUP = "WaitingForGroup"
    MAKING_ROOM = "MakingRoom"
    HOLD_FULL = "HoldFull"
    HOLD_ENDING = "HoldEnding"
    RECLAIMING = "Reclaiming"
    RECLAIMED = "Reclaimed"
    RECLAIM_OVERDUE = "ReclaimOverdue"
    RECALLED = "Recalled"
    # Of a reservation.
    NODE_UNAVAILABLE = "NodeUnavailable"
    CANCELLED = "Cancelled"
    RELEASED = "Released"
    # Admission refuses for these. A pod that is already at the gate waits for them instead.
    INVALID_REQUEST = "InvalidRequest"
    NO_TENANT = "NoTenant"
    TENANT_SUSPENDED = "TenantSuspended"
    NOT_ENTITLED = "NotEntitled"
    QUOTA_EXCEEDED = "QuotaExceeded"
    BUDGET_EXCEEDED = "BudgetExceeded"
    POOL_AT_LIMIT = "PoolAtLimit"
    CLASS_DELETED = "ClassDeleted"
    NO_SPOT_PRICE = "NoSpotPrice"
    RESOURCE_NAME_CONFLICT = "ResourceNameConflict"
    RESOURCE_NAME_NOT_PERMITTED = "ResourceNameNotPermitted"
    DEVICE_UNAVAILABLE = "DeviceUnavailable"
    DEVICE_IN_USE = "DeviceInUse"

    @property
    def code(self) -> str:
        """The API's error code for the same cause."""
        return self.name.lower()

    @classmethod
    def for_code(cls, code: str) -> "Reason":
        return cls.__members__.get(code.upper(), cls.INVALID_REQUEST)


class Wait(NamedTuple):
    """Tenants read `message`, so it names no node and no total. `exclusions` is for hosters."""

    reason: Reason
    message: str
    exclusions: dict[str, int] = {}

    @classmethod
    def after(cls, refusal: Refusal) -> "Wait":
        return cls(Reason.for_code(refusal.code), refusal.message)


# What waits for one of these has a place in its class's queue.
FOR_CAPACITY = (Reason.NO_CAPACITY, Reason.INSUFFICIENT_RESOURCES, Reason.MAKING_ROOM, Reason.MACHINE_COMING)

# More nodes would not help what waits for one of these.
NOT_FOR_NODES = (Reason.WAITING_FOR_GROUP, Reason.HOLD_FULL, Reason.QUOTA_EXCEEDED, Reason.BUDGET_EXCEEDED)

QUEUED = Wait(Reason.QUEUED, "It waits for the next pass to choose a node.")
NOT_ENFORCED = Wait(
    Reason.NOT_ENFORCED, "The cluster is in observe mode. This waits until the hoster enforces it."
)
SUSPENDED = Wait(Reason.TENANT_SUSPENDED, "The tenant is suspended. Ask your hoster why.")
OVER_BUDGET = Wait(Reason.BUDGET_EXCEEDED, "The budget is spent. It waits until that is raised or topped up.")
