"""Everything the planner knows of one cluster, indexed, and kept up to date a row at a time."""

from collections.abc import Collection, Hashable
from copy import copy
from datetime import datetime
from typing import Any, TypeVar
from uuid import UUID

from clusters.objects import facts, names
from clusters.objects.facts import Facts, Instancetype, Node, Pod, Runnable, Vm, Vmi
from gpus.domain import groups, holds, instancetypes
from gpus.domain.dra import demand
from gpus.domain.holds import Holds
from gpus.domain.keys import held_vm_key, key_of, volume_claim_keys
from gpus.domain.ledger_rows import (
    Attachment,
    Claim,
    Device,
    KeptRoom,
    NodeState,
    Record,
    Reservation,
    StopOrder,
    Workload,
    derived_id,
)
from gpus.domain.offers import Offer
from gpus.domain.phases import Phase
from gpus.domain.reasons import Wait
from gpus.domain.timelines import ALWAYS, NEVER
from gpus.planner.state import earmarks, waking
from gpus.planner.state.anti_affinities import AntiAffinities
from gpus.planner.state.charges import Answer, Headroom
from gpus.planner.state.class_refusals import ClassRefusal, Switch
from gpus.planner.state.earmarks import Earmark
from gpus.planner.state.ledger_tables import NAMES, LedgerTables, is_queued
from gpus.planner.state.measuring import counted_once, measure
from gpus.planner.state.parking import Parking
from gpus.planner.state.rooms import Room, Service, new_room_table
from gpus.planner.state.settings import HosterSettings
from gpus.planner.state.table import Table

F = TypeVar("F", bound=Facts)


