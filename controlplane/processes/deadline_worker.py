"""gunicorn's threaded worker, in which a slow client delays nobody else and is dropped at a deadline.

The stock worker reads, runs and writes in one of a few threads, and waits for the client without limit. Here each
active connection has a thread that only talks to its client. The few application threads get a request once it is
whole, and write their answer to a spool.
"""

import errno
import socket
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing, suppress
from tempfile import SpooledTemporaryFile
from typing import IO, Any
from wsgiref.types import StartResponse, WSGIEnvironment

from gunicorn import util
from gunicorn.workers.gthread import TConn, ThreadWorker

from controlplane.processes.heartbeat import start_heartbeat
from controlplane.processes.spool import IN_MEMORY_BYTES, PIECE_BYTES, Spool
from core import watchdog

# The deadline while the worker is stopping, or has no room for another connection.
HURRIED_SECONDS = 2


class DeadlineWorker(ThreadWorker):
    """Its `app` gives `name`, `client_seconds` and `max_body_bytes`."""

    def init_process(self) -> None:
        self.application_threads = ThreadPoolExecutor(self.cfg.threads)
        # The connections whose threads wait for the client, and since when.
        self.waiting_since: dict[TConn, float] = {}
        self.this_thread = threading.local()
        start_heartbeat(f"{self.app.name}-worker")
        super().init_process()

    def get_thread_pool(self) -> ThreadPoolExecutor:
        return ThreadPoolExecutor(self.worker_connections)

    def load_wsgi(self) -> None:
        super().load_wsgi()
        self.application = self.__dict__["wsgi"]
        self.wsgi = self._relay

    def handle(self, conn: TConn) -> bool:
        """Returns whether the connection stays open for another request."""
        self.this_thread.conn = conn
        self.waiting_since[conn] = time.monotonic()
        # The stock worker would hand a silent connection back, out of the deadline's reach.
        conn.data_ready = True
        try:
            stays_open = self.converse(conn)
        finally:
            self.waiting_since.pop(conn, None)
        if not stays_open:
            util.close_graceful(conn.sock)
        return stays_open

    def converse(self, conn: TConn) -> bool:
        return bool(super().handle(conn))

    def finish_request(self, conn: TConn, handled: "Future[bool]") -> None:
        if not handled.cancelled() and not handled.exception() and handled.result():
            super().finish_request(conn, handled)
        else:
            # The stock worker closes gracefully here, and its main loop would wait for the client to do the same.
            self.nr_conns -= 1
            conn.close()

    def murder_pending(self) -> None:
        """The main loop calls this at least once a second."""
        now, seconds = time.monotonic(), self.app.client_seconds
        if not self.alive or self.nr_conns >= self.worker_connections:
            seconds = min(seconds, HURRIED_SECONDS)
            self._cap_keepalive(now + seconds)
        for conn, since in self.waiting_since.copy().items():
            if now - since > seconds:
                # This wakes the connection's thread. A TLS socket's own method would take its state from under it.
                with suppress(OSError):
                    socket.socket.shutdown(conn.sock, socket.SHUT_RDWR)

    def _relay(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterator[bytes]:
        conn = self.this_thread.conn
        body = _receive_body(environ, self.app.max_body_bytes)
        del self.waiting_since[conn]
        with closing(Spool()) as spool:
            running = self.application_threads.submit(self._run, environ, start_response, body, spool)
            while piece := spool.read():
                self.waiting_since[conn] = time.monotonic()
                yield piece
                del self.waiting_since[conn]
        running.result()
        self.waiting_since[conn] = time.monotonic()

    # Without its path, since admission's holds a secret.
    @watchdog.watching("a request")
    def _run(
        self, environ: WSGIEnvironment, start_response: StartResponse, body: IO[bytes], spool: Spool
    ) -> None:
        answer: Any = None
        try:
            answer = self.application(environ | {"wsgi.input": body}, start_response)
            for chunk in answer:
                watchdog.feed()
                if not spool.write(chunk):
                    break
        finally:
            spool.finish()
            body.close()
            if hasattr(answer, "close"):
                answer.close()


def _receive_body(environ: WSGIEnvironment, limit: int) -> IO[bytes]:
    """Keeps one byte more than the limit, so that the application can tell that the body is too large."""
    body = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
    try:
        while piece := environ["wsgi.input"].read(min(PIECE_BYTES, limit + 1 - body.tell())):
            body.write(piece)
        if body.tell() < min(int(environ.get("CONTENT_LENGTH") or 0), limit + 1):
            raise ConnectionResetError(errno.ECONNRESET, "The body ended early.")
    except BaseException:
        body.close()
        raise
    body.seek(0)
    return body
