import gc
from importlib import import_module

from django.apps import AppConfig
from django.db.models.signals import post_migrate


class ControlPlaneConfig(AppConfig):
    name = "controlplane"
    verbose_name = "gpuplane"

    def ready(self) -> None:
        # At Python's usual threshold, a quarter of a full pass goes on searching the new snapshot for cycles.
        gc.set_threshold(50_000)
        # Every process can then send a nudge.
        import_module("controlplane.celery")
        post_migrate.connect(import_module("controlplane.console.groups").ensure, sender=self)
