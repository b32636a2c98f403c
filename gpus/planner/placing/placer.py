"""Giving each request a node, in the order of service."""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable
from dataclasses import replace

from gpus.domain.phases import ANYWHERE, Phase
from gpus.domain.reasons import Reason, Wait
from gpus.planner.placing import blockers, gathering, order, queueing, requests, seating
from gpus.planner.placing.attendant import Attendant, wake_for_changed_rooms
from gpus.planner.placing.class_choice import Choice, Chooser
from gpus.planner.placing.fit import Demand
from gpus.planner.placing.joint import Joint
from gpus.planner.placing.queueing import Left
from gpus.planner.placing.requests import Request
from gpus.planner.placing.siting import Outcome, Siting
from gpus.planner.state.plan import Plan

SWITCHING = Wait(Reason.QUEUED, "Another class has room for it, if the quota allows that class.")


def place(plan: Plan) -> list[Left]:
    """Returns those that were tried and are left waiting, in the order of service."""
    view, placer = plan.after, Placer(plan)
    line, passed_over, is_worth_retrying = deque[Request](), list[Request](), False
    blocked: dict[Hashable, tuple[Request, Wait]] = {}
    called: set[Hashable] = set()

    def call_in(*again: Request) -> int:
        queue, stopped = gathering.line_up(view, plan.now)
        for request, wait in stopped:
            blocked[request.identity] = request, queueing.tell(plan, request, wait, is_blocked=True)
        everyone = [*again, *line, *(request for request in queue if request.identity not in called)]
        called.update(request.identity for request in queue)
        line.clear()
        line.extend(order.in_order(everyone))
        return view.parking.count

    wake_for_changed_rooms(view)
    parked = call_in()
    while line:
        request = line.popleft()
        outcome = placer.move(request) if request.is_move else placer.serve(request)
        if outcome == Outcome.WAITS:
            passed_over.append(request)
            outcome = placer.give_back(request)
        if outcome >= Outcome.PLACED and passed_over:
            is_worth_retrying = True
        has_followers = outcome >= Outcome.PLACED and len(request.everyone) > len(request.members)
        # Room goes to those who were passed over at once, before anyone younger can take it.
        is_time_to_look_back = outcome == Outcome.MADE_ROOM or has_followers or not line
        if is_time_to_look_back:
            wake_for_changed_rooms(view)
        if is_time_to_look_back and (has_followers or view.parking.count < parked):
            parked = call_in(*passed_over)
            passed_over, is_worth_retrying = [], False
        elif is_time_to_look_back and is_worth_retrying:
            line.extendleft(reversed(passed_over))
            passed_over, is_worth_retrying = [], False
    return placer.finish(passed_over, blocked.values())


class Placer:
    def __init__(self, plan: Plan) -> None:
        self.plan, self.view, self.siting = plan, plan.after, Siting(plan)
        self._chooser, self._joint = Chooser(plan, self.siting.find), Joint(self.siting)
        # By a request's identity.
        self._left: dict[Hashable, Left] = {}

    def serve(self, request: Request) -> Outcome:
        request = requests.as_it_is_now(self.view, request)
        is_special = any(device.provisional or device.within_id for device in request.devices)
        if request.team or is_special or seating.is_shared(self.view, request):
            left = self._joint.serve(request)
        else:
            left = self._serve_alone(request)
        if isinstance(left, Outcome):
            return left
        self._left[request.identity] = left._replace(wait=queueing.tell(self.plan, request, left.wait))
        return Outcome.CHANGED_NOTHING if left.awaits_quota else Outcome.WAITS

    def finish(self, waiting: Iterable[Request], blocked: Iterable[tuple[Request, Wait]]) -> list[Left]:
        attendant = Attendant(self.view)
        left = [self._left[request.identity] for request in waiting if request.identity in self._left]
        # A hold that goes ahead of its workload is found through that workload, which waits for both.
        ahead: dict[str, list[Demand]] = defaultdict(list)
        for each in left:
            if each.request.awaited:
                ahead[each.request.awaited.uid] += each.tried
            else:
                attendant.park(each)
        for request, wait in blocked:
            if request.workload and request.workload.uid in ahead:
                if wait != blockers.PREVIOUS_WORKLOAD_ENDING:
                    attendant.park(Left(request, wait, ahead[request.workload.uid]))
            elif not gathering.awaits_its_time(request):
                attendant.park_blocked(request, wait)
        self.siting.finish()
        return left

    def give_back(self, waiting: Request) -> Outcome:
        if not queueing.give_back(self.plan, waiting):
            return Outcome.WAITS
        self.siting.forget_failures()
        return Outcome.MADE_ROOM

    def move(self, request: Request) -> Outcome:
        """An order to move is tried once. A drain or a quarantine keeps trying."""
        (asked,) = requests.as_it_is_now(self.view, request).devices
        target, device = asked.move_to, self.plan.put(asked, move_to="")
        request = replace(request, devices=(device,))
        is_idle = device.phase == Phase.BOUND and not (device.attachment_id or self.view.occupants(device))
        if is_idle and not blockers.blocker(self.view, request):
            shunned = {device.node} if target in ("", ANYWHERE) else self.view.nodes.keys() - {target}
            demand = replace(
                requests.demand_of(self.view, request, self.plan.now), avoided=frozenset(shunned)
            )
            if node := self.siting.best(demand, request.claimants):
                return self.siting.assign(request, demand, node)
        if target:
            self.plan.note(
                device, "NotMoved", "It stays where it is: it is in use, or no other node fits it."
            )
        state = self.view.node_state(device.node)
        return Outcome.WAITS if state.draining_since or state.quarantine else Outcome.CHANGED_NOTHING

    def _serve_alone(self, request: Request) -> Outcome | Left:
        choice = self._chooser.choose(request)
        if isinstance(choice.found, str) and not choice.switching:
            return self.siting.assign(request, choice.demand, choice.found)
        self._ask_to_switch(choice)
        wait = choice.found if isinstance(choice.found, Wait) else SWITCHING
        needs = [choice.demand] if choice.request.devices == request.devices else []
        return Left(request, wait, choice.tried, needs, awaits_quota=bool(choice.switching))

    def _ask_to_switch(self, choice: Choice) -> None:
        self.plan.switches += choice.switching
        for device in choice.switching if isinstance(choice.found, str) else ():
            self.siting.keep_meanwhile(device, str(choice.found))
