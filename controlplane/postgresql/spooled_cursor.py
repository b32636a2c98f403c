"""What `QuerySet.iterator()` reads from outside a transaction.

Django would declare a cursor WITH HOLD. That lives in a session, which PgBouncer gives to another client between two
fetches, and it would take a connection for as long as an export runs.
"""

import pickle
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from tempfile import SpooledTemporaryFile
from typing import Any

from django.db.backends.utils import CursorWrapper

BATCH_ROWS = 2000
IN_MEMORY_BYTES = 1024 * 1024

Row = tuple[Any, ...]


class SpooledCursor:
    """Reads the whole result in one transaction, a batch at a time, and keeps it in a temporary file."""

    def __init__(self, server_cursor: Callable[[], AbstractContextManager[CursorWrapper]]) -> None:
        self._server_cursor = server_cursor
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._rows: list[Row] = []

    def execute(self, sql: str, params: Any) -> None:
        with self._server_cursor() as cursor:
            cursor.execute(sql, params)
            while batch := cursor.fetchmany(BATCH_ROWS):
                pickle.dump(batch, self._file)
        self._file.seek(0)

    def fetchmany(self, count: int) -> list[Row]:
        with suppress(EOFError):
            while len(self._rows) < count:
                self._rows += pickle.load(self._file)
        rows, self._rows = self._rows[:count], self._rows[count:]
        return rows

    def close(self) -> None:
        self._file.close()
