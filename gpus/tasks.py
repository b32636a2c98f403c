from uuid import UUID

from celery import shared_task

from clusters import pass_state
from core import jobs, nudges
from gpus.allocation import budgets, reminders, termination
from gpus.models import Budget
from gpus.passes import reloading, running
from tenants.models import Termination

jobs.register(Budget, budgets.look)


@shared_task(name=pass_state.PASS_TASK)
def run_pass(cluster_id: str) -> None:
    if running.run(UUID(cluster_id)):
        # Back through the queue, so that a busy cluster takes turns with the others.
        nudges.send(pass_state.PASS_TASK, cluster_id)
    # The worker's other threads take the passes meanwhile.
    reloading.run(UUID(cluster_id))


@shared_task(name="gpuplane.passes")
def schedule_passes() -> None:
    for cluster_id in running.due():
        nudges.send(pass_state.PASS_TASK, str(cluster_id))


@shared_task(name="gpuplane.reminders")
def remind() -> None:
    reminders.remind()


jobs.register(Termination, termination.run)
