"""The tests' settings, on PostgreSQL. tests/databases.py starts the server and fills in its address."""

from tests.settings import *  # noqa: F403

DATABASES = {"default": {"ENGINE": "controlplane.postgresql", "NAME": "postgres", "CONN_MAX_AGE": 600}}
