"""Creating, changing, suspending and deleting tenants."""

from typing import Any

from django.db import transaction
from django.dispatch import Signal

from core.errors import Invalid
from tenants import events, family, records
from tenants.models import Tenant

# Signals for the packages that this one can't import, sent inside the transaction. gpus/apps.py has the receivers.
tenant_created = Signal()
suspension_changed = Signal()


@transaction.atomic
def create_tenant(*, actor: str, **values: Any) -> Tenant:
    tenant = records.create(Tenant(**values), actor=actor)
    tenant_created.send(Tenant, tenant=tenant)
    return tenant


@transaction.atomic
def update_tenant(tenant: Tenant, values: dict[str, Any], *, actor: str) -> Tenant:
    changes = records.differences(tenant, values, fixed=["name"])
    family.lock(tenant.pk)
    if (parent := changes.get("parent")) and tenant in family.lock(parent.pk):
        raise Invalid(
            "parent", f"{parent} is {tenant} itself or one of its children, so it can't be its parent."
        )
    if (suspended := changes.pop("suspended", None)) is not None:
        tenant.suspended = suspended
        tenant.save(update_fields=["suspended"])
        said = (
            "No new orders or starts. Running work goes on." if suspended else "Orders and starts work again."
        )
        events.record(tenant, "Suspended" if suspended else "Resumed", said, actor=actor)
        suspension_changed.send(Tenant, tenant=tenant)
    if "parent" in changes:
        tenant.parent = changes.pop("parent")
        tenant.save(update_fields=["parent"])
        events.record(tenant, "Updated", "Changed parent.", actor=actor, detail=f"To {parent or 'nothing'}.")
    return records.update(tenant, changes, actor=actor)


@transaction.atomic
def delete_tenant(tenant: Tenant, *, actor: str) -> None:
    """Its members lose their place in it, and keep their accounts."""
    family.lock(tenant.pk)
    records.delete(tenant, actor=actor)
