from uuid import UUID

from celery import shared_task

from clusters import leases, nudges
from gpus.passes import running


@shared_task(name=leases.PASS_TASK)
def run_pass(cluster_id: str) -> None:
    if running.run(UUID(cluster_id)):
        # Back through the queue, so that a busy cluster takes turns with the others.
        nudges.send(leases.PASS_TASK, cluster_id)


@shared_task(name="gpuplane.passes")
def schedule_passes() -> None:
    for cluster_id in running.due():
        nudges.send(leases.PASS_TASK, str(cluster_id))
