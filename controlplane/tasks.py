from celery import shared_task

from controlplane import rollups


@shared_task(name="gpuplane.rollups")
def refresh_rollups() -> None:
    rollups.refresh()
