"""What is waiting for a node: workloads, idle holds, and holds that were asked to move."""

from collections.abc import Iterator

from gpus.domain.ledger_rows import Device
from gpus.domain.phases import Phase
from gpus.domain.reasons import Wait
from gpus.planner.placing import blockers
from gpus.planner.placing.requests import Request
from gpus.planner.state.snapshot import Snapshot


def waiting(view: Snapshot) -> tuple[list[Request], list[tuple[Request, Wait]]]:
    """The requests that can be tried, and the blocked ones with their reasons. Those that are parked are left out."""
    queue, blocked = [], []
    of_workloads = list(_of_workloads(view))
    for request in (*of_workloads, *_of_idle_holds(view, of_workloads)):
        if wait := blockers.blocker(view, request):
            blocked.append((request, wait))
            queue += [ahead for ahead in _holds_of(request) if not blockers.blocker(view, ahead)]
        else:
            queue.append(request)
    return [*queue, *_moves(view)], blocked


def _of_workloads(view: Snapshot) -> Iterator[Request]:
    for attachment_id in view.parking.awake(view.attachments.ids("unpinned")):
        attachment = view.attachments.rows[attachment_id]
        subject = view.subject(attachment)
        if subject and subject.is_live and not subject.terminating:
            devices = sorted(view.devices.where("attachment", attachment.id), key=lambda device: device.id)
            pods = (pod for pod in view.pods_of(attachment) if pod.is_live and not pod.terminating)
            if devices or blockers.has_predecessor(view, attachment):
                yield Request(tuple(devices), attachment, next(pods, subject))


def _of_idle_holds(view: Snapshot, of_workloads: list[Request]) -> Iterator[Request]:
    spoken_for = {device.id for request in of_workloads for device in request.devices}
    for device_id in view.parking.awake(view.devices.ids("unplaced")):
        device = view.devices.rows[device_id]
        # A shared hold leaves its occupants behind, since one pod that won't end would keep all of it.
        is_free = (device.for_namespace and not device.released_at) or not view.is_pinned(device)
        if device.is_held and device.id not in spoken_for and is_free:
            yield Request((device, *_added_to(view, device)))


def _added_to(view: Snapshot, order: Device) -> list[Device]:
    """The idle holds that it enlarges. If their node is too full, they move with it to one that has room for all."""
    if not (order.is_addition and order.phase == Phase.PENDING and not order.attachment_id):
        return []
    alike = (
        hold
        for hold in view.devices.where("for_vm", order.for_vm)
        if (hold.tenant_id, hold.gpu_class_id) == (order.tenant_id, order.gpu_class_id)
    )
    idle = (hold for hold in alike if hold.is_placed and not (hold.attachment_id or hold.released_at))
    return sorted(idle, key=lambda hold: hold.id)


def _holds_of(blocked: Request) -> Iterator[Request]:
    """A hold that has no node keeps its place in line while something else blocks its workload."""
    holds = [d for d in blocked.devices if d.is_held and not d.released_at] if blocked.attachment else []
    kept = tuple(device for device in holds if device.phase != Phase.PENDING)
    if any(device.phase == Phase.LOST for device in kept):
        yield Request(kept, awaited=blocked.workload)
    yield from (Request((d,), awaited=blocked.workload) for d in holds if d.phase == Phase.PENDING)


def _moves(view: Snapshot) -> list[Request]:
    moving = {device.id: device for device in view.devices.where("moving")}
    for state in (*view.node_states.where("draining"), *view.node_states.where("quarantined")):
        moving |= {
            d.id: d
            for d in view.devices.where("node", state.name)
            if d.phase == Phase.BOUND and not d.within_id
        }
    return [Request((device,), is_move=True) for device in moving.values()]
