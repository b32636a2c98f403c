"""Whether a node that has a reservation's GPUs is of any use to it."""

from uuid import UUID

from clusters.objects.quantities import CPU, MEMORY
from gpus.domain.ledger_rows import Device
from gpus.domain.timelines import NOTHING, Load
from gpus.planner.state.rooms import Room, Rule
from gpus.planner.state.snapshot import Snapshot

# A node that is down or faulty has the lost grace instead, and a quarantined one stays usable as a last resort.
_CLOSED = (Rule.CORDONED, Rule.TAINTED, Rule.NOT_SCHEDULABLE)


def is_closed_to(view: Snapshot, hold: Device) -> bool:
    room = view.rooms().get(hold.node)
    return room is not None and room.excluded.get(view.offer(hold).name) in _CLOSED


def is_crowded_out(view: Snapshot, hold: Device) -> bool:
    """By others' pods without GPUs, which gpuplane doesn't place."""
    room, need = view.rooms().get(hold.node), view.offer(hold).set_aside(hold.count)._replace(units=0)
    if room is None or (room.cpu >= 0 and room.memory >= 0):
        return False
    return (
        not Load(0, room.cpu, room.memory)
        .plus(need)
        .plus(leeway(view, room, hold.tenant_id, need))
        .covers(need)
    )


def leeway(view: Snapshot, room: Room, tenant_id: UUID, need: Load) -> Load:
    """The CPU and memory that a reservation may lack without the node failing it.

    That is half of what it sets aside, and all that its tenant's own pods take, or they could void a commitment.
    """
    if not (need.cpu or need.memory):
        return NOTHING
    own = [
        pod.requests
        for pod in room.pods
        if view.settings.tenant_of(pod.namespace) == tenant_id and not view.offers.units_in(pod.requests)
    ]
    cpu, memory = (sum(each.get(resource, 0) for each in own) for resource in (CPU, MEMORY))
    return Load(0, cpu + need.cpu // 2, memory + need.memory // 2)
