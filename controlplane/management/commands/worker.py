import os
import sys
from contextlib import nullcontext
from typing import Any

from celery.signals import task_prerun
from django.core.management.base import CommandParser
from django.db import close_old_connections
from django.utils.module_loading import import_string

from controlplane.processes.heartbeat import start_heartbeat
from controlplane.processes.preflight import RoleCommand
from core import jobs, watchdog
from tenants.delivery import senders

# A queue's tasks share one process: placement keeps each cluster's snapshot in memory, and default its lanes.
THREADS = {"placement": 8, "default": jobs.THREADS}
# Messages that Celery may fetch ahead for each thread. Beat sends one for every due job, also for those that wait in
# a full lane, and others must not queue behind them.
PREFETCH = {"placement": 4, "default": 100}
# After each query, a pass may wait this long for a thread that reloads a cluster. Python's default is five times that.
SWITCH_SECONDS = 0.001


def drop_broken_connections(**_: Any) -> None:
    """Tasks share their database connections, as requests do."""
    close_old_connections()


class Command(RoleCommand):
    help = (
        "Run one queue's tasks: `placement` has the passes, `default` has pools, clouds, webhooks and mail."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--queue", choices=THREADS, default="default")
        parser.add_argument("--concurrency", type=int, help="tasks at a time (placement: 8, default: 12)")

    def handle(self, *, queue: str, concurrency: int | None, **options: Any) -> None:
        threads = jobs.lanes.threads = concurrency or THREADS[queue]
        os.environ["CELERY_SKIP_CHECKS"] = "1"
        if queue == "placement":
            sys.setswitchinterval(SWITCH_SECONDS)
        task_prerun.connect(drop_broken_connections)
        start_heartbeat(f"worker-{queue}")
        with senders.running() if queue == "default" else nullcontext(), watchdog.watching("taking tasks"):
            self._run_tasks(queue, threads)

    def _run_tasks(self, queue: str, threads: int) -> None:
        import_string("controlplane.celery.app").start(
            [
                "--quiet",
                "worker",
                f"--queues={queue}",
                "--pool=threads",
                f"--concurrency={threads}",
                f"--prefetch-multiplier={PREFETCH[queue]}",
                f"--hostname={queue}-{os.getpid()}@%h",
                "--loglevel=INFO",
                "--without-gossip",
                "--without-mingle",
                "--without-heartbeat",
            ]
        )
