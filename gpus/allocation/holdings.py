"""All that some tenants have of GPUs, by tenant and cluster. It only reads, in the same few queries for any number."""

from collections import defaultdict
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from uuid import UUID

from django.db.models import Exists, OuterRef
from django.dispatch import Signal

from gpus.domain.keys import workload_key
from gpus.domain.phases import DeviceType, WorkloadPhase
from gpus.models import Attachment, GPUDevice, Reservation, StopOrder, Workload

# Sent with `tenant_ids`. Each receiver returns a list of `Managed`. workers/apps.py has them.
listing_managed = Signal()


class Managed(NamedTuple):
    """A VM or worker pool of gpuplane's own that wants GPUs. Unless it is told, it would ask for them again."""

    tenant_id: UUID
    cluster_id: UUID
    # As `gpus.domain.keys` makes it.
    key: str
    namespace: str
    gpu_class_id: UUID
    uses_shared_holds: bool
    # False for a stopped VM that keeps its GPUs.
    runs: bool
    # Both take the sentence for its tenant, and the actor. Call them under the tenant's family lock.
    stop: Callable[[str, str], None]
    stop_and_release: Callable[[str, str], None]


class Instance(NamedTuple):
    """A pod or VMI that has GPUs, or waits for them."""

    uid: str
    kind: str
    namespace: str
    name: str

    @property
    def key(self) -> str:
        return workload_key(self.kind, self.namespace, self.name)


@dataclass
class Holdings:
    """One tenant's, in one cluster."""

    instances: list[Instance] = field(default_factory=list)
    # The UIDs of those that have been told to stop.
    stopping: set[str] = field(default_factory=set)
    managed: list[Managed] = field(default_factory=list)
    devices: list[GPUDevice] = field(default_factory=list)
    reservations: list[Reservation] = field(default_factory=list)

    @property
    def unstopped(self) -> list[Instance]:
        return [instance for instance in self.instances if instance.uid not in self.stopping]

    @property
    def unreleased_holds(self) -> list[GPUDevice]:
        """Without those of reservations, which go with them."""
        held = (device for device in self.devices if device.type == DeviceType.HELD)
        return [hold for hold in held if not (hold.released_at or hold.reservation_id)]

    @property
    def unreleased_reservations(self) -> list[Reservation]:
        return [reservation for reservation in self.reservations if not reservation.released_at]

    @property
    def is_all_recalled(self) -> bool:
        return not (self.unstopped or self.managed or self.unreleased_holds or self.unreleased_reservations)

    @property
    def has_gpus(self) -> bool:
        """Or a claim to some that is still open."""
        return bool(self.devices or self.reservations)


class Place(NamedTuple):
    tenant_id: UUID
    cluster_id: UUID


def of(tenant_ids: Collection[UUID], *, without_commitments: bool = False) -> dict[Place, Holdings]:
    """`without_commitments` also leaves out their holds, what runs inside those, and waiting workloads, which may."""
    found: dict[Place, Holdings] = defaultdict(Holdings)
    for reservation in Reservation.objects.filter(tenant__in=tenant_ids, ended_at=None):
        found[_place_of(reservation)].reservations.append(reservation)
    for device in GPUDevice.objects.filter(tenant__in=tenant_ids).select_related("attachment"):
        found[_place_of(device)].devices.append(device)
    for row in Attachment.objects.filter(tenant__in=tenant_ids).exclude(uid=""):
        found[_place_of(row)].instances.append(Instance(row.uid, row.kind, row.namespace, row.name))
    for waiting in _waiting_without_devices(tenant_ids):
        instance = Instance(waiting.instance_uid, waiting.kind, waiting.namespace, waiting.name)
        found[_place_of(waiting)].instances.append(instance)
    for managed in managed_by_gpuplane(tenant_ids):
        found[_place_of(managed)].managed.append(managed)
    orders = StopOrder.objects.filter(cluster__in={place.cluster_id for place in found})
    ordered = set(orders.values_list("uid", flat=True))
    for holdings in found.values():
        holdings.stopping = ordered.intersection(instance.uid for instance in holdings.instances)
        if without_commitments:
            _leave_out_commitments(holdings)
    return dict(found)


def managed_by_gpuplane(tenant_ids: Collection[UUID]) -> list[Managed]:
    answers: list[tuple[Any, Any]] = listing_managed.send(Managed, tenant_ids=tenant_ids)
    return [each for _, listed in answers for each in listed]


def _waiting_without_devices(tenant_ids: Collection[UUID]) -> list[Workload]:
    attached = Attachment.objects.filter(cluster=OuterRef("cluster"), uid=OuterRef("instance_uid"))
    rows = Workload.objects.filter(~Exists(attached), tenant__in=tenant_ids, phase=WorkloadPhase.WAITING)
    return list(rows.exclude(instance_uid=""))


def _place_of(row: Reservation | GPUDevice | Attachment | Workload | Managed) -> Place:
    assert row.tenant_id
    return Place(row.tenant_id, row.cluster_id)


def _leave_out_commitments(holdings: Holdings) -> None:
    commitments = {each.pk: each for each in holdings.reservations if each.ends_at}
    committed_holds = {device.pk for device in holdings.devices if device.reservation_id in commitments}
    inside = {device.attachment for device in holdings.devices if device.within_id in committed_holds}
    outside = {device.attachment for device in holdings.devices if device.node} - inside - {None}
    uids = {user.uid for user in outside if user} | _sharing_claims_with(outside, holdings)
    holdings.instances = [instance for instance in holdings.instances if instance.uid in uids]
    holdings.devices = [
        device
        for device in holdings.devices
        if device.pk not in committed_holds
        and (device.type == DeviceType.HELD or device.attachment in outside)
    ]
    holdings.reservations = [each for each in holdings.reservations if not each.ends_at]
    served = {(each.namespace, each.gpu_class_id) for each in commitments.values()}
    keys = {instance.key for instance in holdings.instances}
    holdings.managed = [
        each
        for each in holdings.managed
        if each.key in keys or not (each.uses_shared_holds and (each.namespace, each.gpu_class_id) in served)
    ]


def _sharing_claims_with(users: Collection[Attachment | None], holdings: Holdings) -> set[str]:
    """The UIDs of the pods that use those workloads' devices through a DRA claim. Each would inherit them."""
    with_devices = {device.attachment.uid for device in holdings.devices if device.attachment}
    if not (others := {instance.uid for instance in holdings.instances} - with_devices):
        return set()
    by_id = {device.pk: device for device in holdings.devices}
    # A workload's row names the shared hold in place of a device within that.
    shown = {by_id.get(d.within_id or d.pk, d).name for d in holdings.devices if d.attachment in users}
    rows = Workload.objects.filter(instance_uid__in=others).exclude(phase=WorkloadPhase.WAITING)
    return {row.instance_uid for row in rows if not shown.isdisjoint(row.devices)}
