"""The threads that empty the outbox. They read the database, so they need neither Redis nor a task's thread."""

import logging
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress

from django.db import Error as DatabaseFault
from django.db import close_old_connections, connection

from core import watchdog
from tenants import mail
from tenants.delivery import notices
from tenants.delivery.dispatcher import Dispatcher

log = logging.getLogger(__name__)

POLL_SECONDS = 0.5
AFTER_A_FAULT_SECONDS = 5.0
STOP_SECONDS = 2.0


@contextmanager
def running() -> Iterator[None]:
    stopping = threading.Event()
    # A thread each, so that a mail server that hangs delays no webhook.
    senders = [_post_webhooks, _send_mail] if mail.is_set_up() else [_post_webhooks]
    threads = [threading.Thread(target=send, args=[stopping], daemon=True) for send in senders]
    for thread in threads:
        thread.start()
    try:
        yield
    finally:
        stopping.set()
        for thread in threads:
            thread.join(STOP_SECONDS)


def _post_webhooks(stopping: threading.Event) -> None:
    # Leases that can't be handed back end by themselves.
    with closing(connection), suppress(DatabaseFault), closing(Dispatcher()) as dispatcher:
        _repeat(lambda: dispatcher.step(POLL_SECONDS), "webhooks", stopping)


def _send_mail(stopping: threading.Event) -> None:
    with closing(connection):
        _repeat(notices.send_next, "mail", stopping)


def _repeat(step: Callable[[], bool], what: str, stopping: threading.Event) -> None:
    """`step` returns whether there may be more to do at once."""
    pause = 0.0
    while not stopping.wait(pause):
        try:
            with watchdog.watching(f"sending {what}"):
                close_old_connections()
                pause = 0.0 if step() else POLL_SECONDS
        except DatabaseFault as error:
            log.warning("Sending %s waits for the database: %s", what, error)
            pause = AFTER_A_FAULT_SECONDS
        except Exception:
            log.exception("Sending %s failed", what)
            pause = AFTER_A_FAULT_SECONDS
