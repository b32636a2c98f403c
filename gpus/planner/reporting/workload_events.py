"""What the timeline says of a workload. Each thing is said once for each pod or VMI, so none can flood it."""

from msgspec.structs import replace

from gpus.domain.ledger_rows import Workload
from gpus.domain.phases import WorkloadPhase
from gpus.domain.reasons import Reason
from gpus.planner.state.plan import Plan

STARTED = "Started"
# Nearly every start waits a moment for one of these.
_PASSING = (Reason.QUEUED, Reason.WAITING_FOR_WORKLOAD, Reason.PREVIOUS_WORKLOAD_ENDING)


def tell_change(plan: Plan, known: Workload | None, row: Workload) -> Workload:
    """Call it before the row is stored. Returns the row, with what has been told of it."""
    told = _told_before(plan, known, row)
    if row.phase == WorkloadPhase.RUNNING and STARTED not in told:
        plan.note(row, STARTED, f"The {row.kind} runs, on {', '.join(row.devices) or 'its GPUs'}.")
        told = [*told, STARTED]
    elif row.reason == Reason.RECLAIMED and row.reason not in told:
        # Its device has the event `Reclaimed`, which must not come twice to whoever counts those.
        plan.note(row, "ReclaimNotice", row.message)
        told = [*told, row.reason]
    elif row.phase == WorkloadPhase.WAITING and row.reason not in (*told, *_PASSING):
        # Of a thousand pods that wait alike in one namespace, the first speaks for all.
        if not plan.after.workloads.ids("waiting", (row.namespace, row.reason)):
            plan.note(row, "Waiting", f"{row.reason}: {row.message}")
        told = [*told, row.reason]
    return replace(row, told=told) if told else row


def tell_end(plan: Plan, known: Workload) -> None:
    """Its pod or VMI is over."""
    if not known.instance_uid:
        return
    if order := plan.before.stop_orders.first("uid", known.instance_uid):
        plan.note(known, "Stopped", order.why, actor=order.actor)
    elif known.reason == Reason.HOLD_ENDING:
        plan.note(known, "Stopped", "The time of the GPUs that it ran on was up.")
    elif STARTED in known.told or known.phase == WorkloadPhase.STARTING:
        instance = plan.after.pods.get(known.instance_uid) or plan.after.vmis.get(known.instance_uid)
        how = "has succeeded" if instance and instance.succeeded else "has ended"
        plan.note(known, "Ended", f"The {known.kind} {how}.")


def _told_before(plan: Plan, known: Workload | None, row: Workload) -> list[str]:
    if known is None:
        return []
    if known.instance_uid == row.instance_uid:
        return known.told
    tell_end(plan, known)
    # A row from before workloads had events names no instance. What ran then has not just started.
    return [STARTED] if known.phase == WorkloadPhase.RUNNING and not known.instance_uid else []
