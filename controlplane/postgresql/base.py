"""A thread has a connection only for one statement or one transaction, and none while it waits for anything else.

So nothing may rely on a session: no SET without LOCAL, no LISTEN, no temporary table and no session's advisory lock.
PgBouncer in transaction mode asks the same.
"""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from weakref import WeakSet

import psycopg
from django.conf import settings
from django.db import transaction
from django.db.backends.postgresql import base
from django.db.backends.utils import CursorWrapper

from controlplane.postgresql.pool import Pool, Use
from controlplane.postgresql.spooled_cursor import SpooledCursor

IDLE_TIMEOUT = "idle_in_transaction_session_timeout"

_pools: dict[tuple[Any, ...], Pool] = {}


class _Cursor(CursorWrapper):
    def close(self) -> None:
        try:
            self.cursor.close()
        finally:
            self.db.open_cursors.discard(self)
            self.db.give_back_if_unused()


class _DebugCursor(_Cursor, base.CursorDebugWrapper):
    pass


class DatabaseWrapper(base.DatabaseWrapper):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.open_cursors: WeakSet[CursorWrapper] = WeakSet()
        self._is_connecting = False
        self._use = Use.STATEMENT
        self._thread = threading.get_ident()

    @property
    def shared(self) -> Pool:
        key = (self.alias, *(self.settings_dict[part] for part in ("HOST", "PORT", "NAME")))
        return _pools.get(key) or _pools.setdefault(key, _new_pool(self.settings_dict["CONN_MAX_AGE"]))

    def connect(self) -> None:
        self._is_connecting = True
        try:
            with self._closing_on_failure():
                super().connect()
        finally:
            self._is_connecting = False

    def get_new_connection(self, conn_params: dict[str, Any]) -> psycopg.Connection:
        return self.shared.borrow(partial(super().get_new_connection, conn_params), self._use)

    def give_back_if_unused(self) -> None:
        is_in_use = self._is_connecting or self.open_cursors or not self.autocommit
        # The garbage collector may close a cursor in any thread.
        if self.connection is None or is_in_use or threading.get_ident() != self._thread:
            return
        connection, self.connection = self.connection, None
        self.shared.give_back(connection)
        # Not `close`, which would forget the commit hooks.
        if self.close_at is not None and time.monotonic() >= self.close_at:
            self.shared.close_idle()

    def close(self) -> None:
        """Closes the idle ones too: callers are about to fork, have finished, or have met a failover."""
        super().close()
        self.shared.close_idle()

    def _close(self) -> None:
        self.open_cursors.clear()
        self.shared.discard(self.connection)

    def get_autocommit(self) -> bool:
        # Django would connect in order to answer.
        return self.connection is None or self.autocommit

    def set_autocommit(self, autocommit: bool, *args: Any, **options: Any) -> None:
        """`atomic` turns it off to begin a transaction, and on again once that has ended."""
        with (
            self._closing_on_failure(),
            self._borrowing_for(Use.STATEMENT if autocommit else Use.TRANSACTION),
        ):
            super().set_autocommit(autocommit, *args, **options)
            if not autocommit:
                self._limit_idling()
        self.give_back_if_unused()

    def run_and_clear_commit_hooks(self) -> None:
        # A hook may wait for Redis.
        self.give_back_if_unused()
        super().run_and_clear_commit_hooks()

    def make_cursor(self, cursor: Any) -> CursorWrapper:
        self.open_cursors.add(wrapped := _Cursor(cursor, self))
        return wrapped

    def make_debug_cursor(self, cursor: Any) -> Any:
        self.open_cursors.add(wrapped := _DebugCursor(cursor, self))
        return wrapped

    def chunked_cursor(self) -> Any:
        return (
            SpooledCursor(self._cursor_in_transaction) if self.get_autocommit() else super().chunked_cursor()
        )

    @contextmanager
    def _cursor_in_transaction(self) -> Iterator[CursorWrapper]:
        with self._borrowing_for(Use.LONG_READ), transaction.atomic(self.alias), self.cursor() as cursor:
            yield cursor

    @contextmanager
    def _borrowing_for(self, use: Use) -> Iterator[None]:
        outer, self._use = self._use, max(use, self._use)
        try:
            yield
        finally:
            self._use = outer

    def _limit_idling(self) -> None:
        """A frozen process must not keep its row locks for longer than its lease."""
        if IDLE_TIMEOUT not in self.settings_dict["OPTIONS"].get("options", ""):
            with self.wrap_database_errors:
                self.connection.execute(f"SET LOCAL {IDLE_TIMEOUT} = '{settings.GPUPLANE_LEASE_SECONDS}s'")

    @contextmanager
    def _closing_on_failure(self) -> Iterator[None]:
        """Or the thread would keep a connection that is half set up."""
        try:
            yield
        except BaseException:
            if self.connection is not None:
                self.close()
            raise


def _new_pool(life_seconds: int) -> Pool:
    # Those who have the connections may be waiting for a frozen process's locks, which last for one lease.
    wait_seconds = 2 * settings.GPUPLANE_LEASE_SECONDS
    return Pool(settings.GPUPLANE_DATABASE_CONNECTIONS, life_seconds=life_seconds, wait_seconds=wait_seconds)
