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
from enum import IntEnum

import psycopg
from psycopg.pq import TransactionStatus

# A server that vanished without a word is found only by asking it, which costs too much before every statement.
TRUSTED_SECONDS = 1


class Use(IntEnum):
    """How many connections it leaves to the uses above it, so that those go on while it waits for a lock."""

    STATEMENT = 0
    TRANSACTION = 1
    LONG_READ = 2


@dataclass(eq=False)
class _Turn:
    use: Use


@dataclass
class _Loan:
    opened: float
    used: float
    turn: _Turn


class Pool:
    """At most `size` connections are open, lent or idle. Threads get them in the order in which they asked."""

    def __init__(self, size: int, *, life_seconds: float, wait_seconds: float) -> None:
        self._size, self._life_seconds, self._wait_seconds = size, life_seconds, wait_seconds
        self._changed = threading.Condition()
        self._waiting: deque[_Turn] = deque()
        self._served: set[_Turn] = set()
        self._idle: list[psycopg.Connection] = []
        self._last_loans: dict[psycopg.Connection, _Loan] = {}

    def borrow(self, connect: Callable[[], psycopg.Connection], use: Use) -> psycopg.Connection:
        idle = self._wait_for(turn := _Turn(use))
        try:
            if idle and self._is_sound(idle):
                self._last_loans[idle].turn = turn
                return idle
            self._close(idle)
            new = connect()
        except BaseException:
            self._close(idle)
            self._end(turn)
            raise
        self._last_loans[new] = _Loan(opened=time.monotonic(), used=time.monotonic(), turn=turn)
        return new

    def give_back(self, connection: psycopg.Connection) -> None:
        if connection.pgconn.transaction_status != TransactionStatus.IDLE:
            self.discard(connection)
            return
        loan = self._last_loans[connection]
        loan.used = time.monotonic()
        with self._changed:
            self._idle.append(connection)
            self._end(loan.turn)

    def discard(self, connection: psycopg.Connection) -> None:
        loan = self._last_loans.get(connection)
        self._close(connection)
        if loan:
            self._end(loan.turn)

    def close_idle(self) -> None:
        with self._changed:
            while self._idle:
                self._close(self._idle.pop())

    def _wait_for(self, turn: _Turn) -> psycopg.Connection | None:
        """Returns an idle connection, or None if the caller may open one."""
        with self._changed:
            self._waiting.append(turn)
            try:
                has_come = self._changed.wait_for(
                    lambda: next(filter(self._has_room, self._waiting), None) is turn, self._wait_seconds
                )
            finally:
                self._waiting.remove(turn)
                self._changed.notify_all()
            if not has_come:
                raise psycopg.errors.TooManyConnections(
                    f"None of this process's {self._size} connections came free in {self._wait_seconds} s. "
                    "Look for slow queries, or raise GPUPLANE_DATABASE_CONNECTIONS."
                )
            self._served.add(turn)
            return self._idle.pop() if self._idle else None

    def _has_room(self, turn: _Turn) -> bool:
        return all(
            sum(other.use >= left for other in self._served) < max(1, self._size - left)
            for left in range(turn.use + 1)
        )

    def _end(self, turn: _Turn) -> None:
        with self._changed:
            self._served.discard(turn)
            self._changed.notify_all()

    def _is_sound(self, connection: psycopg.Connection) -> bool:
        now, loan = time.monotonic(), self._last_loans[connection]
        if now - loan.opened >= self._life_seconds or _has_hung_up(connection):
            return False
        return now - loan.used < TRUSTED_SECONDS or _answers(connection)

    def _close(self, connection: psycopg.Connection | None) -> None:
        if connection:
            connection.close()
            self._last_loans.pop(connection, None)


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
