"""Telling a database that can't serve from a bug, so that the answer can say which it is."""

import logging
import sqlite3
import time

from django.db import Error, InterfaceError, OperationalError, connection

from core.errors import Unavailable

log = logging.getLogger(__name__)

RETRY_SECONDS = 10
READ_ONLY = ("database_read_only", "is read-only, so nothing can be changed or started")
UNREACHABLE = ("database_unavailable", "can't be reached")
FULL = ("database_unavailable", "is out of space")
BUSY = ("database_unavailable", "is too busy")

_BY_SQLITE_CODE = {
    sqlite3.SQLITE_READONLY: READ_ONLY,
    sqlite3.SQLITE_CANTOPEN: UNREACHABLE,
    sqlite3.SQLITE_IOERR: UNREACHABLE,
    sqlite3.SQLITE_FULL: FULL,
    sqlite3.SQLITE_BUSY: BUSY,
}
# By the start of PostgreSQL's SQLSTATE. 08 is a broken connection, and 57P a server that stops or starts.
_BY_SQLSTATE = {"25006": READ_ONLY, "08": UNREACHABLE, "57P": UNREACHABLE, "53100": FULL, "53300": BUSY}


def refusal_for(error: BaseException) -> Unavailable | None:
    """None unless the error is the database's own state. Only the log gets its text, which can name hosts."""
    if not isinstance(error, Error) or (fault := _fault(error)) is None:
        return None
    code, state = fault
    log.error("The database %s: %s", state, error)
    # After a failover, a connection that is kept would stay with the standby.
    if connection.in_atomic_block:
        connection.close_at = time.monotonic()
    else:
        connection.close()
    return Unavailable(code, f"gpuplane's database {state}. Try again later, or tell your hoster.")


def is_read_only(error: Error) -> bool:
    return _fault(error) == READ_ONLY


def _fault(error: Error) -> tuple[str, str] | None:
    cause = error.__cause__
    if isinstance(cause, sqlite3.Error):
        # The low byte is the primary code.
        return _BY_SQLITE_CODE.get(getattr(cause, "sqlite_errorcode", 0) & 0xFF)
    if sqlstate := getattr(cause, "sqlstate", None):
        return next((fault for start, fault in _BY_SQLSTATE.items() if sqlstate.startswith(start)), None)
    # Without a SQLSTATE, the server never answered.
    return UNREACHABLE if isinstance(error, OperationalError | InterfaceError) else None
