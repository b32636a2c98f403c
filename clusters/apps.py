from importlib import import_module

from django.apps import AppConfig


class ClustersConfig(AppConfig):
    name = "clusters"

    def ready(self) -> None:
        # Models can't be imported before this point.
        import_module("clusters.managed.triggers")
