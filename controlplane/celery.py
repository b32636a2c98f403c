"""The Celery application and its beat. Redis holds only nudges: every due time is in the database."""

import os
from typing import Any

from celery import Celery
from django.conf import settings

from controlplane.processes.watched_celery import FeedFromEventLoop, WatchedTask
from core import redis_clients

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "controlplane.settings")


def every(seconds: int, task: str) -> dict[str, Any]:
    # Without an expiry, ticks would pile up while the workers are down.
    return {task: {"task": task, "schedule": seconds, "options": {"expires": max(seconds, 10)}}}


def configuration() -> dict[str, Any]:
    return {
        "broker_url": redis_clients.verifying(settings.REDIS_URL),
        "broker_connection_retry_on_startup": True,
        "broker_connection_max_retries": None,
        "broker_transport_options": {"socket_timeout": 5, "socket_connect_timeout": 1, "max_retries": 0},
        "task_ignore_result": True,
        "task_default_queue": "default",
        "task_routes": {"gpuplane.pass*": {"queue": "placement"}},
        "worker_hijack_root_logger": False,
        "worker_enable_remote_control": False,
        # Otherwise Celery reconnects to the database for every task, which costs more than a pass.
        "CELERY_DB_REUSE_MAX": 10_000,
        # Due times are columns in the database, so beat needs no schedule file that a crash could corrupt.
        "beat_scheduler": "controlplane.processes.watched_celery:WatchedScheduler",
        "beat_schedule": {
            **every(2, "gpuplane.passes"),
            **every(2, "gpuplane.pools"),
            **every(10, "gpuplane.reminders"),
            **every(20, "gpuplane.rollups"),
            **every(20, "gpuplane.currency"),
            **every(3600, "gpuplane.prune"),
        },
    }


app = Celery("gpuplane", task_cls=WatchedTask)
app.steps["consumer"].add(FeedFromEventLoop)
app.set_default()
app.add_defaults(configuration)
app.autodiscover_tasks()
