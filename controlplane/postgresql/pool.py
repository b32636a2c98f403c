"""The few connections that the threads of one process share.

psycopg's own pool connects in the background. While the database is down, its callers wait out a timeout and never
learn the cause, where admission must say at once what is wrong.
"""

import select
import threading
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import psycopg
from psycopg.pq import TransactionStatus

# A server that vanished without a word is found only by asking it, which costs too much before every statement.
TRUSTED_SECONDS = 1


@dataclass
class _Times:
    opened: float
    used: float


class Pool:
    """At most `size` connections are open, lent or idle. Threads get them in the order in which they asked."""

    def __init__(self, size: int, *, life_seconds: float, wait_seconds: float) -> None:
        self._size, self._life_seconds, self._wait_seconds = size, life_seconds, wait_seconds
        self._changed = threading.Condition()
        self._waiting: deque[object] = deque()
        self._lent = 0
        self._idle: list[psycopg.Connection] = []
        self._times: dict[psycopg.Connection, _Times] = {}
        # Reports and exports leave a connection for everything else, such as the readiness probe.
        self.long_reads = threading.BoundedSemaphore(size - 1)

    def borrow(self, connect: Callable[[], psycopg.Connection]) -> psycopg.Connection:
        idle = self._wait_for_turn()
        try:
            if idle and self._is_sound(idle):
                return idle
            self._close(idle)
            new = connect()
        except BaseException:
            self.discard(idle)
            raise
        self._times[new] = _Times(opened=time.monotonic(), used=time.monotonic())
        return new

    def give_back(self, connection: psycopg.Connection) -> None:
        if connection.pgconn.transaction_status != TransactionStatus.IDLE:
            self.discard(connection)
            return
        self._times[connection].used = time.monotonic()
        with self._changed:
            self._idle.append(connection)
            self._end_turn()

    def discard(self, connection: psycopg.Connection | None) -> None:
        self._close(connection)
        with self._changed:
            self._end_turn()

    def close_idle(self) -> None:
        with self._changed:
            while self._idle:
                self._close(self._idle.pop())

    def _wait_for_turn(self) -> psycopg.Connection | None:
        """Returns an idle connection, or None if the caller may open one."""
        ticket = object()
        with self._changed:
            self._waiting.append(ticket)
            try:
                has_turn = self._changed.wait_for(
                    lambda: self._waiting[0] is ticket and self._lent < self._size, self._wait_seconds
                )
            finally:
                self._waiting.remove(ticket)
                self._changed.notify_all()
            if not has_turn:
                raise psycopg.errors.TooManyConnections(
                    f"None of this process's {self._size} connections came free in {self._wait_seconds} s. "
                    "Look for slow queries, or raise GPUPLANE_DATABASE_CONNECTIONS."
                )
            self._lent += 1
            return self._idle.pop() if self._idle else None

    def _end_turn(self) -> None:
        self._lent -= 1
        self._changed.notify_all()

    def _is_sound(self, connection: psycopg.Connection) -> bool:
        now, times = time.monotonic(), self._times[connection]
        if now - times.opened >= self._life_seconds or _has_hung_up(connection):
            return False
        return now - times.used < TRUSTED_SECONDS or _answers(connection)

    def _close(self, connection: psycopg.Connection | None) -> None:
        if connection:
            connection.close()
            self._times.pop(connection, None)


def _has_hung_up(connection: psycopg.Connection) -> bool:
    """A server speaks to an idle client only to say goodbye."""
    incoming = select.poll()
    incoming.register(connection, select.POLLIN)
    return bool(incoming.poll(0))


def _answers(connection: psycopg.Connection) -> bool:
    try:
        connection.execute("SELECT 1")
    except psycopg.Error:
        return False
    return True
