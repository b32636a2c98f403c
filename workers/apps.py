from django.apps import AppConfig


class WorkersConfig(AppConfig):
    name = "workers"

    def ready(self) -> None:
        # Models can't be imported before this point.
        from gpus.allocation.holdings import listing_managed
        from workers.pods import recall as pools
        from workers.vms import recall as vms

        listing_managed.connect(vms.wanting_gpus)
        listing_managed.connect(pools.wanting_gpus)
