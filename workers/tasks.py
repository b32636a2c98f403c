from uuid import UUID

from celery import shared_task
from django.utils import timezone

from clusters import nudges
from workers import jobs, schedule
from workers.models import CloudCredential, ClusterJob, Listing, Machine
from workers.schedule import TASKS


@shared_task(name="gpuplane.pools")
def schedule_due() -> None:
    for model, task in TASKS.items():
        for row_id in schedule.due(model, timezone.now()).values_list("pk", flat=True):
            nudges.send(task, str(row_id))


@shared_task(name=TASKS[ClusterJob])
def reconcile_pools(job_id: str) -> None:
    jobs.run(ClusterJob, UUID(job_id), timezone.now)


@shared_task(name=TASKS[Machine])
def step_machine(machine_id: str) -> None:
    jobs.run(Machine, UUID(machine_id), timezone.now)


@shared_task(name=TASKS[CloudCredential])
def test_credential(credential_id: str) -> None:
    jobs.run(CloudCredential, UUID(credential_id), timezone.now)


@shared_task(name=TASKS[Listing])
def sweep(listing_id: str) -> None:
    jobs.run(Listing, UUID(listing_id), timezone.now)
