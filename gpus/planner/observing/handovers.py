"""Workloads whose namespace is no longer their tenant's."""

from clusters.objects import names
from clusters.objects.facts import Pod
from gpus.domain.ledger_rows import Attachment
from gpus.domain.reasons import Reason, Wait
from gpus.planner.observing import endings, lost_capacity
from gpus.planner.state.plan import Plan

HOW = "is in a namespace that is no longer this tenant's"
DELETED = Wait(
    Reason.TAKEN_BACK,
    "It was given its GPUs before its namespace changed hands, so its pod is deleted. Create it again.",
)


def let_go(plan: Plan, attachment: Attachment, pods: list[Pod]) -> bool:
    """Returns whether it has ended the attachment. `pods` are the live ones.

    With no attachment, a gated pod is judged afresh, and a bound one is adopted by the new tenant.
    """
    settings = plan.after.settings
    successor = settings.tenant_of(attachment.namespace)
    if successor == attachment.tenant_id:
        return False
    if bound := [pod for pod in pods if pod.node]:
        # The tenant that started the work pays while there is no other, and for work that is already ending.
        if successor is None or all(pod.terminating for pod in bound):
            return False
        _hand_over_running(plan, attachment)
        return True
    past_the_gate = [pod for pod in pods if pod.uid == attachment.pod_uid and names.GATE not in pod.gates]
    if past_the_gate and settings.enforced and attachment.namespace not in settings.exempt:
        # A gate can't be closed again. The GPUs stay the pod's until it has gone, since it could still be bound.
        plan.delete += past_the_gate
        plan.set_wait(attachment.uid, DELETED)
        return False
    endings.end(plan, attachment, HOW)
    return True


def _hand_over_running(plan: Plan, attachment: Attachment) -> None:
    view = plan.after
    shared = list(filter(None, (view.devices.get(each.within_id) for each in view.devices_of(attachment))))
    for hold in (*endings.end(plan, attachment, HOW), *shared):
        room = view.rooms().get(hold.node)
        # The pod keeps the GPUs that it runs on, and the hold is not billed for them as well.
        if hold.is_placed and room and room.units[view.offer(hold).resource] < 0:
            lost_capacity.lose_device(plan, hold, Reason.GPUS_MISSING)
