from celery import shared_task

from tenants import events, mail, members
from tenants.api import idempotency


@shared_task(name="gpuplane.prune")
def prune() -> None:
    events.prune()
    idempotency.prune()
    members.prune()
    mail.prune()
