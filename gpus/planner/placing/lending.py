"""Whose GPUs spot work runs on, and so who earns from it. Unheld ones count first, then the oldest lent hold's."""

from collections import Counter
from uuid import UUID

from gpus.domain import transitions
from gpus.domain.ledger_rows import Device
from gpus.planner.state.plan import Plan

# By a hold's id as text.
Loans = dict[str, int]


def follow(plan: Plan) -> None:
    view = plan.after
    if not (concerned := view.devices.keys("spot_on") | view.devices.keys("lent_on")):
        return
    view.rooms()
    for node in sorted((concerned & view.unreported_nodes) | (concerned - view.nodes.keys())):
        devices = sorted(
            view.devices.where("node", node), key=lambda d: (d.placed_at or d.created_at, d.created_at, d.id)
        )
        loans = _loans_on(plan, node, [device for device in devices if device.is_placed])
        lent = sum(map(Counter, loans.values()), Counter[str]())
        for device in devices:
            if device.is_held:
                plan.put(device, lent=lent[str(device.id)])
            elif (borrowed := loans.get(device.id, {})) != device.borrowed:
                plan.apply(transitions.borrow(device, borrowed, plan.now))


def _loans_on(plan: Plan, node: str, placed: list[Device]) -> dict[UUID, Loans]:
    view = plan.after
    borrowers, holds = [d for d in placed if d.spot], {str(d.id): d for d in placed if d.is_held}
    if not (borrowers and (room := view.rooms().get(node))):
        return {}
    # Until the victims have gone, everyone is still on the GPUs that they were on.
    is_frozen = any(device.reclaimed_at for device in borrowers)
    stayers = [d for d in borrowers if is_frozen and (was := plan.before.devices.get(d.id)) and was.is_placed]
    loans = {d.id: {key: count for key, count in d.borrowed.items() if key in holds} for d in stayers}
    idle = Counter({key: view.idle_in(hold) for key, hold in holds.items() if hold.lend})
    unheld = Counter(room.units)
    for device in stayers:
        idle.subtract(loans[device.id])
        # The room has counted an overdue one already.
        unheld[view.offer(device).resource] -= device.yields * (device.count - sum(loans[device.id].values()))
    for device in (each for each in borrowers if each.id not in loans):
        resource = view.offer(device).resource
        missing = device.count - min(device.count, max(0, unheld[resource]))
        unheld[resource] -= device.count
        loans[device.id] = {}
        for key in idle:
            if holds[key].gpu_class_id == device.gpu_class_id and (count := min(missing, idle[key])) > 0:
                loans[device.id][key] = count
                idle[key], missing = idle[key] - count, missing - count
    return loans
