from celery import shared_task

from tenants import events
from tenants.api import idempotency


@shared_task(name="gpuplane.prune")
def prune() -> None:
    events.prune()
    idempotency.prune()
