from typing import Any

from django.apps import AppConfig
from django.db.models.signals import post_delete


class GPUsConfig(AppConfig):
    name = "gpus"

    def ready(self) -> None:
        # Models can't be imported before this point.
        from clusters import pass_state
        from gpus.allocation import quotas
        from gpus.billing import former_tenants
        from gpus.inventory import audiences
        from tenants import suspension, tenancy
        from tenants.models import Tenant

        def set_default_quota(tenant: Any, **signal: Any) -> None:
            quotas.set_default_quota(tenant)

        def request_passes(**signal: Any) -> None:
            pass_state.request_passes()

        def strike_off(instance: Any, **signal: Any) -> None:
            audiences.strike_off(instance)

        def remember(instance: Any, **signal: Any) -> None:
            former_tenants.remember(instance)

        post_delete.connect(remember, Tenant, weak=False, dispatch_uid=f"{self.name} usage")
        for listed in audiences.LISTS.values():
            post_delete.connect(strike_off, listed.model, weak=False, dispatch_uid=self.name)
        tenancy.tenant_created.connect(set_default_quota, weak=False, dispatch_uid=self.name)
        suspension.changed.connect(request_passes, weak=False, dispatch_uid=self.name)
