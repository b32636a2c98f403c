"""Serving a team, or a workload that may go inside a shared hold: all of it or none, the quota asked last."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from uuid import UUID

from gpus.domain import firm_ends, offers
from gpus.domain.offers import Offer
from gpus.domain.phases import Phase
from gpus.domain.reasons import Reason, Wait
from gpus.planner.placing import charging, class_choice, demands, fabrics, requests, seating
from gpus.planner.placing.fabrics import Fabrics
from gpus.planner.placing.fit import Demand
from gpus.planner.placing.queueing import Left
from gpus.planner.placing.requests import Request, Team
from gpus.planner.placing.siting import Outcome, Siting
from gpus.planner.state.charges import Charge

CHARGING = Wait(Reason.QUEUED, "There is room for it, if the quota allows.")
# A VMI is seated before its launcher shows what it needs. The quota is asked once the ledger has it outside.
LEAVING = Wait(Reason.QUEUED, "Its pod doesn't fit inside a shared hold, so it asks for GPUs on demand.")
# In another class it might do better.
_HOPELESS = (
    Reason.NEVER_FITS,
    Reason.NO_ELIGIBLE_NODES,
    Reason.NODE_SELECTOR_MISMATCH,
    Reason.VOLUME_NODE_CONFLICT,
)
_FOR_ROOM = (Reason.NO_CAPACITY, Reason.INSUFFICIENT_RESOURCES)


@dataclass
class Attempt:
    """What came of trying the members in one class."""

    outcome: Outcome = Outcome.WAITS
    wait: Wait | None = None
    # Those that have no room inside a hold.
    outside: Sequence[Request] = ()
    charge: Charge | None = None
    # Where each device would go, once it is charged.
    nodes: dict[UUID, str] = field(default_factory=dict)
    is_hopeless: bool = False


class Joint:
    def __init__(self, siting: Siting) -> None:
        self.siting, self.plan, self.view = siting, siting.plan, siting.view

    def serve(self, lead: Request) -> Outcome | Left:
        team = lead.team or Team((lead,), "It needs")
        attempts: list[Attempt] = []
        for members in class_choice.for_team(self.view, team, self.plan.now):
            attempt = self._try(team, members)
            if attempt.outcome != Outcome.WAITS:
                return attempt.outcome
            attempts.append(attempt)
            is_final = attempt.nodes or (attempt.wait and attempt.wait.reason == Reason.HOLD_FULL)
            if is_final or not (attempt.is_hopeless or self.view.settings.falls_back_when_full):
                break
        hopeful = (each for each in attempts if not each.is_hopeless)
        chosen = attempts[-1] if attempts[-1].nodes else next(hopeful, attempts[0])
        if chosen.charge:
            self.plan.charges.append(chosen.charge)
        if chosen.charge and chosen.nodes:
            for device in () if lead.is_spot else chosen.charge.devices:
                self.siting.keep_meanwhile(device, chosen.nodes[device.id])
            return Left(lead, CHARGING, [], awaits_quota=True)
        assert chosen.wait
        for member in lead.everyone:
            charging.leave_uncounted(self.plan, member, team)
        stays_awake = chosen.charge or chosen.wait == LEAVING
        tried = [] if stays_awake else [demand for each in attempts for demand in self._demands(each.outside)]
        is_only_for_room = not chosen.charge and chosen.wait.reason in _FOR_ROOM
        needs = self._demands(chosen.outside) if is_only_for_room else []
        return Left(lead, chosen.wait, list(dict.fromkeys(tried)), needs, is_joint=True)

    def _try(self, team: Team, members: list[Request]) -> Attempt:
        choice = Fabrics(self.view, team, members, self.plan.now)
        failed: Attempt | None = None
        for inside_on, may_go_outside in choice.for_inside():
            with self.plan.trial() as trial:
                seated = [self._seat(member, choice.label, inside_on) for member in members]
                outside = [member for member, outcome in zip(members, seated, strict=True) if not outcome]
                if outside and not may_go_outside:
                    continue
                attempt = (
                    self._go_outside(outside, choice, inside_on)
                    if outside
                    else Attempt(Outcome.CHANGED_NOTHING)
                )
                if attempt.outcome != Outcome.WAITS:
                    trial.keep()
                    return Attempt(max(filter(None, (attempt.outcome, *seated))))
            if attempt.nodes:
                return attempt
            failed = failed or attempt
        return self._explained(failed or Attempt(outside=members), choice)

    def _seat(self, member: Request, label: str, fabric: str | None) -> Outcome | None:
        view, now, demand = self.view, self.plan.now, None
        for node, seats in seating.options(view, member, now):
            demand = demand or fabrics.on(requests.demand_of(view, member, now), label, fabric)
            if seating.fits(view, member, demand, node, seats):
                return self.siting.assign(member, demand, node, seats)
        return self._bring_a_hold(member, demand) if demand and len(member.devices) == 1 else None

    def _bring_a_hold(self, member: Request, demand: Demand) -> Outcome | None:
        """An idle hold goes to where the workload can run, as one that is named does."""
        view, (device,) = self.view, member.devices
        assert member.attachment
        shared = seating.open_to(view, device, member.attachment.namespace, self.plan.now)
        if (hold := next((each for each in shared if not view.occupants(each)), None)) is None:
            return None
        rest = view.offer(hold).set_aside(hold.count - device.count)
        for_both = replace(
            demands.among_siblings(view, hold, demand),
            counts={view.offer(hold): hold.count},
            cpu=demand.cpu + rest.cpu,
            memory=demand.memory + rest.memory,
            ends_at=firm_ends.of_device(hold, view.settings.clearing),
        )
        if demand.fabric and for_both.fabric not in (None, demand.fabric):
            return None
        node = self.siting.best(replace(for_both, fabric=for_both.fabric or demand.fabric), [])
        if node is None or node == hold.node:
            return None
        self.siting.assign(Request((hold,)), for_both, node)
        self.siting.assign(member, demand, node, {device.id: hold})
        return Outcome.MADE_ROOM

    def _go_outside(self, outside: list[Request], choice: Fabrics, inside_on: str | None) -> Attempt:
        if wait := seating.refusal_to_overflow(self.view, outside, self.plan.now) or self._withdrawn(outside):
            return Attempt(wait=wait, outside=outside)
        if any(device.within_id for member in outside for device in member.devices):
            return Attempt(wait=LEAVING, outside=outside)
        charge, answer = charging.charge_for(self.plan, outside)
        if answer and answer.refusal:
            return Attempt(wait=answer.refusal, outside=outside, is_hopeless=answer.is_lasting)
        failure = None
        for fabric in choice.for_outside(outside, inside_on):
            with self.plan.trial() as trial:
                placed = self._place_all(outside, choice.label, fabric)
                if isinstance(placed, Wait):
                    failure = placed
                elif charge and not self.view.is_forecast:
                    nodes = {device.id: self.view.devices.rows[device.id].node for device in charge.devices}
                    return Attempt(charge=charge, nodes=nodes)
                else:
                    self.view.headroom.spend(charge.devices if charge else ())
                    self._note_fabric(outside[0], fabric)
                    trial.keep()
                    return Attempt(placed)
        enquiry = charge._replace(is_enquiry=True) if charge and answer is None else None
        return Attempt(wait=failure, outside=outside, charge=enquiry)

    def _place_all(self, members: list[Request], label: str, fabric: str | None) -> Outcome | Wait:
        outcome = Outcome.CHANGED_NOTHING
        for member in members:
            demand = fabrics.on(requests.demand_of(self.view, member, self.plan.now), label, fabric)
            if isinstance(found := self.siting.find(member, demand), Wait):
                return found
            outcome = max(outcome, self.siting.assign(member, demand, found))
        return outcome

    def _withdrawn(self, outside: list[Request]) -> Wait | None:
        """A withdrawn class's holds can still be used, but it gives no GPUs beside them."""
        new = (self.view.offer(d) for each in outside for d in each.devices if d.phase == Phase.PENDING)
        return next((offers.deleted(offer) for offer in new if offer.deleted), None)

    def _note_fabric(self, member: Request, fabric: str | None) -> None:
        reservation = self.view.reservations.get(member.devices[0].reservation_id)
        if reservation and reservation.same_fabric and fabric:
            self.plan.put(reservation, fabric=fabric)

    def _explained(self, attempt: Attempt, choice: Fabrics) -> Attempt:
        wait, first = attempt.wait, attempt.outside[0]
        if wait is None:
            # Too few GPUs are free to be worth a trial, which leaves open whether something else is wrong too.
            found = self.siting.find(first, requests.demand_of(self.view, first, self.plan.now))
            wait = found if isinstance(found, Wait) else Wait(Reason.NO_CAPACITY, "")
        if wait.reason in _FOR_ROOM and (
            len(choice.members) > 1 or choice.team.needs_one_fabric or not wait.message
        ):
            wait = _of_the_whole_team(wait, choice)
        return replace(attempt, wait=wait, is_hopeless=attempt.is_hopeless or wait.reason in _HOPELESS)

    def _demands(self, members: Sequence[Request]) -> list[Demand]:
        return [requests.demand_of(self.view, member, self.plan.now) for member in members]


def _of_the_whole_team(wait: Wait, choice: Fabrics) -> Wait:
    """One member's wait for room, in words that say what all of them need."""
    counts = Counter[Offer]()
    for member in choice.members:
        counts.update(requests.counts_of(choice.view, member))
    needs = f"{choice.team.title} {Demand(counts, spot=choice.members[0].is_spot)}"
    needs += " at once" * (len(choice.members) > 1) + " on one fast network" * choice.team.needs_one_fabric
    if not choice.could_ever_fit():
        said = "That could never fit, even on empty nodes. Ask for less."
        return Wait(Reason.NEVER_FITS, f"{needs}. {said}", wait.exclusions)
    is_plain = wait.reason == Reason.NO_CAPACITY
    said = "It goes ahead as soon as there is room for all of that." if is_plain else wait.message
    return wait._replace(message=f"{needs}. {said}")
