import os
from typing import Any

from django.utils.module_loading import import_string

from controlplane.processes.heartbeat import start_heartbeat
from controlplane.processes.preflight import RoleCommand
from core import watchdog


class Command(RoleCommand):
    help = "Schedule the passes, reconciles and sweeps."

    def handle(self, **options: Any) -> None:
        os.environ["CELERY_SKIP_CHECKS"] = "1"
        start_heartbeat("beat")
        with watchdog.watching("the schedule"):
            import_string("controlplane.celery.app").start(["--quiet", "beat", "--loglevel=INFO"])
