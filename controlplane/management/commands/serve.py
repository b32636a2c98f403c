import secrets
import shutil
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from django.conf import settings
from django.contrib.auth import get_user_model
from django.core.management import call_command
from django.core.management.base import BaseCommand
from django.db import connections

from controlplane.environment import STATE_DIR, secret_path, text
from controlplane.processes import programs
from controlplane.processes.ports import free_port, is_web_ready
from controlplane.processes.preflight import redis_problem
from controlplane.processes.process import Process, StartError, start_all, stop_all
from controlplane.processes.redis import CONFIG_NAME, private_redis
from controlplane.processes.roles import ROLES, gpuplane_command
from controlplane.processes.secrets import write_private
from controlplane.processes.supervisor import sole_use_of, supervise, until_signalled
from controlplane.processes.web import require_free_addresses


class Command(BaseCommand):
    help = "Run all of gpuplane on this machine, with a Redis of its own unless REDIS_URL is set."
    requires_system_checks = []

    def handle(self, **options: Any) -> None:
        with until_signalled(), sole_use_of(STATE_DIR), ExitStack() as cleanup:
            require_free_addresses()
            call_command("init", stdout=self.stdout)
            redis = [own_redis()] if needs_own_redis() else []
            if not redis and (problem := redis_problem()):
                raise StartError(problem)
            roles = {name: Process(name, gpuplane_command(*command)) for name, command in ROLES.items()}
            roles["web"].is_ready = lambda: is_web_ready(
                settings.GPUPLANE_BIND, settings.GPUPLANE_ADMISSION_BIND
            )
            for stage in (redis, list(roles.values())):
                cleanup.callback(stop_all, stage)
                start_all(stage)
            self.announce()
            connections.close_all()
            supervise([*redis, *roles.values()])

    def announce(self) -> None:
        # First, since `serve` ends if this query fails, and then must not have said that it serves.
        has_users = get_user_model().objects.exists()
        self.stdout.write(
            f"gpuplane is serving {settings.GPUPLANE_URL}/admin/, with its state in {STATE_DIR}"
        )
        if not has_users:
            self.stdout.write("There is no user yet. Create the first with: gpuplane createsuperuser")
        self.stdout.flush()


def needs_own_redis() -> bool:
    """A REDIS_URL file beside our own configuration is the one that the last run wrote."""
    return not text("REDIS_URL") and (not settings.REDIS_URL or (STATE_DIR / CONFIG_NAME).exists())


def own_redis() -> Process:
    process, url = private_redis(redis_program(), STATE_DIR, free_port(), secrets.token_hex(24))
    write_private(secret_path("REDIS_URL"), url + "\n")
    return process


def redis_program() -> Path:
    if installed := shutil.which("redis-server"):
        return Path(installed)
    try:
        return programs.find("redis-server")
    except StartError as error:
        raise StartError(f"{error} Or set REDIS_URL, or put redis-server on PATH.") from error
