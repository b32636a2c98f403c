from celery import shared_task

from tenants import events, mail, members, outbox
from tenants.api import idempotency


@shared_task(name="gpuplane.prune")
def prune() -> None:
    events.prune()
    outbox.prune()
    idempotency.prune()
    members.prune()
    mail.prune()
