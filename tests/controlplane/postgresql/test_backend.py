"""The backend on a real PostgreSQL, reached directly and through a real PgBouncer."""

import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import environ
import psycopg
import pytest
from django.db import Error, OperationalError, connections, transaction

from core import database_faults
from tests.live import unique, wait_for

SIZE = 3


class Database:
    """One process's view of a new database, and `admin`, which looks at it from outside."""

    def __init__(self, url, admin):
        self.url, self.admin, self.alias = url, admin, admin.info.dbname

    @property
    def connection(self):
        return connections[self.alias]

    def atomic(self):
        return transaction.atomic(self.alias)

    def ask(self, sql):
        with self.connection.cursor() as cursor:
            cursor.execute(sql)
            return cursor.fetchone()[0]

    def sessions(self, select="pid", where="true"):
        others = (
            "datname = current_database() AND pid != pg_backend_pid() AND backend_type = 'client backend'"
        )
        return self.admin.execute(
            f"SELECT {select} FROM pg_stat_activity WHERE {others} AND {where}"
        ).fetchall()

    @contextmanager
    def blocked(self, count, work=lambda database: database.ask("SELECT pg_advisory_xact_lock_shared(1)")):
        """So many threads do work that can't end before the block does."""
        self.admin.execute("SELECT pg_advisory_lock(1)")
        with ThreadPoolExecutor(count) as threads:
            working = [threads.submit(work, self) for _ in range(count)]
            try:
                yield
            finally:
                self.admin.execute("SELECT pg_advisory_unlock(1)")
        for each in working:
            each.result()

    def wait_until_blocked(self, count):
        wait_for(lambda: len(self.sessions(where="wait_event = 'advisory'")) == count)


@pytest.fixture(params=["postgresql", "pgbouncer"])
def database(request, postgresql, django_db_blocker, settings, monkeypatch):
    settings.GPUPLANE_DATABASE_CONNECTIONS = SIZE
    name = unique("backend")
    with psycopg.connect(postgresql.create_database(name), autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE \"{name}\" SET TimeZone = 'Asia/Kathmandu'")
        database = Database(request.getfixturevalue(request.param).url(name), admin)
        config = environ.Env.db_url_config(database.url) | {"ENGINE": "controlplane.postgresql"}
        config = connections.configure_settings({"default": config | {"CONN_MAX_AGE": 600}})["default"]
        monkeypatch.setitem(connections.settings, name, config)
        with django_db_blocker.unblock(), closing(database.connection):
            yield database


def read_all(database, sql):
    with closing(database.connection.chunked_cursor()) as cursor:
        cursor.execute(sql, ())
        while rows := cursor.fetchmany(700):
            yield from rows


def test_a_frozen_transaction_loses_its_locks_after_a_lease_and_its_thread_can_go_on(database, settings):
    settings.GPUPLANE_LEASE_SECONDS = 1

    with pytest.raises(Error), database.atomic():
        database.ask("SELECT pg_advisory_xact_lock(1)")
        wait_for(lambda: database.admin.execute("SELECT pg_try_advisory_lock(1)").fetchone()[0])

    assert database.ask("SELECT 7") == 7


def test_a_timeout_in_the_urls_own_options_outranks_ours(database):
    database.connection.settings_dict["PORT"] = database.admin.info.port
    database.connection.settings_dict["OPTIONS"] = {"options": "-c idle_in_transaction_session_timeout=77s"}

    with database.atomic():
        assert database.ask("SHOW idle_in_transaction_session_timeout") == "77s"


@pytest.mark.parametrize("database", ["pgbouncer"], indirect=True)
def test_the_next_client_of_a_pooled_session_finds_nothing_of_ours(database):
    state = """SELECT ARRAY[
        pg_backend_pid()::text, current_setting('idle_in_transaction_session_timeout'), current_setting('TimeZone'),
        (SELECT count(*) FROM pg_cursors)::text, (SELECT count(*) FROM pg_prepared_statements)::text
    ]"""
    reading = read_all(database, "SELECT generate_series(1, 5000)")
    next(reading)
    with database.atomic():
        session, *ours = [database.ask(state) for _ in range(10)][-1]

    with psycopg.connect(database.url) as stranger:
        assert stranger.execute(state).fetchone()[0] == [session, "0", "Asia/Kathmandu", "0", "0"]
        # The stranger keeps that session, so these run in another.
        assert (len(list(reading)), database.ask("SHOW TimeZone")) == (4999, "UTC")
    assert ours == ["30s", "UTC", "0", "0"]


def test_many_threads_share_a_few_connections_and_never_a_transaction(database):
    database.admin.execute("CREATE TABLE written (number int)")

    def work(number):
        with database.atomic():
            session = database.ask(f"INSERT INTO written VALUES ({number}) RETURNING pg_backend_pid()")
            assert database.ask("SELECT pg_backend_pid()") == session
            transaction.set_rollback(number % 2 == 1, database.alias)
        return {session, database.ask("SELECT pg_backend_pid()")}

    with ThreadPoolExecutor(12) as threads:
        sessions = set().union(*threads.map(work, range(200)))

    assert len(sessions) <= SIZE
    assert database.ask("SELECT array_agg(number ORDER BY number) FROM written") == list(range(0, 200, 2))


def after_a_statement(database, wait):
    database.ask("SELECT 1")
    wait()


