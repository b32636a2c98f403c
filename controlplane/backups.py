"""Backups of the SQLite database. PostgreSQL has pg_dump and pg_restore."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from django.db import connection
from django.utils import timezone


class BackupError(Exception):
    """Nothing was changed. The message is for the user."""


def back_up(destination: Path) -> None:
    """Write a consistent copy, also while gpuplane runs. Copying the file would miss what is in its log."""
    database = _database()
    _require_ours(database)
    if destination.exists():
        raise BackupError(f"{destination} exists. Choose another name.")
    draft = destination.with_name(f".{destination.name}.{os.getpid()}")
    try:
        draft.touch(mode=0o600)
        with closing(sqlite3.connect(database, timeout=30)) as source:
            source.execute("VACUUM INTO ?", [str(draft)])
        draft.replace(destination)
    except (OSError, sqlite3.Error) as error:
        raise BackupError(f"Cannot write {destination}: {error}") from error
    finally:
        draft.unlink(missing_ok=True)


def restore(backup: Path) -> Path | None:
    """Make the backup the database. If there was one before, returns where it was put aside."""
    database = _database()
    _require_ours(backup)
    if database.exists() and backup.samefile(database):
        raise BackupError(f"{backup} is the database itself.")
    replaced = database.with_name(f"{database.name}.replaced-{timezone.now():%Y%m%d-%H%M%S-%f}")
    # Moved as they are, since a damaged database may not open. A log left behind would corrupt the new one.
    for suffix in ("", "-wal", "-shm"):
        if (part := Path(f"{database}{suffix}")).exists():
            part.rename(f"{replaced}{suffix}")
    database.touch(mode=0o600)
    with closing(_read_only(backup)) as source:
        source.execute("VACUUM INTO ?", [str(database)])
    return replaced if replaced.exists() else None


def _database() -> Path:
    if connection.vendor != "sqlite":
        raise BackupError(
            "The database is PostgreSQL: use pg_dump and pg_restore, as docs/operations.md shows."
        )
    return Path(connection.settings_dict["NAME"])


def _read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=30)


def _require_ours(path: Path) -> None:
    try:
        with closing(_read_only(path)) as database:
            database.execute("SELECT 1 FROM gpus_gpudevice LIMIT 1")
            (verdict,) = database.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        verdict = str(error)
    if verdict != "ok":
        raise BackupError(f"{path} is not a sound gpuplane database: {verdict}.")
