import os
from typing import Any

from celery.signals import task_prerun
from django.core.management.base import CommandParser
from django.db import close_old_connections
from django.utils.module_loading import import_string

from controlplane.processes.preflight import RoleCommand

# Placement keeps each cluster's snapshot in memory, so its tasks share one process.
POOLS = {"placement": ("threads", 8), "default": ("prefork", 4)}


def drop_broken_connections(**_: Any) -> None:
    """Tasks share their database connections, as requests do."""
    close_old_connections()


class Command(RoleCommand):
    help = "Run one queue's tasks: `placement` has the passes, `default` has pools, clouds and sweeps."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--queue", choices=POOLS, default="default")
        parser.add_argument("--concurrency", type=int, help="tasks at a time (placement: 8, default: 4)")

    def handle(self, *, queue: str, concurrency: int | None, **options: Any) -> None:
        pool, usual_concurrency = POOLS[queue]
        os.environ["CELERY_SKIP_CHECKS"] = "1"
        task_prerun.connect(drop_broken_connections)
        import_string("controlplane.celery.app").start(
            [
                "--quiet",
                "worker",
                f"--queues={queue}",
                f"--pool={pool}",
                f"--concurrency={concurrency or usual_concurrency}",
                f"--hostname={queue}-{os.getpid()}@%h",
                "--loglevel=INFO",
                "--without-gossip",
                "--without-mingle",
                "--without-heartbeat",
            ]
        )
