"""Backups of the SQLite database. PostgreSQL has pg_dump and pg_restore."""

import os
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from django.db import connection
from django.utils import timezone


class BackupError(Exception):
    """The message is for the user."""


def back_up(destination: Path) -> None:
    """Write a consistent copy, also while gpuplane runs. Copying the file would miss what is in its log."""
    if destination.exists():
        raise BackupError(f"{destination} exists. Choose another name.")
    with _copy_of(_database(), beside=destination) as copy:
        copy.replace(destination)


def restore(backup: Path) -> Path | None:
    """Make the backup the database. If there was one before, returns where it was put aside."""
    database = _database()
    replaced = database.with_name(f"{database.name}.replaced-{timezone.now():%Y%m%d-%H%M%S-%f}")
    with _copy_of(backup, beside=database) as copy:
        # Moved as they are, since a damaged database may not open. A log left behind would spoil the new one.
        for suffix in ("", "-wal", "-shm"):
            if (part := Path(f"{database}{suffix}")).exists():
                part.rename(f"{replaced}{suffix}")
        copy.replace(database)
    return replaced if replaced.exists() else None


@contextmanager
def _copy_of(source: Path, *, beside: Path) -> Iterator[Path]:
    _require_ours(source)
    draft = beside.with_name(f".{beside.name}.{os.getpid()}")
    try:
        draft.touch(mode=0o600)
        with closing(_read_only(source)) as database:
            database.execute("VACUUM INTO ?", [str(draft)])
        # VACUUM INTO does not promise that its output is on the disk.
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        yield draft
    except (OSError, sqlite3.Error) as error:
        raise BackupError(f"Cannot write {beside}: {error}") from error
    finally:
        with suppress(OSError):
            draft.unlink()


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
