"""The ledger as plain data. Each record's fields are columns of the model it is named after."""

import functools
import re
from datetime import datetime
from decimal import Decimal
from typing import Any
from uuid import UUID, uuid5

from msgspec import Struct

from gpus.domain.keys import workload_key
from gpus.domain.node_health import Health
from gpus.domain.phases import PLACED, DeviceType, OnExpiry, Phase, ReservationPhase


class Record(Struct, frozen=True, kw_only=True, gc=False):
    id: UUID


class Device(Record, frozen=True, kw_only=True):
    tenant_id: UUID
    gpu_class_id: UUID
    name: str
    count: int
    created_at: datetime
    type: str = DeviceType.HELD
    for_vm: str = ""
    expires_at: datetime | None = None
    released_at: datetime | None = None
    phase: str = Phase.PENDING
    reason: str = ""
    message: str = ""
    exclusions: dict[str, int] = {}
    node: str = ""
    placed_at: datetime | None = None
    attachment_id: UUID | None = None
    next_attachment_id: UUID | None = None
    anchors: list[str] = []
    move_to: str = ""
    awaits_machine: bool = False
    degraded: bool = False
    for_namespace: str = ""
    overflow: bool = True
    on_expiry: str = OnExpiry.WAIT
    reservation_id: UUID | None = None
    price_per_gpu_hour: Decimal | None = None
    occupied: int = 0
    within_id: UUID | None = None
    provisional: bool = False
    group: str = ""
    ends_by: datetime | None = None
    promoted_at: datetime | None = None
    is_addition: bool = False
    lend: bool = False
    lent: int = 0
    reclaiming_since: datetime | None = None
    spot: bool = False
    borrowed: dict[str, int] = {}
    reclaimed_at: datetime | None = None
    overdue: bool = False
    metered: str | None = None
    metered_since: datetime | None = None

    @property
    def is_placed(self) -> bool:
        return self.phase in PLACED

    @property
    def is_held(self) -> bool:
        return self.type == DeviceType.HELD

    @property
    def yields(self) -> bool:
        """Whether other work may count on its GPUs."""
        return self.spot and not self.overdue

    def overstays_in(self, hold: "Device") -> int:
        """What it still takes up of a shared hold that can't move away, because its owner is using the rest."""
        return self.borrowed.get(str(hold.id), 0) if self.overdue and hold.occupied else 0

    def has_expired(self, now: datetime) -> bool:
        return self.expires_at is not None and self.expires_at <= now


class Reservation(Record, frozen=True, kw_only=True):
    tenant_id: UUID
    gpu_class_id: UUID
    name: str
    namespace: str
    nodes: int
    gpus_per_node: int
    created_at: datetime
    same_fabric: bool = False
    overflow: bool = True
    lend: bool = False
    starts_at: datetime | None = None
    ends_at: datetime | None = None
    price_per_gpu_hour: Decimal | None = None
    phase: str = ReservationPhase.PENDING
    reason: str = ""
    message: str = ""
    at_risk: bool = False
    earliest_start: datetime | None = None
    fabric: str = ""
    booked_nodes: list[str] = []
    failing_nodes: list[str] = []
    imminent: bool = False
    warned_at: datetime | None = None
    released_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def window(self) -> tuple[datetime, datetime]:
        """Of a commitment."""
        assert self.starts_at and self.ends_at
        return self.starts_at, self.ends_at


class KeptRoom(Record, frozen=True, kw_only=True):
    device_id: UUID
    gpu_class_id: UUID
    nodes: dict[str, list[int]]
    ready_at: datetime | None
    missing: int
    progress_at: datetime
    moves: int = 0
    group: str = ""


class Attachment(Record, frozen=True, kw_only=True):
    tenant_id: UUID
    kind: str
    namespace: str
    name: str
    created_at: datetime
    uid: str = ""
    owner_uid: str = ""
    claim_owner: str = ""
    pod_uid: str = ""
    pod_name: str = ""
    node: str = ""
    started_at: datetime | None = None
    unbound_since: datetime | None = None
    reclaiming_since: datetime | None = None
    ended: bool = False

    @property
    def key(self) -> str:
        return workload_key(self.kind, self.namespace, self.name)

    @property
    def label(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.name}"


