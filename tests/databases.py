"""The database of the tests that run gpuplane in this process."""

import environ
import pytest
from django.db import connection, connections

from controlplane.sandbox.pgbouncer import PgBouncer
from controlplane.sandbox.postgresql import PostgreSQL


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("django_db") or {"django_db_setup", "own_postgresql"} & {
            *item.fixturenames
        }:
            item.add_marker(pytest.mark.database)


def pytest_generate_tests(metafunc):
    if connection.vendor == "postgresql" and metafunc.definition.get_closest_marker("locking"):
        metafunc.parametrize("database_route", ["direct", "pgbouncer"], indirect=True)


def connect_to(server):
    connections.close_all()
    connection.settings_dict["PORT"] = server.port


@pytest.fixture(scope="session")
def own_postgresql(tmp_path_factory):
    with PostgreSQL(tmp_path_factory.mktemp("database") / "postgresql.log") as server:
        yield server
        connections.close_all()


@pytest.fixture(scope="session")
def django_db_modify_db_settings(request):
    """Each worker has a database of its own already, so none needs pytest-django's suffix."""
    if connection.vendor == "postgresql":
        url = request.getfixturevalue("own_postgresql").url()
        connection.settings_dict.update(
            environ.Env.db_url_config(url) | {"ENGINE": connection.settings_dict["ENGINE"]}
        )


@pytest.fixture(scope="session")
def own_pgbouncer(own_postgresql, django_db_setup, tmp_path_factory):
    """It stops before the tests' database is dropped, which its connections would prevent."""
    with PgBouncer(own_postgresql, tmp_path_factory.mktemp("database") / "pgbouncer.log") as server:
        yield server


# A function's own fixture would come after the one that opens its transaction.
@pytest.fixture(scope="class", autouse=True)
def database_route(request):
    if getattr(request, "param", "direct") == "direct":
        yield
        return
    connect_to(request.getfixturevalue("own_pgbouncer"))
    yield
    connect_to(request.getfixturevalue("own_postgresql"))
