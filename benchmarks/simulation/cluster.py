"""A stand-in for all that surrounds the planner: admission, the ledger, the scheduler and the kubelets.

Times are seconds from the start. A pinned pod runs at once, and no quota refuses anything.
"""

import itertools
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from msgspec.structs import replace

from benchmarks.fleets import RESOURCE
from clusters.objects import names
from clusters.objects.facts import Node, Pod
from clusters.objects.quantities import PODS
from gpus import planner
from gpus.domain.ledger_rows import AffectedDevice, Attachment, Device, Incident, Reservation
from gpus.domain.offers import Offer, Offers
from gpus.domain.phases import DeviceType
from gpus.planner.placing import timetable
from gpus.planner.state.plan import Plan
from gpus.planner.state.settings import HosterSettings
from gpus.planner.state.snapshot import Snapshot

GPUS_PER_NODE = 8
MINUTE, HOUR, DAY = 60, 3600, 86400
_START = datetime(2026, 1, 1, tzinfo=UTC)
_CLUSTER, _TENANT, _CLASS = (UUID(int=number) for number in (1, 2, 3))
_NAMESPACE = "tenant"


def moment(seconds: float) -> datetime:
    return _START + timedelta(seconds=seconds)


class SimulatedCluster:
    def __init__(self, node_count: int, **settings: Any) -> None:
        offers = Offers([Offer(_CLASS, "gpu", RESOURCE, spot_price=Decimal(1))])
        self.view = Snapshot(HosterSettings(_CLUSTER, offers, default_tenant=_TENANT, **settings))
        self.now = 0.0
        self.nodes = [f"node-{number:03}" for number in range(node_count)]
        self._ids = (UUID(int=number) for number in itertools.count(100))
        self._removed: list[str] = []
        for name in self.nodes:
            self.view.see(
                Node(uid=name, name=name, ready=True, allocatable={RESOURCE: GPUS_PER_NODE, PODS: 110})
            )

    def set_ready(self, name: str, is_ready: bool) -> None:
        since = None if is_ready else moment(self.now)
        self.view.see(replace(self.view.nodes[name], ready=is_ready, not_ready_since=since))

    def create_pod(self, gpus: int, created_at: float, *, spot: bool = False) -> str:
        """With the rows that admission would write. Returns its UID."""
        attachment_id, at = next(self._ids), moment(created_at)
        name = f"pod-{attachment_id.int}"
        shared: dict[str, Any] = {"tenant_id": _TENANT, "name": name, "created_at": at}
        attachment = Attachment(id=attachment_id, kind=names.POD, namespace=_NAMESPACE, uid=name, **shared)
        device = Device(
            id=next(self._ids),
            gpu_class_id=_CLASS,
            count=gpus,
            type=DeviceType.ON_DEMAND,
            attachment_id=attachment_id,
            spot=spot,
            **shared,
        )
        self.view.store(Attachment, attachment.id, attachment)
        self.view.store(Device, device.id, device)
        self.view.see(
            Pod(
                uid=name,
                name=name,
                namespace=_NAMESPACE,
                created_at=at,
                annotations={names.ATTACHMENT: str(attachment_id)} | ({names.SPOT: "true"} if spot else {}),
                requests={RESOURCE: gpus},
                gates=(names.GATE,),
            )
        )
        return name

    def remove_pod(self, uid: str) -> None:
        self.view.see(replace(self.view.pods.rows[uid], gone=True, ended_at=moment(self.now)))
        self._removed.append(uid)

    def could_book(self, nodes: int, starts_at: float, ends_at: float) -> bool:
        """A dry run, which takes less time than a pass that rejects."""
        wish = timetable.Wish(self.view.offers.by_id[_CLASS], nodes, GPUS_PER_NODE)
        return bool(timetable.choose(self.view, wish, (moment(starts_at), moment(ends_at)), moment(self.now)))

    def reserve(self, nodes: int, starts_at: float, ends_at: float) -> UUID:
        """Whole nodes. The next pass answers."""
        row_id = next(self._ids)
        row = Reservation(
            id=row_id,
            tenant_id=_TENANT,
            gpu_class_id=_CLASS,
            name=f"reservation-{row_id.int}",
            namespace=_NAMESPACE,
            nodes=nodes,
            gpus_per_node=GPUS_PER_NODE,
            created_at=moment(self.now),
            starts_at=moment(starts_at),
            ends_at=moment(ends_at),
        )
        self.view.store(Reservation, row_id, row)
        return row_id

    def run_pass(self) -> Plan:
        """Binds what the plan pins. What it reclaims is terminating, and stays until `remove_pod`."""
        now = moment(self.now)
        plan = planner.decide(self.view, now, full=False)
        unplayed = ("unconfirmed", "unjudged", "switches", "charges", "binds", "evict", "delete", "stop")
        if asked := [name for name in unplayed if getattr(plan, name)]:
            raise NotImplementedError(f"The stand-in can't play a plan's {', '.join(asked)}.")
        self.view = plan.after
        self.view.last_pass_at = now
        for pod, pin in plan.pins:
            self.view.see(replace(pod, node=pin.node, gates=(), bound_at=now, admitted=True, running=True))
        for pod, _ in plan.reclaim:
            if not pod.terminating:
                self.view.see(replace(pod, terminating=True))
        self._forget_what_is_over()
        return plan

    def _forget_what_is_over(self) -> None:
        """As a new snapshot would."""
        while self._removed:
            self.view.pods.set(self._removed.pop(), None)
        for kind in (Reservation, Incident, AffectedDevice):
            table = self.view.table(kind)
            for row in [each for each in table if each.ended_at]:
                table.set(row.id, None)