def after_a_failed_transaction(database, wait):
    with pytest.raises(Error), database.atomic():
        database.ask("SELECT 1 / 0")
    wait()


def in_a_commit_hook(database, wait):
    with database.atomic():
        transaction.on_commit(wait, database.alias)


def in_a_hook_without_a_transaction(database, wait):
    transaction.on_commit(wait, database.alias)


def between_rows(database, wait):
    for _ in read_all(database, "SELECT 1"):
        wait()


@pytest.mark.parametrize(
    "work",
    [
        after_a_statement,
        after_a_failed_transaction,
        in_a_commit_hook,
        in_a_hook_without_a_transaction,
        between_rows,
    ],
)
def test_a_thread_that_waits_for_something_else_keeps_no_connection(database, work):
    everyone, met = threading.Barrier(SIZE + 1, timeout=60), []

    with ThreadPoolExecutor(everyone.parties) as threads:
        list(
            threads.map(
                lambda _: work(database, lambda: met.append(everyone.wait())), range(everyone.parties)
            )
        )

    assert len(met) == everyone.parties


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_an_outage_that_is_met_inside_a_transaction_ends_its_connection_and_loses_no_hook(database):
    sessions = []
    with database.atomic():
        sessions.append(database.ask("SELECT pg_backend_pid()"))
        transaction.on_commit(
            lambda: sessions.append(database.ask("SELECT pg_backend_pid()")), database.alias
        )
        database.connection.close_at = 0

    assert len(set(sessions)) == 2


def test_a_thread_that_gets_no_connection_says_that_the_database_is_busy(database, settings, monkeypatch):
    with database.blocked(SIZE):
        database.wait_until_blocked(SIZE)
        monkeypatch.setattr(database.connection.shared, "_wait_seconds", 0)
        with pytest.raises(OperationalError, match="GPUPLANE_DATABASE_CONNECTIONS") as raised:
            database.ask("SELECT 1")

    assert "too busy" in database_faults.refusal_for(raised.value).message
    assert database.ask("SELECT 7") == 7


def test_long_reads_leave_a_connection_for_other_work(database):
    def export(database):
        return list(read_all(database, "SELECT pg_advisory_xact_lock_shared(1)"))

    with database.blocked(2 * SIZE, export):
        database.wait_until_blocked(SIZE - 2)
        with database.atomic():
            assert database.ask("SELECT 7") == 7


def test_transactions_that_wait_for_a_lock_leave_a_connection_for_reads(database):
    def write(database):
        with database.atomic():
            database.ask("SELECT pg_advisory_xact_lock_shared(1)")

    with database.blocked(2 * SIZE, write):
        database.wait_until_blocked(SIZE - 1)
        wait_for(lambda: len(database.connection.shared._waiting) == SIZE + 1)
        assert database.ask("SELECT 7") == 7


@pytest.mark.parametrize("count", [0, 3])
def test_a_long_read_gives_the_values_that_a_plain_one_does(database, count):
    values = """number, NULL::text, '', 'é%%', 2.50, true, md5('a')::uuid, '{"a": [1]}'::jsonb, '\\x00'::bytea,
        '2026-03-29 01:30:00.12+02'::timestamptz, '2026-03-29'::date, '1 day 2 s'::interval, ARRAY[1, 2]"""
    sql = f"SELECT {values} FROM generate_series(1, {count}) number"
    with database.connection.cursor() as cursor:
        cursor.execute(sql, ())
        plain = cursor.fetchall()

    spooled = []
    for row in read_all(database, sql):
        database.connection.close()
        spooled.append(row)

    assert (repr(spooled), len(plain)) == (repr(plain), count)


@pytest.mark.parametrize("in_transaction", [False, True])
def test_a_long_read_is_fetched_in_batches_and_takes_flat_memory(database, in_transaction):
    rows, width = 20_000, 1000
    sql = f"SELECT number, current_query(), repeat('x', {width}) FROM generate_series(1, {rows}) number"
    with ExitStack() as stack:
        if in_transaction:
            stack.enter_context(database.atomic())
        tracemalloc.start()
        stack.callback(tracemalloc.stop)

        for expected, (number, statement, _) in zip(range(1, rows + 1), read_all(database, sql), strict=True):
            assert (number, statement[:5]) == (expected, "FETCH")

        assert tracemalloc.get_traced_memory()[1] < rows * width / 2


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_a_connection_that_the_server_ended_while_it_was_idle_fails_no_statement(database):
    first = database.ask("SELECT pg_backend_pid()")
    database.sessions("pg_terminate_backend(pid, 60000)")

    assert database.ask("SELECT pg_backend_pid()") != first


@pytest.mark.parametrize("database", ["postgresql"], indirect=True)
def test_failures_to_connect_use_up_no_turn_and_closing_leaves_no_connection(database, postgresql):
    allow = f'ALTER DATABASE "{database.alias}" ALLOW_CONNECTIONS'
    with psycopg.connect(postgresql.url(), autocommit=True) as server:
        server.execute(f"{allow} false")
        for _ in range(SIZE + 1):
            with pytest.raises(OperationalError, match="not currently accepting connections"):
                database.ask("SELECT 1")
        server.execute(f"{allow} true")

    with database.blocked(SIZE):
        database.wait_until_blocked(SIZE)
    database.connection.close()

    wait_for(lambda: database.sessions() == [])
