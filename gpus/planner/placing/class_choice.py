"""Which class a request gets, when its workload names only a resource that several classes share."""

import dataclasses
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

from msgspec.structs import replace

from clusters.objects.quantities import CPU, MEMORY
from gpus.domain.ledger_rows import Device
from gpus.domain.reasons import Wait
from gpus.planner.placing import fit, requests
from gpus.planner.placing.fit import Demand
from gpus.planner.placing.requests import Request
from gpus.planner.state.class_refusals import ClassRefusal, Switch
from gpus.planner.state.plan import Plan
from gpus.planner.state.rooms import Room, Rule
from gpus.planner.state.snapshot import Snapshot


class Choice(NamedTuple):
    # The request in the chosen class, and those of its devices for which that is another class.
    request: Request
    switching: list[Device]
    demand: Demand
    # The node that has room, or why it waits.
    found: str | Wait
    # Its demands in the classes that it could be given.
    tried: list[Demand]


class Chooser:
    def __init__(self, plan: Plan, find: Callable[[Request, Demand], str | Wait]) -> None:
        self.view, self.now, self.find = plan.after, plan.now, find
        self._could_ever_fit: dict[Demand, bool] = {}

    def choose(self, request: Request) -> Choice:
        """The cheapest class that could ever run it. With `when_full`, the cheapest that has room comes first."""
        variants = requests.in_each_class(self.view, request) or [request]
        tried: list[Demand] = []
        own, awaited = None, None
        for variant in variants:
            switching = [device for device in variant.devices if device not in request.devices]
            refusal = next(filter(None, (refusal_of(self.view, device) for device in switching)), None)
            demand = requests.demand_of(self.view, variant, self.now)
            found = refusal.wait if refusal else self.find(variant, demand)
            choice = Choice(variant, [] if refusal else switching, demand, found, tried)
            if isinstance(found, str):
                return choice
            own = choice if own is None or not switching else own
            if refusal and refusal.is_lasting:
                continue
            tried.append(demand)
            if len(variants) > 1 and self._is_possible(choice):
                awaited = awaited or choice
                if not self.view.settings.falls_back_when_full:
                    break
        # If no class could run it, it keeps the one that it has.
        chosen = awaited or own
        assert chosen
        return chosen

    def _is_possible(self, choice: Choice) -> bool:
        """A class that is full, or out of service for now, is still possible."""
        if not choice.switching and any(device.awaits_machine for device in choice.request.devices):
            return True
        if (demand := choice.demand) not in self._could_ever_fit:
            rooms, own = self.view.rooms().values(), _of_its_own(demand)
            self._could_ever_fit[demand] = any(_could_ever_take(room, own) for room in rooms)
        return self._could_ever_fit[demand]


def switch_of(view: Snapshot, wanted: Device) -> Switch:
    """`wanted` is a device in the class that it asks for."""
    device = view.devices.rows[wanted.id]
    attachment = view.attachments.get(device.attachment_id)
    claims = view.claims.where("owner", attachment.claim_owner) if attachment else ()
    return Switch.of(device, wanted.gpu_class_id, claims)


def refusal_of(view: Snapshot, wanted: Device) -> ClassRefusal | None:
    refusals = view.class_refusals.get(wanted.tenant_id)
    return refusals.get(switch_of(view, wanted)) if refusals else None


def _of_its_own(demand: Demand) -> Demand:
    """Without what passes by itself, or only other pods ask for. Neither is a reason to pay more."""
    neighbours = dataclasses.replace(demand.neighbours, repelled=frozenset())
    return dataclasses.replace(demand, avoided=frozenset(), mounts=None, neighbours=neighbours)


def _could_ever_take(room: Room, demand: Demand) -> bool:
    """Whether it would, in service and with all of its GPUs, CPU and memory to give."""
    if not all(offer.name in room.tallies for offer in demand.counts):
        return False
    size = Counter(room.node.allocatable)
    for pod in room.pods:
        size.subtract(pod.requests if pod.is_node_bound else {})
    # The GPUs are left to `fit`, which knows that a restarting plugin reports none.
    if any(amount > size[name] for name, amount in demand.requests.items() if name not in room.units):
        return False
    whole = room.node.allocatable
    emptied = replace(
        room,
        node=replace(room.node, taints=()),
        excluded={},
        earmarks=(),
        departures=(),
        units=whole,
        spare=whole,
        cpu=whole.get(CPU, 0),
        memory=whole.get(MEMORY, 0),
    )
    return fit.obstacle(demand, emptied) in (None, Rule.NO_HEALTHY_GPUS)