class Snapshot(LedgerTables):
    def __init__(self, settings: HosterSettings) -> None:
        super().__init__()
        self.settings = settings
        self.offers = offers = settings.offers
        self.serves_vms = True
        self.last_pass_at: datetime | None = None
        # Whether gpuplane has the right to bind the pods that it can't pin.
        self.binds_strays = False
        self.parking = Parking()
        # By tenant: the changes of class that it was refused, and why.
        self.class_refusals: dict[UUID, dict[Switch, ClassRefusal]] = {}
        # By tenant: what its quotas said to provisional devices.
        self.quota_answers: dict[UUID, dict[Hashable, Answer]] = {}
        self.is_forecast, self.headroom = False, Headroom()
        # By class: when to look again at whom room is made for.
        self.queue_alarms: dict[UUID, datetime] = {}
        # The markers whose PodGroups the cluster doesn't serve, or doesn't let us read.
        self.unserved_markers: frozenset[str] = frozenset()
        # A group with such a marker waits until the cluster has been asked once more. The others have their markers.
        self.asked_groups: set[str] = set()
        self.unasked_groups: dict[str, str] = {}
        # The keys of the workloads whose waits the last plan worked out, and that it didn't park.
        self.explained: set[str] = set()
        # The keys of the workloads that something happened to since the last plan.
        self.changed: set[str] = set()

        self.nodes: dict[str, Node] = {}
        self.departed_nodes: dict[str, Node] = {}
        self.departed_vms: set[str] = set()
        # By a tenant's id and a hold's name, the keys of the workloads that have named it.
        self._naming: dict[tuple[UUID | None, str], set[str]] = {}
        # By the key of an instancetype, the keys of the VMs that have named it.
        self._sized: dict[str, set[str]] = {}
        # By a DRA claim's key, the UIDs of the pods that have named it, and the keys of those with more than one.
        self.claim_users: dict[str, set[str]] = {}
        self.shared_claims: set[str] = set()
        self._named: dict[type[Facts], dict[str, Any]] = {Node: self.nodes}
        self.pods: Table[Pod] = Table(
            node=lambda pod: pod.is_live and pod.node,
            key=lambda pod: (
                bool(pod.claim_holdup or not offers.resources.isdisjoint(pod.requests)) and key_of(pod)
            ),
            held_up=lambda pod: pod.is_live and bool(pod.claim_holdup),
            gated=lambda pod: pod.is_live and names.GATE in pod.gates,
            ungated=lambda pod: (
                not (pod.node or pod.terminating or names.GATE in pod.gates)
                and pod.is_live
                and not offers.resources.isdisjoint(pod.requests)
            ),
            refused=lambda pod: pod.is_live and bool(pod.refusal),
            stamp=lambda pod: not pod.vmi_uid and pod.annotations.get(names.ATTACHMENT),
            group=groups.key_of,
        )
        self.vmis: Table[Vmi] = Table(
            key=key_of, stamp=lambda vmi: vmi.annotations.get(names.ATTACHMENT), group=groups.key_of
        )

        # Each is its own id. They are never stored, so whoever needs one derives it from the rows.
        self.earmarks: Table[Earmark] = Table(
            node=lambda earmark: earmark.node, claimant=lambda earmark: earmark.claimant_id
        )
        self._rooms = new_room_table()
        self.anti_affinities = AntiAffinities()
        self._stale_rooms: set[str] = set()
        # The nodes whose rooms or rows have changed since their rows were last written.
        self.unreported_nodes: set[str] = set()
        # The GPUs, CPU and memory that all GPU pods ask for, as of the last `room_table`.
        self.gpu_pod_requests = (0, 0, 0)

    def copy(self) -> "Snapshot":
        """The copy's ledger and nodes can change freely. The rest of the mirror is shared."""
        self.rooms()
        twin = copy(self)
        for name in (*NAMES.values(), *_ALSO_COPIED):
            setattr(twin, name, getattr(self, name).copy())
        twin._named = self._named | {Node: twin.nodes}
        return twin

    def see(self, seen: Facts) -> None:
        """Take in what the mirror says of an object."""
        waking.for_object(self.parking, seen)
        if isinstance(seen, Runnable) and names.DEVICES in seen.annotations:
            for name in holds.names_in(seen):
                self._naming.setdefault((self.settings.tenant_of(seen.namespace), name), set()).add(
                    key_of(seen)
                )
        if isinstance(seen, Pod):
            for pod in filter(None, (self.pods.set(seen.uid, seen), seen)):
                self._note_pod(pod)
            return
        if isinstance(seen, Vmi):
            self.vmis.set(seen.uid, seen)
        else:
            named = self._named.setdefault(type(seen), {})
            if not seen.gone:
                named[seen.key] = seen
            elif seen.key in named and named[seen.key].uid == seen.uid:
                del named[seen.key]
        if isinstance(seen, Vm | Vmi):
            self.changed.add(key_of(seen))
            if seen.gone:
                self.departed_vms.add(seen.uid)
            if isinstance(seen, Vm) and seen.instancetype:
                self._sized.setdefault(seen.instancetype, set()).add(key_of(seen))
        elif isinstance(seen, Instancetype):
            self.changed.update(self._sized.get(seen.key, ()))
        elif isinstance(seen, Node):
            self._stale_rooms.add(seen.name)
            if seen.gone:
                self.departed_nodes[seen.name] = seen

    def store(self, kind: type[Record], record_id: UUID, record: Record | None) -> None:
        """Take in a ledger row. None means that it was deleted."""
        old = self.table(kind).set(record_id, record)
        for row in filter(None, (old, record)):
            self._note_record(row)
            if isinstance(row, Device | Attachment | Claim):
                self.parking.stir(row.tenant_id)
        if kind in (Device, Reservation, KeptRoom):
            was, now = (set(earmarks.of(row, self.offers, self.settings.clearing)) for row in (old, record))
            for earmark in was ^ now:
                self.set_earmark(earmark, earmark in now)
            waking.for_sharing(self.parking, self.devices, old, record)
            self._set_alarm(old, record)

    def follow(self, current: HosterSettings) -> None:
        """Take in the settings that a snapshot outlasts."""
        earlier, self.settings = self.settings, current
        if changed := current.over_budget ^ earlier.over_budget:
            self.parking.wake(*(d.id for d in self.devices.where("unplaced") if d.tenant_id in changed))
        if current.owners != earlier.owners:
            passed_on = {namespace for namespace, _ in current.owners.items() ^ earlier.owners.items()}
            for namespace in passed_on:
                self.parking.wake_where("namespace", namespace)
            for workload in (*self.pods, *self.vmis, *self.every(Vm)):
                if workload.namespace in passed_on:
                    self.see(workload)

    def set_earmark(self, earmark: Earmark, is_there: bool) -> None:
        self.earmarks.set(earmark, earmark if is_there else None)
        self._stale_rooms.add(earmark.node)

    def find(self, kind: type[F], key: str) -> F | None:
        return self._named.get(kind, {}).get(key)

    def vm(self, key: str) -> Vm | None:
        """With its instancetype applied. `key` is namespace/name."""
        vm = self.find(Vm, key)
        return vm and instancetypes.applied(vm, self.find(instancetypes.kind_named_by(vm), vm.instancetype))

    def every(self, kind: type[F]) -> Collection[F]:
        return self._named.get(kind, {}).values()

    def offer(self, device: Device) -> Offer:
        return self.offers.by_id[device.gpu_class_id]

    def fault(self, offer: Offer) -> Wait | None:
        kubevirt = next(iter(self.every(facts.KubeVirt)), None) if self.serves_vms else None
        return self.offers.fault(offer, kubevirt.permitted if kubevirt else None)

    def subject(self, attachment: Attachment) -> Pod | Vmi | None:
        return (
            self.pods.get(attachment.uid) if attachment.kind == names.POD else self.vmis.get(attachment.uid)
        )

    def pods_of(self, attachment: Attachment) -> list[Pod]:
        """The pod itself, or a VMI's launchers. The pinned pod stays its own whatever its labels become."""
        own = self.pods.get(attachment.pod_uid or attachment.uid)
        if attachment.kind == names.POD:
            return [own] if own else []
        launchers = self.pods.where("key", attachment.key)
        return [
            *filter(None, [own]),
            *(p for p in launchers if p is not own and self.attachment_of(p) == attachment),
        ]

    def pods_under(self, order: StopOrder) -> list[Pod]:
        """The pod itself, or a VMI's launchers. Never those of a successor with the same name."""
        attachment = self.attachments.first("uid", order.uid)
        attached = self.pods_of(attachment) if attachment else []
        named = (pod for pod in self.pods.where("key", order.key) if order.uid in (pod.uid, pod.vmi_uid))
        return [*attached, *(pod for pod in named if pod not in attached)]

    def attachment_of(self, pod: Pod) -> Attachment | None:
        found = self.attachments.first("pod", pod.uid) or self.attachments.first("uid", pod.uid)
        if found or not pod.vmi_uid:
            return found
        # Anyone can edit their own pod to name any owner, so a VMI of another namespace doesn't count.
        found = self.attachments.first("uid", pod.vmi_uid)
        return found if found and found.kind == names.VMI and found.key == key_of(pod) else None

    def vmi_of(self, pod: Pod) -> Vmi | None:
        vmi = self.vmis.get(pod.vmi_uid)
        return vmi if vmi and key_of(vmi) == key_of(pod) else None

    def volume_claims_of(self, pod: Pod) -> list[str]:
        """With a launcher's hotplugged disks, which only its VMI names."""
        keys = volume_claim_keys(pod)
        if pod.vmi_uid and (vmi := self.vmi_of(pod)):
            keys += volume_claim_keys(vmi)
        return keys and list(dict.fromkeys(keys))

    def devices_of(self, attachment: Attachment) -> list[Device]:
        """The devices that the attachment has, and those that it queues for."""
        return [
            *self.devices.where("attachment", attachment.id),
            *self.devices.where("next_attachment", attachment.id),
        ]

    def holds_of(self, workload: Runnable, tenant_id: UUID, now: datetime) -> Holds:
        meant = [self.devices.first("hold_name", (tenant_id, name)) for name in holds.names_in(workload)]
        meant += [d for d in self.devices.where("for_vm", holds.vm_of(workload)) if d not in meant]
        return holds.usable(workload, tenant_id, filter(None, meant), now)

    def node_state(self, name: str) -> NodeState:
        known = self.node_states.first("name", name)
        return known or NodeState(id=derived_id(self.settings.cluster_id, "node", name), name=name)

    def down_since(self, node: str) -> datetime | None:
        state = self.node_states.first("name", node)
        return state.down_since if state else None

    def wanting_a_node(self) -> list[Device]:
        """The devices that have none, spot aside, and the idle holds that would leave a quarantined one."""
        there = (
            d
            for state in self.node_states.where("quarantined")
            for d in self.devices.where("node", state.name)
        )
        waiting = (device for device in self.devices.where("unplaced") if not device.spot)
        return [*waiting, *(d for d in there if d.phase == Phase.BOUND and d.is_held)]

    def guards(self, pod: Pod) -> bool:
        """Any other pod is let through the gate."""
        is_ours = self.settings.enforced and pod.namespace not in self.settings.exempt
        return is_ours and bool(pod.claim_holdup or self.offers.units_in(pod.requests))

    def occupants(self, hold: Device) -> Collection[Device]:
        return self.devices.where("within", hold.id)

    def idle_in(self, hold: Device) -> int:
        """Its GPUs that no pod is pinned to."""
        users = self.occupants(hold) if hold.for_namespace else [hold]
        return hold.count - sum(user.count for user in users if self.is_pinned(user))

    def is_pinned(self, device: Device) -> bool:
        """A shared hold is, while one of its occupants is."""
        if device.for_namespace:
            return any(map(self.is_pinned, self.occupants(device)))
        attachment = self.attachments.get(device.attachment_id)
        return bool(attachment and attachment.pod_uid)

    def is_reclaimed(self, workload: Runnable) -> bool:
        attachment = self.attachments.first("uid", workload.uid) if self.devices.ids("reclaimed") else None
        return bool(attachment and any(device.reclaimed_at for device in self.devices_of(attachment)))

    def must_stop(self, uid: str) -> bool:
        """Whether the pod or VMI has a stop order."""
        return bool(self.stop_orders.ids("uid", uid))

    def keeps_unbilled_gpus(self, attachment: Attachment) -> bool:
        devices = self.devices.where("attachment", attachment.id)
        return not attachment.started_at and any(
            device.is_placed and not (device.is_held or device.within_id) for device in devices
        )

    def rooms(self) -> dict[str, Room]:
        return self.room_table().rows

    def room_table(self) -> Table[Room]:
        while self._stale_rooms:
            name = self._stale_rooms.pop()
            new = self.room_without(name) if name in self.nodes else None
            old = self._rooms.set(name, new)
            self.parking.see_room(name, old, new)
            self.unreported_nodes.add(name)
            plus, minus = (room.gpu_pod_requests if room else (0, 0, 0) for room in (new, old))
            gpus, cpu, memory = (
                a + b - c for a, b, c in zip(self.gpu_pod_requests, plus, minus, strict=True)
            )
            self.gpu_pod_requests = gpus, cpu, memory
        return self._rooms

    def room_without(
        self,
        name: str,
        leaving: Collection[Device] = (),
        *,
        despite_quarantine: bool = False,
        with_their_pods: bool = False,
    ) -> Room:
        """The node as it would be if those devices were elsewhere. What is earmarked for them stays so."""
        pins = {pin.pod_uid: pin for pin in self.attachments.where("node", name)}
        pods = {pod.uid: pod for pod in self.pods.where("node", name)}
        for uid in pins.keys() - pods.keys():
            if (pod := self.pods.get(uid)) and pod.is_live and not pod.node:
                pods[uid] = pod
        if self.offers.from_dra:
            pods |= counted_once(pods.values(), pins, self.devices.where("node", name), self.offers)
        if with_their_pods:
            ending = {device.attachment_id for device in leaving}
            pods = {uid: pod for uid, pod in pods.items() if not (uid in pins and pins[uid].id in ending)}
        gone = {device.id for device in leaving}
        devices = [device for device in self.devices.where("node", name) if device.id not in gone]
        service = Service.of(self.nodes[name], self.node_states.first("name", name))
        return measure(
            self.nodes[name],
            tuple(pods.values()),
            pins,
            devices,
            self.offers,
            service._replace(is_quarantined=False) if despite_quarantine else service,
            self.earmarks.where("node", name),
            self.settings.clearing,
        )

    def _set_alarm(self, old: Record | None, new: Record | None) -> None:
        if isinstance(old, KeptRoom) and new is None:
            self.queue_alarms[old.gpu_class_id] = ALWAYS
        elif isinstance(new, Device) and is_queued(new):
            is_known = isinstance(old, Device) and is_queued(old) and old.promoted_at == new.promoted_at
            if not is_known:
                earlier = self.queue_alarms.get(new.gpu_class_id, NEVER)
                self.queue_alarms[new.gpu_class_id] = min(earlier, self.patient_until(new))

    def patient_until(self, device: Device) -> datetime:
        return ALWAYS if device.promoted_at else device.created_at + self.settings.patience

    def _note_pod(self, pod: Pod) -> None:
        self._stale_rooms.add(pod.node)
        if attachment := self.attachment_of(pod):
            self._note_record(attachment)
        if pod.claim_holdup or self.offers.units_in(pod.requests):
            self.changed.add(key_of(pod))
        for claim in demand.claims_of(pod) if pod.device_asks else ():
            self.claim_users.setdefault(claim, set()).add(pod.uid)
            if len(self.claim_users[claim]) > 1:
                self.shared_claims.add(claim)

    def _note_record(self, row: Record) -> None:
        self.parking.wake(row.id)
        if isinstance(row, Device):
            self._stale_rooms.add(row.node)
            self.parking.wake(row.attachment_id, row.next_attachment_id)
            if attachment := self.attachments.get(row.attachment_id):
                self.changed.add(attachment.key)
            self.changed.update(self._naming.get((row.tenant_id, row.name), ()))
            if row.for_vm:
                self.changed.add(held_vm_key(row.for_vm))
        elif isinstance(row, Attachment):
            self._stale_rooms.add(row.node)
            self.parking.wake(row.uid)
            self.changed.add(row.key)
        elif isinstance(row, NodeState):
            self.unreported_nodes.add(row.name)
            room = self._rooms.get(row.name)
            if room is None or room.service != Service.of(room.node, row):
                self._stale_rooms.add(row.name)
        elif isinstance(row, Workload | StopOrder):
            self.changed.add(row.key)
        elif isinstance(row, Claim):
            self.changed.add(row.owner)


_ALSO_COPIED = (
    "headroom",
    "queue_alarms",
    "unasked_groups",
    "nodes",
    "changed",
    "earmarks",
    "parking",
    "unreported_nodes",
    "_rooms",
    "_stale_rooms",
)
