"""Creating, changing, suspending and deleting tenants."""

from typing import Any

from django.db import transaction
from django.dispatch import Signal

from core.errors import Conflict, Invalid
from core.wording import listed
from tenants import events, family, records, suspension, terminations
from tenants.models import Tenant

# For the packages that this one can't import, sent inside the transaction. gpus/apps.py has the receiver.
tenant_created = Signal()


@transaction.atomic
def create_tenant(*, actor: str, **values: Any) -> Tenant:
    tenant = records.create(Tenant(**values), actor=actor)
    tenant_created.send(Tenant, tenant=tenant)
    return tenant


@transaction.atomic
def update_tenant(tenant: Tenant, values: dict[str, Any], *, actor: str) -> Tenant:
    changes = records.differences(tenant, values, fixed=["name"])
    current, *ancestors = family.lock(tenant.pk)
    if parent := changes.get("parent"):
        _check_parent(tenant, parent)
    if (suspended := changes.pop("suspended", None)) is not None:
        if suspended:
            suspension.suspend(current, "", actor=actor)
        else:
            terminations.withdraw(current, actor=actor)
            suspension.lift(current, actor=actor)
        tenant.suspended, tenant.suspension_reason = current.suspended, current.suspension_reason
    if "parent" in changes:
        tenant.parent = changes.pop("parent")
        tenant.save(update_fields=["parent"])
        events.record(tenant, "Updated", "Changed parent.", actor=actor, detail=f"To {parent or 'nothing'}.")
        terminations.tell_of_escape(tenant, terminations.covering(ancestors), actor=actor)
    return records.update(tenant, changes, actor=actor)


@transaction.atomic
def suspend(tenant: Tenant, *, actor: str, reason: str = "") -> Tenant:
    """The tenant is told the reason wherever it is refused. Its children aren't."""
    current = family.lock(tenant.pk)[0]
    suspension.suspend(current, reason, actor=actor)
    return current


@transaction.atomic
def delete_tenant(tenant: Tenant, *, actor: str) -> None:
    """Its members lose their place in it, and keep their accounts."""
    family.lock(tenant.pk)
    refuse_if_default(tenant)
    records.delete(tenant, actor=actor)


def refuse_if_default(tenant: Tenant) -> None:
    """The usual refusal would advise removing the cluster."""
    if clusters := listed(tenant.default_for_clusters.all()):
        raise Conflict("in_use", f"{tenant} is the default tenant of {clusters}. Choose another there first.")


def _check_parent(tenant: Tenant, parent: Tenant) -> None:
    if tenant in (lineage := family.lock(parent.pk)):
        raise Invalid(
            "parent", f"{parent} is {tenant} itself or one of its children, so it can't be its parent."
        )
    if termination := terminations.covering(lineage):
        state = "terminated" if termination.ended_at else "being terminated"
        message = f"{termination.tenant} is {state}, so it takes no children. Resume it first."
        raise Conflict("terminating", message, "parent")
