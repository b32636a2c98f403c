"""Keeps a request under way to every endpoint that has one due.

The thread that calls `step` does all the database work, and an event loop does all the waiting. So an endpoint
that hangs costs one socket: no thread, no database connection and no lock.
"""

import asyncio
import logging
import threading
from concurrent import futures
from concurrent.futures import Future, ThreadPoolExecutor
from uuid import UUID

from django.db import Error as DatabaseFault

from core import watchdog
from tenants.delivery import attempts, posting
from tenants.delivery.attempts import Attempt
from tenants.delivery.posting import Result

log = logging.getLogger(__name__)

MOST_AT_ONCE = 256


class Dispatcher:
    def __init__(self) -> None:
        self.under_way: dict[Future[Result], Attempt] = {}
        self._loop = asyncio.new_event_loop()
        # A lookup takes a thread, and asyncio's own few would all be taken by one tenant's slow name server.
        self._loop.set_default_executor(ThreadPoolExecutor(MOST_AT_ONCE, "webhook-lookup"))
        self._network = threading.Thread(target=self._run_loop, name="webhook-network", daemon=True)
        self._network.start()

    def step(self, patience: float) -> bool:
        """Starts what is due, and waits up to `patience` seconds for an answer. False if there was nothing to do."""
        due = attempts.due_endpoints(MOST_AT_ONCE - len(self.under_way))
        for webhook_id in due:
            self._start(webhook_id)
        answered, waiting = futures.wait(self.under_way, patience, futures.FIRST_COMPLETED)
        for future in answered:
            attempts.finish(self.under_way.pop(future), _result_of(future))
        return bool(due or answered or waiting)

    def close(self) -> None:
        """Hands back what is under way, so that another worker needn't wait for the leases to end."""
        asyncio.run_coroutine_threadsafe(_cancel_all(), self._loop).result()
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._network.join()
        self._loop.close()
        for future, attempt in self.under_way.items():
            if future.done() and not future.cancelled():
                attempts.finish(attempt, _result_of(future))
            else:
                attempt.lease.release()

    @watchdog.watching("waiting for webhooks' answers")
    def _run_loop(self) -> None:
        def feed() -> None:
            watchdog.feed()
            self._loop.call_later(1, feed)

        self._loop.call_soon(feed)
        self._loop.run_forever()

    def _start(self, webhook_id: UUID) -> None:
        try:
            attempt = attempts.begin(webhook_id)
        except DatabaseFault:
            raise
        except Exception:
            # It stays leased, which spaces out its next tries. The other endpoints go on.
            log.exception("A request to the webhook %s could not be prepared", webhook_id)
            return
        if attempt:
            self.under_way[asyncio.run_coroutine_threadsafe(posting.send(attempt.post), self._loop)] = attempt


def _result_of(future: Future[Result]) -> Result:
    if error := future.exception():
        # Only its type, since its text may hold the URL.
        log.error("A webhook's request failed with %s", type(error).__name__)
        return Result(f"The request could not be made ({type(error).__name__}).")
    return future.result()


async def _cancel_all() -> None:
    requests = asyncio.all_tasks() - {asyncio.current_task()}
    for request in requests:
        request.cancel()
    await asyncio.gather(*requests, return_exceptions=True)
