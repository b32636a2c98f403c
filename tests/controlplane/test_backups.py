import sqlite3
import stat
from contextlib import closing
from types import SimpleNamespace

import pytest

from controlplane import backups


@pytest.fixture
def database(tmp_path, monkeypatch):
    path = tmp_path / "gpuplane.sqlite3"
    monkeypatch.setattr(backups, "connection", SimpleNamespace(vendor="sqlite", settings_dict={"NAME": path}))
    with closing(sqlite3.connect(path, isolation_level=None)) as running:
        running.executescript(
            "PRAGMA journal_mode=WAL; CREATE TABLE gpus_gpudevice AS SELECT 'first' AS name"
        )
        yield SimpleNamespace(path=path, execute=running.execute)


def names(path):
    with closing(sqlite3.connect(path)) as opened:
        return [name for (name,) in opened.execute("SELECT name FROM gpus_gpudevice")]


def test_a_backup_has_what_is_still_in_the_log_and_a_restore_keeps_what_it_replaces(database, tmp_path):
    backups.back_up(tmp_path / "backup")
    database.execute("INSERT INTO gpus_gpudevice VALUES ('later')")

    replaced = backups.restore(tmp_path / "backup")

    assert names(database.path) == ["first"]
    assert names(replaced) == ["first", "later"]
    for path in (tmp_path / "backup", database.path):
        assert stat.S_IMODE(path.stat().st_mode) == 0o600


@pytest.mark.parametrize("content", [None, b"", b"not a database"])
def test_a_file_that_is_no_backup_is_refused_and_the_database_stays(database, tmp_path, content):
    if content is not None:
        (tmp_path / "backup").write_bytes(content)
    with pytest.raises(backups.BackupError, match="not a sound gpuplane database"):
        backups.restore(tmp_path / "backup")
    assert names(database.path) == ["first"]


def test_a_backup_overwrites_nothing_and_names_a_place_it_cannot_write(database, tmp_path):
    with pytest.raises(backups.BackupError, match="exists"):
        backups.back_up(database.path)
    with pytest.raises(backups.BackupError, match=r"Cannot write .*missing/backup"):
        backups.back_up(tmp_path / "missing" / "backup")
