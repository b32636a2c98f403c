"""A cluster's ledger in memory, with the indexes that the planner asks by."""

from datetime import datetime
from typing import Any

from clusters.objects import names
from gpus.domain.ledger_rows import (
    AffectedDevice,
    Attachment,
    Avoidance,
    Claim,
    ClassStatus,
    Device,
    ForcedRelease,
    Incident,
    KeptRoom,
    NodeState,
    Record,
    Reservation,
    StopOrder,
    Workload,
)
from gpus.domain.phases import OnExpiry, Phase, ReservationPhase, WorkloadPhase
from gpus.domain.reasons import FOR_CAPACITY, Reason
from gpus.planner.state.table import Table


def is_queued(device: Device) -> bool:
    return device.phase == Phase.PENDING and device.reason in FOR_CAPACITY and not device.spot


def hour_of(moment: datetime) -> datetime:
    return moment.replace(minute=0, second=0, microsecond=0)


def _is_booked(reservation: Reservation) -> bool:
    return reservation.phase == ReservationPhase.BOOKED


class LedgerTables:
    def __init__(self) -> None:
        self.devices: Table[Device] = Table(
            node=lambda device: device.node,
            attachment=lambda device: device.attachment_id,
            next_attachment=lambda device: device.next_attachment_id,
            for_vm=lambda device: device.for_vm,
            hold_name=lambda device: device.is_held and (device.tenant_id, device.name),
            unplaced=lambda device: not device.is_placed,
            lost=lambda device: device.phase == Phase.LOST,
            ending=lambda device: bool(device.expires_at or device.released_at),
            moving=lambda device: bool(device.move_to),
            degraded=lambda device: device.degraded,
            shared_in=lambda device: device.for_namespace,
            within=lambda device: device.within_id,
            reservation=lambda device: device.reservation_id,
            firm=lambda device: bool(device.node and (device.ends_by or device.on_expiry == OnExpiry.STOP)),
            queued=lambda device: is_queued(device) and device.gpu_class_id,
            spot_on=lambda device: device.spot and device.node,
            spot_group=lambda device: device.spot and device.node and device.group,
            reclaimed=lambda device: bool(device.reclaimed_at),
            lent_on=lambda device: bool(device.lent) and device.node,
            reclaiming=lambda device: bool(device.reclaiming_since),
        )
        self.attachments: Table[Attachment] = Table(
            uid=lambda attachment: attachment.uid,
            key=lambda attachment: attachment.key,
            pod=lambda attachment: attachment.pod_uid,
            node=lambda attachment: attachment.node,
            unseen=lambda attachment: not attachment.uid,
            unpinned=lambda attachment: not attachment.pod_uid,
            unbound=lambda attachment: bool(attachment.unbound_since),
            reclaiming=lambda attachment: bool(attachment.reclaiming_since),
            of_vmi=lambda attachment: attachment.kind == names.VMI,
        )
        self.claims: Table[Claim] = Table(
            owner=lambda claim: claim.owner, fresh=lambda claim: bool(claim.written_at)
        )
        self.node_states: Table[NodeState] = Table(
            name=lambda state: state.name,
            draining=lambda state: bool(state.draining_since),
            short=lambda state: bool(state.short_since),
            quarantined=lambda state: bool(state.quarantine),
            troubled=lambda state: bool(state.health_cause or state.quarantine),
        )
        self.incidents: Table[Incident] = Table(
            open_on=lambda incident: not incident.ended_at and incident.node
        )
        self.affected: Table[AffectedDevice] = Table(
            open_in=lambda stay: not stay.ended_at and stay.incident_id
        )
        self.statuses: Table[ClassStatus] = Table()
        self.workloads: Table[Workload] = Table(
            key=lambda workload: workload.key,
            # Every spot VM waits a moment for its pod.
            unannounced=lambda row: (
                row.reason not in ("", Reason.WAITING_FOR_WORKLOAD) and not row.announced and row.namespace
            ),
            taken_back=lambda workload: workload.reason == Reason.TAKEN_BACK,
            waiting=lambda row: row.phase == WorkloadPhase.WAITING and (row.namespace, row.reason),
        )
        self.avoidances: Table[Avoidance] = Table(
            owner=lambda avoidance: avoidance.owner_uid, node=lambda avoidance: avoidance.node
        )
        self.forced_releases: Table[ForcedRelease] = Table(pod=lambda release: release.pod_uid)
        self.reservations: Table[Reservation] = Table(
            phase=lambda reservation: str(reservation.phase),
            booked_of=lambda row: _is_booked(row) and row.gpu_class_id,
            starting_in=lambda row: _is_booked(row) and hour_of(row.window[0]),
            unsettled=lambda row: _is_booked(row) and bool(row.failing_nodes or row.at_risk or row.imminent),
            live_for=lambda reservation: not reservation.ended_at and reservation.tenant_id,
            live_in=lambda reservation: not reservation.ended_at and reservation.namespace,
        )
        self.kept_rooms: Table[KeptRoom] = Table(
            device=lambda kept: kept.device_id,
            group=lambda kept: kept.group,
            of_class=lambda kept: not kept.group and kept.gpu_class_id,
        )
        self.stop_orders: Table[StopOrder] = Table(uid=lambda order: order.uid)

    def table(self, kind: type[Record]) -> Table[Any]:
        return getattr(self, NAMES[kind])


NAMES: dict[type[Record], str] = {
    Attachment: "attachments",
    Device: "devices",
    Claim: "claims",
    NodeState: "node_states",
    ClassStatus: "statuses",
    Workload: "workloads",
    Avoidance: "avoidances",
    ForcedRelease: "forced_releases",
    Incident: "incidents",
    AffectedDevice: "affected",
    Reservation: "reservations",
    KeptRoom: "kept_rooms",
    StopOrder: "stop_orders",
}