class Claim(Record, frozen=True, kw_only=True):
    tenant_id: UUID
    gpu_class_id: UUID
    owner: str
    count: int
    written_at: datetime | None = None
    uid: str = ""
    generation: int = 0


class NodeState(Record, frozen=True, kw_only=True):
    name: str
    ready: bool = False
    cordoned: bool = False
    gpus: dict[str, dict[str, int]] = {}
    short_since: datetime | None = None
    draining_since: datetime | None = None
    health: str = Health.HEALTHY
    health_cause: str = ""
    health_message: str = ""
    health_since: datetime | None = None
    fault_since: datetime | None = None
    expected_gpus: dict[str, int] = {}
    written_off: dict[str, int] = {}
    lapses: int = 0
    lapsed_seconds: float = 0.0
    lapses_since: datetime | None = None
    incident_times: list[int] = []
    quarantine: str = ""
    quarantine_reason: str = ""
    quarantined_since: datetime | None = None
    earmarked: dict[str, int] = {}
    fabrics: dict[str, str] = {}
    spot: dict[str, dict[str, int]] = {}

    @property
    def down_since(self) -> datetime | None:
        return self.health_since if self.health == Health.DOWN else None


class Incident(Record, frozen=True, kw_only=True):
    node: str
    cause: str
    detail: str
    started_at: datetime
    ended_at: datetime | None = None


class AffectedDevice(Record, frozen=True, kw_only=True):
    incident_id: UUID
    tenant_id: UUID
    device_id: UUID
    name: str
    gpu_class: str
    count: int
    started_at: datetime
    ended_at: datetime | None = None


class ClassStatus(Record, frozen=True, kw_only=True):
    gpu_class_id: UUID
    allocatable: int = 0
    in_use: int = 0
    held_idle: int = 0
    used_by_others: int = 0
    free: int = 0
    startable: int = 0
    unavailable: int = 0
    unhealthy: int = 0
    spot: int = 0
    lent: int = 0
    spot_startable: int = 0
    spot_max_per_node: int = 0
    reclaims: int = 0
    max_free_per_node: int = 0
    largest_hold: int = 0
    largest_node: int = 0
    hold_obstacles: list[list[Any]] = []
    conditions: list[dict[str, Any]] = []
    exclusions: dict[str, int] = {}


class Workload(Record, frozen=True, kw_only=True):
    tenant_id: UUID | None
    kind: str
    namespace: str
    name: str
    uid: str
    devices: list[str]
    phase: str
    reason: str
    message: str
    changed_at: datetime
    announced: bool = False
    group: str = ""
    spot: bool = False
    instance_uid: str = ""
    controller: str = ""
    told: list[str] = []

    @property
    def key(self) -> str:
        return workload_key(self.kind, self.namespace, self.name)


class Avoidance(Record, frozen=True, kw_only=True):
    owner_uid: str
    pod_uid: str
    node: str
    created_at: datetime
    rejections: int = 0


class ForcedRelease(Record, frozen=True, kw_only=True):
    pod_uid: str
    at: datetime


class StopOrder(Record, frozen=True, kw_only=True):
    uid: str
    key: str
    why: str
    actor: str


@functools.lru_cache(maxsize=1 << 16)
def derived_id(cluster_id: UUID, *parts: object) -> UUID:
    """The same row gets the same id whoever makes it, and the planner needs no randomness."""
    return uuid5(cluster_id, " ".join(map(str, parts)))


def dated_id(at: datetime, cluster_id: UUID, *parts: object) -> UUID:
    """A derived id that sorts by time, as the API's listings need. It has the form of a version 7 UUID."""
    bits = uuid5(cluster_id, " ".join(map(str, (at, *parts)))).int
    return UUID(int=int(at.timestamp() * 1000) << 80 | 7 << 76 | bits & (1 << 76) - 1)


def claim_id(cluster_id: UUID, owner: str, class_id: UUID) -> UUID:
    return derived_id(cluster_id, "claim", owner, class_id)


def status_id(cluster_id: UUID, class_id: UUID) -> UUID:
    return derived_id(cluster_id, "status", class_id)


def on_demand_name(workload_name: str, device_id: UUID) -> str:
    stem = re.sub("[^a-z0-9]+", "-", workload_name.lower())[:50].strip("-")
    return f"{stem or 'gpu'}-{device_id.hex[-10:]}"
