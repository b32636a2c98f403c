"""The devices that an incident touches, and what their tenants are told."""

from datetime import datetime

from gpus.domain import node_health
from gpus.domain.ledger_rows import AffectedDevice, Device, Incident, NodeState, dated_id
from gpus.domain.node_health import Cause, Fault, Health
from gpus.planner.state.plan import Plan


def begin(plan: Plan, state: NodeState, fault: Fault, first_sign: datetime) -> Incident:
    view = plan.after
    incident = plan.put(
        Incident(
            id=dated_id(plan.now, view.settings.cluster_id, "incident", state.name),
            node=state.name,
            cause=fault.cause,
            detail=fault.message,
            started_at=first_sign,
        )
    )
    plan.note(state, "IncidentOpened", fault.message)
    # Before any of them is moved or Lost.
    for device in view.devices.where("node", state.name):
        _touch(plan, incident, device, max(incident.started_at, device.placed_at or plan.now))
    return incident


def revise(plan: Plan, incident: Incident, fault: Fault) -> None:
    """The node is back from an outage, with a fault that says more than the outage did."""
    said = f"It was down, and came back with a fault. {fault.message}"
    plan.put(incident, cause=fault.cause, detail=said)
    plan.note(plan.after.node_state(incident.node), "IncidentChanged", said)


def end(plan: Plan, incident: Incident, why: str, at: datetime | None = None) -> None:
    at = at or plan.now
    plan.put(incident, ended_at=at)
    for stay in plan.after.affected.where("open_in", incident.id):
        plan.put(stay, ended_at=max(at, stay.started_at))
    plan.note(plan.after.node_state(incident.node), "IncidentEnded", why)


def is_degrading(plan: Plan, state: NodeState) -> bool:
    """Whether it is Degraded beyond doubt. After a long reboot, its device plugin has a grace of its own."""
    incident = plan.after.incidents.first("open_on", state.name)
    if not incident or state.health != Health.DEGRADED:
        return False
    age = plan.now - (state.health_since or plan.now)
    is_relapse = bool(state.lapses) and incident.cause != Cause.NOT_READY
    return is_relapse or node_health.has_lasted(state.health_cause, age, plan.after.settings.lost_grace)


def keeps_failing(plan: Plan, state: NodeState) -> bool:
    """Whether it has an incident that short faults have added up to."""
    return bool(state.lapses) and state.name in plan.after.incidents.keys("open_on")


def follow_devices(plan: Plan) -> None:
    """After placement, so that a hold which has just moved away is never marked."""
    view = plan.after
    for node in sorted(view.incidents.keys("open_on")):
        (incident,), state = view.incidents.where("open_on", node), view.node_state(node)
        there = {device.id: device for device in view.devices.where("node", node)}
        for stay in view.affected.where("open_in", incident.id):
            if there.pop(stay.device_id, None) is None:
                plan.put(stay, ended_at=plan.now)
        for arrived in there.values():
            _touch(plan, incident, arrived, plan.now)
        is_unsafe = is_degrading(plan, state) or keeps_failing(plan, state)
        for device in view.devices.where("node", node) if is_unsafe else ():
            if device.is_placed and not device.degraded:
                _mark(plan, device, state)
    for device in view.devices.where("degraded"):
        if not (device.is_placed and device.node in view.incidents.keys("open_on")):
            plan.put(device, degraded=False)
            if device.is_placed:
                plan.note(device, "Recovered", "It is no longer on a node with a fault.")


def _touch(plan: Plan, incident: Incident, device: Device, since: datetime) -> None:
    if device.within_id:
        # Its GPUs and its usage are its hold's.
        return
    plan.put(
        AffectedDevice(
            id=dated_id(since, plan.after.settings.cluster_id, incident.id, device.id),
            incident_id=incident.id,
            tenant_id=device.tenant_id,
            device_id=device.id,
            name=device.name,
            gpu_class=plan.after.offer(device).name,
            count=device.count,
            started_at=since,
        )
    )


def _mark(plan: Plan, device: Device, state: NodeState) -> None:
    outlook = (
        "Its workload is left running, and may be affected. Started again, it goes elsewhere if there is room."
        if device.attachment_id or device.occupied
        else "It moves to another node as soon as there is room."
    )
    fault = "The node keeps failing." if state.lapses else Cause(state.health_cause).summary
    message = f"{fault} {outlook}"
    plan.note(
        plan.put(device, degraded=True), "Degraded", message, f"On {state.name}. {state.health_message}"
    )
