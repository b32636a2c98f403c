import os
from typing import Any

from django.utils.module_loading import import_string

from controlplane.processes.preflight import RoleCommand


class Command(RoleCommand):
    help = "Schedule the passes, reconciles and sweeps."

    def handle(self, **options: Any) -> None:
        os.environ["CELERY_SKIP_CHECKS"] = "1"
        # Due times are columns in the database, so beat needs no schedule file that a crash could corrupt.
        import_string("controlplane.celery.app").start(
            ["--quiet", "beat", "--scheduler=celery.beat:Scheduler", "--loglevel=INFO"]
        )
