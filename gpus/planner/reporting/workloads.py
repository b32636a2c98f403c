"""Keeping the workloads' rows up to date."""

from msgspec.structs import replace

from clusters.objects.facts import Runnable
from gpus.domain.keys import key_of
from gpus.planner.reporting import workload_events
from gpus.planner.reporting.workload_rows import row_of
from gpus.planner.state.plan import Plan
from gpus.planner.state.snapshot import Snapshot


def report(plan: Plan) -> None:
    view = plan.after
    subjects = (view.pods.get(uid) or view.vmis.get(uid) for uid in plan.new_waits)
    explained = {subject.uid: key_of(subject) for subject in subjects if subject}
    # A wait that no step has worked out again is over, unless its workload is parked.
    keys = view.changed.union(view.explained, explained.values())
    view.explained = {key for uid, key in explained.items() if uid not in view.parking.waits}
    unjudged = {subject.uid for subject in plan.unjudged}
    for key in keys:
        if not key.startswith("pod/") and not (key.startswith("vm/") and view.serves_vms):
            continue
        known, instance = view.workloads.first("key", key), _instance(view, key)
        if instance and instance.uid in unjudged:
            continue
        if (row := row_of(plan, key, instance)) is None:
            if known:
                workload_events.tell_end(plan, known)
                plan.drop(known)
            continue
        row = workload_events.tell_change(plan, known, row)
        if known and (known.uid, known.reason, known.message) == (row.uid, row.reason, row.message):
            plan.put(replace(row, changed_at=known.changed_at, announced=known.announced))
        else:
            plan.put(row)


def _instance(view: Snapshot, key: str) -> Runnable | None:
    """The live pod or VMI of that name."""
    found = (view.pods if key.startswith("pod/") else view.vmis).where("key", key)
    return next((instance for instance in found if instance.is_live), None)
