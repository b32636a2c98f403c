"""Placing, then what follows from who is left: answers to bookings, room for the oldest waiters, and reclaims."""

from gpus.planner.placing import bookings, fair_queue, placer, rebooking, reclaiming
from gpus.planner.state.plan import Plan

# Each of them changes what the others can do. Whatever is left over is the next pass's.
MOST_ROUNDS = 4


def serve(plan: Plan) -> None:
    for _ in range(MOST_ROUNDS):
        # Only the last round's questions still stand.
        plan.switches.clear()
        plan.charges.clear()
        due = fair_queue.call(plan)
        left = placer.place(plan)
        has_changed = fair_queue.keep_room(plan, due, left)
        # Those who are about to be charged are older, and their room is not for booking. Nor is a Lost hold's.
        awaits_quota = plan.switches or any(not charge.is_enquiry for charge in plan.charges)
        has_cleared = rebooking.for_lost_holds(plan)
        has_changed |= has_cleared or (not awaits_quota and bookings.answer(plan))
        has_changed |= reclaiming.choose_victims(plan)
        if not (has_changed or fair_queue.due_classes(plan)):
            return
