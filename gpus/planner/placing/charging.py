"""When provisional devices come to count in their quotas, and when they cease to."""

from collections.abc import Iterable

from msgspec.structs import replace

from gpus.domain import firm_ends
from gpus.domain.phases import Phase
from gpus.domain.reasons import OVER_BUDGET, Reason, Wait
from gpus.planner.placing import seating
from gpus.planner.placing.requests import Request, Team
from gpus.planner.state import charges, occupancy
from gpus.planner.state.charges import Answer, Charge
from gpus.planner.state.plan import Plan

OVER_QUOTA = Wait(Reason.QUOTA_EXCEEDED, "The quota leaves no room for it.")


def charge_for(plan: Plan, outside: Iterable[Request]) -> tuple[Charge | None, Answer | None]:
    """What the quota must allow before these go on demand, if anything, and what it has said to the like."""
    view, parts = plan.after, []
    for member in outside:
        owner = member.attachment.claim_owner if member.attachment else ""
        claim = owner if view.claims.ids("owner", owner) else ""
        end = firm_ends.of_workload(member.workload, plan.now, view.settings.clearing)
        for wanted in member.devices:
            row = view.devices.rows[wanted.id]
            if row.provisional or row.gpu_class_id != wanted.gpu_class_id:
                parts.append((row, replace(wanted, ends_by=end), claim))
    if not parts:
        return None, None
    if view.is_forecast:
        uncounted = tuple(wanted for row, wanted, claim in parts if row.provisional and not claim)
        if parts[0][0].tenant_id in view.settings.over_budget:
            return Charge(uncounted, None), Answer(OVER_BUDGET)
        return Charge(uncounted, None), Answer(None if view.headroom.allows(uncounted) else OVER_QUOTA)
    charge = Charge(tuple(wanted for _, wanted, _ in parts), charges.ask_of(parts, plan.now))
    return charge, view.quota_answers.get(charge.devices[0].tenant_id, {}).get(charge.ask)


def leave_uncounted(plan: Plan, member: Request, team: Team) -> None:
    """What waits for its group or for a hold takes no quota, and no room inside."""
    is_provisional = team.group or seating.is_shared(plan.after, member)
    for device in (plan.after.devices.rows[each.id] for each in member.devices):
        if device.within_id:
            occupancy.unseat(plan, device)
        elif is_provisional and device.phase == Phase.PENDING and not device.is_held:
            plan.put(device, provisional=True, ends_by=None)
