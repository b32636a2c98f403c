"""Which class a request gets, when its workload names only a resource that several classes share."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import NamedTuple

from msgspec.structs import replace

from clusters.objects.quantities import CPU, MEMORY
from gpus.domain import class_options
from gpus.domain.ledger_rows import Device
from gpus.domain.offers import Offer
from gpus.domain.reasons import Wait
from gpus.planner.placing import blockers, fit, requests, seating
from gpus.planner.placing.fit import Demand
from gpus.planner.placing.requests import Request, Team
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
        variants = blockers.in_each_class(self.view, request) or [request]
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


def for_team(view: Snapshot, team: Team, now: datetime) -> Iterator[list[Request]]:
    """The members, largest first, in each class that the first could get. A class with shared holds comes first."""
    members = [requests.as_it_is_now(view, member) for member in team.members]
    members.sort(key=lambda member: -sum(device.count for device in member.devices))
    variants = [blockers.in_each_class(view, member) or [member] for member in members]
    beside = list(filter(None, map(view.nodes.get, team.beside)))

    def classes(request: Request) -> set[Offer]:
        return set(requests.counts_of(view, request))

    def is_allowed(offer: Offer) -> bool:
        """By its selector, and by the class of the members that run already."""
        workload = members[0].workload
        is_selected = not workload or class_options.could_allow(workload.scheduling, offer.node_selector)
        return is_selected and (not beside or any(map(offer.is_served_by, beside)))

    def has_no_holds(request: Request) -> bool:
        return not any(seating.holds_for(view, device, request.namespace, now) for device in request.devices)

    allowed = [each for each in variants[0] if all(map(is_allowed, classes(each)))]
    for first in sorted(allowed or members[:1], key=has_no_holds):
        yield [
            next((each for each in own if classes(each) == classes(first)), member)
            for member, own in zip(members, variants, strict=True)
        ]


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
        for_spot=None,
        earmarks=(),
        departures=(),
        units=whole,
        spare=whole,
        cpu=whole.get(CPU, 0),
        memory=whole.get(MEMORY, 0),
    )
    return fit.obstacle(demand, emptied) in (None, Rule.NO_HEALTHY_GPUS)
