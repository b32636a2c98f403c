"""A workload that was told to stop gets no GPUs any more, and keeps none that no pod is pinned to."""

from gpus.planner.observing import endings
from gpus.planner.state.plan import Plan


def follow(plan: Plan) -> None:
    view = plan.after
    for order in list(view.stop_orders) if view.settings.enforced else ():
        attachment, pods = view.attachments.first("uid", order.uid), view.pods_under(order)
        is_on_a_node = any(pod.is_live and pod.node for pod in pods)
        if attachment and not (attachment.pod_uid or is_on_a_node):
            ended_at = max((pod.ended_at for pod in pods if pod.ended_at), default=None)
            endings.end(plan, attachment, "was stopped", ended_at)
    for order in list(view.stop_orders):
        parts = filter(None, [view.vmis.get(order.uid), *view.pods_under(order)])
        is_there = any(part.is_live or part.unconfirmed for part in parts)
        if not (is_there or view.attachments.first("uid", order.uid)):
            plan.drop(order)
