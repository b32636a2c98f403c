"""`python -m tests.deploy.hanging FOLDER ARGUMENTS` is gpuplane, but each of PLACES hangs while FOLDER has its file."""

import functools
import os
import pkgutil
import sys
import time
from pathlib import Path

import django

from controlplane import cli

PLACES = {
    "request": "django.core.handlers.base:BaseHandler.resolve_request",
    "review": "gpus.admission.wsgi:_serve",
    "clusters": "clusters.mirror.watch_process:_adjust",
    "reader": "clusters.mirror.store:readable",
    "writer": "clusters.mirror.watcher:ClusterWatcher._next_batch",
    "schedule": "celery.beat:Scheduler.apply_entry",
    "pass": "gpus.passes.running:run",
    "job": "core.jobs:start_due",
    "intake": "celery.concurrency.thread:TaskPool.on_apply",
    "webhooks": "tenants.delivery.dispatcher:Dispatcher.step",
}


def hang_while(flag, place):
    module, _, path = place.partition(":")
    parent, _, name = path.rpartition(".")
    owner = pkgutil.resolve_name(f"{module}:{parent}")
    original = getattr(owner, name)

    @functools.wraps(original)
    def hanging(*arguments, **options):
        while flag.exists():
            time.sleep(0.1)
        return original(*arguments, **options)

    setattr(owner, name, hanging)


if __name__ == "__main__":
    folder = Path(sys.argv.pop(1))
    os.environ["DJANGO_SETTINGS_MODULE"] = "controlplane.settings"
    django.setup()
    for name, place in PLACES.items():
        hang_while(folder / name, place)
    cli.main()
