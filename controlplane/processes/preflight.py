"""What a process checks before it starts, so that a missing or wrong setting is named at once."""

import difflib
import logging
import os
import ssl
from typing import Any

import redis
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.management.base import BaseCommand
from django.db import connection
from django.db.migrations.executor import MigrationExecutor

from controlplane import environment, keys
from controlplane.processes.process import StartError
from core import redis_clients

logger = logging.getLogger(__name__)

REQUIRED = ("GPUPLANE_SECRET_KEY", "GPUPLANE_ENCRYPTION_KEYS", "REDIS_URL")


class RoleCommand(BaseCommand):
    """A command that runs one of gpuplane's processes."""

    requires_system_checks = []

    def execute(self, *args: Any, **options: Any) -> str | None:
        warn_of_unknown_settings()
        require_secrets()
        require_migrated_database()
        keys.require_right_keys()
        connection.close()
        # Running work needs no Redis, so its absence must not keep admission from starting.
        if problem := redis_problem():
            logger.warning("%s Nothing is placed until it answers.", problem)
        return super().execute(*args, **options)


def warn_of_unknown_settings() -> None:
    for name in sorted(os.environ.keys() - environment.KNOWN):
        if name.startswith("GPUPLANE_"):
            near = difflib.get_close_matches(name, environment.KNOWN, n=1, cutoff=0.85)
            logger.warning("%s is not a setting.%s", name, f" Did you mean {near[0]}?" if near else "")


def require_secrets() -> None:
    if missing := [name for name in REQUIRED if not environment.secret(name)]:
        raise ImproperlyConfigured(
            f"Not set: {', '.join(missing)}. `gpuplane init` makes the keys in {environment.STATE_DIR}, "
            "and `gpuplane serve` also runs a Redis."
        )


def require_migrated_database() -> None:
    executor = MigrationExecutor(connection)
    if executor.migration_plan(executor.loader.graph.leaf_nodes()):
        raise StartError("The database is not up to date. Run `gpuplane migrate`.")


def redis_problem() -> str:
    try:
        with redis_clients.client(settings.REDIS_URL, timeout=3) as server:
            server.ping()
    except (redis.RedisError, ValueError, TypeError) as error:
        return f"Cannot use the Redis in REDIS_URL: {str(error).rstrip('.')}.{_advice(error.__context__)}"
    return ""


def _advice(cause: BaseException | None) -> str:
    if isinstance(cause, ssl.SSLCertVerificationError):
        return (
            " Use the host name that is on its certificate, and name a private CA with ?ssl_ca_certs=PATH."
            " ?ssl_cert_reqs=none turns the check off."
        )
    if isinstance(cause, FileNotFoundError | PermissionError | IsADirectoryError):
        return " A file that it names, such as that of ssl_ca_certs, can't be read."
    return ""
