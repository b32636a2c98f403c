from importlib import import_module

from django.apps import AppConfig


class ControlPlaneConfig(AppConfig):
    name = "controlplane"
    verbose_name = "gpuplane"

    def ready(self) -> None:
        # Every process can then send a nudge.
        import_module("controlplane.celery")
