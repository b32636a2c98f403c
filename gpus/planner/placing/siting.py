"""Finding the node for one request, and putting it there."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from enum import IntEnum, auto
from functools import partial
from itertools import chain
from typing import Any, NamedTuple
from uuid import UUID

from msgspec import structs

from clusters.objects.facts import Pod
from gpus.domain import firm_ends, transitions
from gpus.domain.ledger_rows import Device
from gpus.domain.node_health import OF_THE_COUNT, Quarantine
from gpus.domain.phases import OnExpiry, Phase
from gpus.domain.reasons import Wait
from gpus.planner.placing import displacing, fit, misfits, packing
from gpus.planner.placing.fit import Demand
from gpus.planner.placing.packing import RequestTotals
from gpus.planner.placing.requests import Request
from gpus.planner.placing.seating import Seats
from gpus.planner.state import occupancy
from gpus.planner.state.earmarks import URGENT, Earmark, Purpose
from gpus.planner.state.plan import Plan
from gpus.planner.state.rooms import Rule

# A VMI that was put out of a reservation can come back with a new pod.
_AFRESH: dict[str, Any] = {"on_expiry": OnExpiry.WAIT, "price_per_gpu_hour": None}


class Outcome(IntEnum):
    """What serving a request means for the others, from the least to the most."""

    WAITS = auto()
    CHANGED_NOTHING = auto()
    # The placed pod may be one that a waiting pod has an affinity for.
    PLACED = auto()
    # Its devices left a node that others can use.
    MADE_ROOM = auto()


class Shape(NamedTuple):
    """All that decides whether a request fits."""

    demand: Demand
    # For each device that has or had a node: that node, the class, the count, and whether it is still there.
    homes: tuple[tuple[str, UUID, int, bool], ...]
    # Its tenant and its devices, if they have earmarks. Otherwise one failure answers for every tenant.
    claimants: frozenset[UUID]


@dataclass(frozen=True)
class _Known:
    """What holds until the next placement. It is replaced whole, so that a trial can put the old one back."""

    # What this plan has placed so far.
    added: RequestTotals = field(default_factory=RequestTotals)
    # A long queue repeats a few shapes, and each is tried once.
    failures: dict[Shape, Wait] = field(default_factory=dict)


class Siting:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.view = plan, plan.after
        self._known = _Known()
        self._totals_before = plan.before.gpu_pod_requests
        self._kept_meanwhile: list[Earmark] = []

    def forget_failures(self) -> None:
        self._known = _Known(self._known.added)

    def keep_meanwhile(self, device: Device, node: str) -> None:
        """Until `finish`, so that nobody younger takes its room while its quota is asked."""
        earmark = Earmark(
            Purpose.CLASS_SWITCH, device.id, node, self.view.offer(device).resource, device.count
        )
        self._kept_meanwhile.append(earmark)
        self.plan.set_earmark(earmark)

    def finish(self) -> None:
        for earmark in self._kept_meanwhile:
            self.plan.set_earmark(earmark, is_there=False)

    def find(self, request: Request, demand: Demand) -> str | Wait:
        """The node for it, or why there is none."""
        failures = self._known.failures
        if failures and (wait := failures.get(self._shape(request, demand))):
            return wait
        homes, claimants = self._homes(request, demand), request.claimants
        home = next((name for name, rule in homes.items() if rule is None), None)
        is_last_resort = home and self.view.node_state(home).quarantine
        if node := (None if is_last_resort else home) or self.best(demand, claimants) or home:
            return node
        rooms = self.view.rooms()
        obstacles = (
            homes.get(name) or fit.obstacle(demand, room, claimants=claimants) for name, room in rooms.items()
        )
        failures[self._shape(request, demand)] = wait = misfits.explain(demand, obstacles, rooms.values())
        return wait

    def _shape(self, request: Request, demand: Demand) -> Shape:
        homes = sorted((d.node, d.gpu_class_id, d.count, d.is_placed) for d in request.devices if d.node)
        claimants = (
            each for each in request.claimants if each == URGENT or self.view.earmarks.ids("claimant", each)
        )
        return Shape(demand, tuple(homes), frozenset(claimants))

    def _homes(self, request: Request, demand: Demand) -> dict[str, Rule | None]:
        """The nodes that some of the devices are on, or were Lost from. They are tried first."""
        devices = request.devices
        return {
            node: fit.obstacle(
                demand,
                self.view.room_without(node, devices, despite_quarantine=self._may_stay(devices, node)),
                staying=all(device.is_placed and device.node == node for device in devices),
                claimants=request.claimants,
            )
            for node in sorted({device.node for device in devices} & self.view.nodes.keys())
        }

    def _may_stay(self, devices: Iterable[Device], node: str) -> bool:
        """On a quarantined node. What a tenant pays for stays usable, and a Lost hold may have the cards that work."""
        state = self.view.node_state(node)
        may_return = state.quarantine == Quarantine.FAULT and state.health_cause in ("", *OF_THE_COUNT)
        return all(device.node == node and (device.is_placed or may_return) for device in devices)

    def best(self, demand: Demand, claimants: list[UUID]) -> str | None:
        rooms, earmarks = self.view.room_table(), self.view.earmarks
        own = sorted({earmark.node for each in claimants for earmark in earmarks.where("claimant", each)})
        totals = RequestTotals.of([self._totals_before, self._known.added]).plus(demand)
        kept = (
            sorted({node for room in self.view.kept_rooms for node in room.nodes})
            if URGENT in claimants
            else []
        )
        first, last = (filter(None, map(rooms.get, names)) for names in (own, kept))
        candidates = chain(first, packing.best_first(demand, rooms, totals), last)
        return displacing.least_harmful(
            self.view,
            demand,
            candidates,
            lambda room: fit.obstacle(demand, room, claimants=claimants) is None,
        )

    def _unbilled_while_down(self, device: Device) -> Device:
        """A hold can leave a dead node before it is Lost, when its workload starts or a hoster moves it."""
        if device.is_placed and (since := self.view.down_since(device.node)):
            return self.plan.settle(transitions.unbilled_since(device, since), since, phase=Phase.LOST)
        return device

    def assign(self, request: Request, demand: Demand, node: str, seats: Seats | None = None) -> Outcome:
        plan, pod = self.plan, request.workload if isinstance(request.workload, Pod) else None
        if attachment := request.attachment:
            plan.set_wait(attachment.uid, None)
            if pod:
                plan.put(attachment, pod_uid=pod.uid, pod_name=pod.name, node=node, unbound_since=plan.now)
            else:
                plan.put(attachment, unbound_since=attachment.unbound_since or plan.now)
        for device in request.devices:
            self._place(device, node, pod, seats.get(device.id) if seats else None)
        has_freed = self._give_up_kept_room(request, node)
        homes = {device.node for device in request.devices}
        if not pod and homes == {node} and all(device.is_placed for device in request.devices):
            return Outcome.CHANGED_NOTHING
        plan.on_rollback(partial(setattr, self, "_known", known := self._known))
        self._known = _Known(known.added if node in homes else known.added.plus(demand))
        rooms = (self.view.rooms().get(name) for name in homes - {node, ""})
        has_freed |= any(room and any(room.free.values()) for room in rooms)
        return Outcome.MADE_ROOM if has_freed else Outcome.PLACED

    def _place(self, device: Device, node: str, pod: Pod | None, hold: Device | None) -> None:
        plan, placing = self.plan, self._unbilled_while_down(device)
        if device.node != node:
            occupancy.put_out(plan, placing, "Its hold has moved to another node, so it is stopped.")
            placing = structs.replace(placing, occupied=0)
        if device.within_id != (within_id := hold.id if hold else None):
            placing = plan.apply(transitions.leave(placing, plan.when()))
        is_on_its_own = not (device.is_held or hold)
        plan.place(
            placing,
            node,
            anchors=self.view.volume_claims_of(pod) if pod else device.anchors,
            within_id=within_id,
            **({} if device.is_held else _AFRESH),
            ends_by=firm_ends.of_workload(pod, plan.now, self.view.settings.clearing)
            if is_on_its_own
            else None,
        )
        if not device.is_placed:
            plan.note(
                device, "Placed", f"It has its GPUs{f', inside {hold.name}' if hold else ''}.", f"On {node}."
            )
        elif device.node != node:
            plan.note(device, "Moved", "Moved to another node.", f"From {device.node} to {node}.")

    def _give_up_kept_room(self, request: Request, node: str) -> bool:
        """Of several that are kept for a group's replacements, one. The fair queue hands on what it didn't need."""
        own = (room for each in request.claimants for room in self.view.kept_rooms.where("device", each))
        kept = [room for room in own if room.group or node in room.nodes]
        if kept:
            self.plan.drop(max(kept, key=lambda room: node in room.nodes))
        return bool(kept)
