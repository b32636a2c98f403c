"""A disk that is nearly full, and one that takes no write at all. No real disk is filled."""

import random
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
from psycopg import sql

from benchmarks import meters
from benchmarks.soak.stage import DATABASE_OUTAGES, OUTAGES, Stage
from benchmarks.soak.striking import Missed, Targets, confirm, connect, insist
from controlplane.processes.process import Process
from controlplane.processes.spool import IN_MEMORY_BYTES
from controlplane.sandbox.waiting import wait_for

# A sequence counts the failures, since it alone outlasts their rollback.
NEARLY_FULL = """
    CREATE SCHEMA IF NOT EXISTS soak;
    CREATE TABLE IF NOT EXISTS soak.disk AS SELECT 0::float AS share_failing;
    CREATE SEQUENCE IF NOT EXISTS soak.failures;
    CREATE OR REPLACE FUNCTION soak.find_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF random() < (SELECT share_failing FROM soak.disk) THEN
            PERFORM nextval('soak.failures');
            RAISE disk_full USING MESSAGE = 'could not extend file: No space left on device';
        END IF;
        RETURN NULL;
    END $$"""
TRIGGER = """
    CREATE OR REPLACE TRIGGER soak_disk BEFORE INSERT OR UPDATE ON {}
    FOR EACH STATEMENT EXECUTE FUNCTION soak.find_room()"""


def prepare(database_url: str) -> None:
    """Before any fault, because adding a trigger locks its table."""
    with connect(database_url) as database:
        database.execute(NEARLY_FULL)
        for (table,) in database.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'"):
            database.execute(sql.SQL(TRIGGER).format(sql.Identifier(str(table))))


def fail_some_writes(targets: Targets, chance: random.Random) -> None:
    """A table that can't grow fails the statements that need a new page, and others go through."""
    with targets.holding("postgresql"), connect(targets.stage.database_url) as database:

        def failures() -> int:
            [(count,)] = database.execute("SELECT last_value + is_called::int FROM soak.failures")
            return int(str(count))

        before = failures()
        database.execute("UPDATE soak.disk SET share_failing = %s", [chance.uniform(0.05, 0.5)])
        try:
            time.sleep(chance.uniform(3, 10))
            confirm(lambda: failures() > before, "a statement to find no room")
        finally:
            database.execute("UPDATE soak.disk SET share_failing = 0")
        targets.struck["statements without room"] += failures() - before


def fail_every_write(targets: Targets, chance: random.Random) -> None:
    """PostgreSQL can't write its log, so it panics, fails to recover and exits."""
    stage = targets.stage
    postgresql, web = stage.product.processes["postgresql"], stage.replicas("web")[-1]
    with targets.holding("postgresql", web.name):
        # With no other fault on either, only the disk can be what fails these.
        insist(web.start)
        confirm(lambda: _can_commit(stage) and _can_buffer(stage), "writes to work before the disk is full")
        with ExitStack() as full:
            for process in stage.product.roles:
                full.enter_context(unable_to_write(process))
            if _can_buffer(stage):
                raise Missed("Web could still write a temporary file.")
            full.enter_context(unable_to_write(postgresql))
            if _can_commit(stage):
                raise Missed("PostgreSQL could still commit.")
            time.sleep(chance.uniform(2, 6))
        insist(postgresql.start)
    targets.struck["disks that failed a commit and a temporary file"] += 1


@contextmanager
def unable_to_write(process: Process) -> Iterator[None]:
    """Every write to a file by it or its descendants fails with EFBIG. Pipes and sockets still work."""
    usual = _size_limit("self")
    assert usual
    try:
        _limit_file_size(process, "0")
        yield
    finally:
        _limit_file_size(process, usual)


def _limit_file_size(process: Process, limit: str) -> None:
    def is_set() -> bool:
        """Children that were forked meanwhile have the old limit."""
        members = meters.family(pid) if (pid := process.pid) else ()
        left = [member for member in members if _size_limit(member) not in (None, limit)]
        for member in left:
            # As the process's own user, who may move a soft limit with no privilege.
            command = ["prlimit", f"--pid={member}", f"--fsize={limit}:"]
            subprocess.run(command, capture_output=True, timeout=60, **process.popen_options)
        return not left

    wait_for(is_set, f"{process.name} to have a file size limit of {limit}", timeout=120)


def _size_limit(pid: int | str) -> str | None:
    with suppress(FileNotFoundError, ProcessLookupError, IndexError):
        return Path(f"/proc/{pid}/limits").read_text().partition("Max file size")[2].split()[0]
    return None


def _can_commit(stage: Stage) -> bool:
    with suppress(*DATABASE_OUTAGES), connect(stage.database_url) as database:
        database.execute("UPDATE soak.disk SET share_failing = 0")
        return True
    return False


def _can_buffer(stage: Stage) -> bool:
    """Web puts a body of this size in a temporary file before it looks at the request."""
    url, body = f"{stage.product.urls[-1]}/healthz", bytes(2 * IN_MEMORY_BYTES)
    with suppress(*OUTAGES):
        return httpx.request("GET", url, content=body, timeout=60, trust_env=False).is_success
    return False
