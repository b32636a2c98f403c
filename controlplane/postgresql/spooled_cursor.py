"""What `QuerySet.iterator()` reads from outside a transaction.

Django would declare a cursor WITH HOLD. That lives in a session, which PgBouncer gives to another client between two
fetches, and it would take a connection for as long as an export runs.
"""

import marshal
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import Any

from django.db.backends.utils import CursorWrapper
from psycopg.adapt import Transformer
from psycopg.pq import Format
from psycopg.pq.abc import PGresult

BATCH_ROWS = 2000
IN_MEMORY_BYTES = 1024 * 1024

Row = tuple[Any, ...]


class SpooledCursor:
    """Copies the whole result to a temporary file in one transaction, a batch at a time, and parses it afterwards."""

    def __init__(self, cursor_in_transaction: Callable[[], AbstractContextManager[CursorWrapper]]) -> None:
        self._cursor_in_transaction = cursor_in_transaction
        self._file = SpooledTemporaryFile(IN_MEMORY_BYTES)  # noqa: SIM115
        self._rows: Iterator[Row] = iter(())

    def execute(self, sql: str, params: Any) -> None:
        sizes: list[int] = []
        with self._cursor_in_transaction() as cursor:
            cursor.execute(f"DECLARE spooled NO SCROLL CURSOR FOR {sql}", params)
            while not sizes or cursor.rowcount == BATCH_ROWS:
                cursor.execute(f"FETCH {BATCH_ROWS} FROM spooled")
                sizes.append(self._file.write(marshal.dumps(_columns_of(cursor.pgresult))))
            parser = Transformer(cursor.cursor)
            parser.set_loader_types([column.type_code for column in cursor.description], Format.TEXT)
        self._rows = map(parser.load_sequence, self._read_back(sizes))

    def fetchmany(self, count: int) -> list[Row]:
        return list(islice(self._rows, count))

    def close(self) -> None:
        self._file.close()

    def _read_back(self, sizes: list[int]) -> Iterator[Row]:
        self._file.seek(0)
        for size in sizes:
            yield from zip(*marshal.loads(self._file.read(size)), strict=True)


def _columns_of(result: PGresult) -> list[list[bytes | None]]:
    """As PostgreSQL sent them. Storing parsed values would take longer than the query."""
    value_at, rows = result.get_value, range(result.ntuples)
    return [[value_at(row, column) for row in rows] for column in range(result.nfields)]
