"""Suspending a tenant, and ending that. Call these under its family's lock, with the row as it is then."""

from django.dispatch import Signal

from core.errors import Invalid
from core.wording import listed
from tenants import events, family
from tenants.models import Tenant
from tenants.models.tenants import LONGEST_REASON

# For the packages that this one can't import, sent inside the transaction. gpus/apps.py has the receiver.
changed = Signal()


def suspend(tenant: Tenant, reason: str, *, actor: str) -> None:
    """With no reason, one that was given earlier stands."""
    reason = one_line(reason) or tenant.suspension_reason
    if (tenant.suspended, tenant.suspension_reason) != (True, reason):
        _store(tenant, True, reason)
        why = f" {family.why_suspended(tenant)}" if reason else ""
        events.record(
            tenant, "Suspended", f"No new orders or starts. Running work goes on.{why}", actor=actor
        )


def lift(tenant: Tenant, *, actor: str) -> None:
    if tenant.suspended:
        _store(tenant, False, "")
        events.record(tenant, "Resumed", "Orders and starts work again.", actor=actor)


def suspended_parents(tenant: Tenant) -> str:
    return listed(parent for parent in family.lineage(tenant.pk)[1:] if parent.suspended)


def left_after_a_resume(tenant: Tenant) -> list[str]:
    parents = suspended_parents(tenant)
    return (
        [f"Its own suspension is over, but it stays suspended until you resume {parents}."] if parents else []
    )


def one_line(reason: str) -> str:
    """A hoster's words end up in terminals and mail, so line breaks and control characters become spaces."""
    line = " ".join("".join(each if each.isprintable() else " " for each in reason).split())
    if len(line) > LONGEST_REASON:
        raise Invalid("reason", f"Use at most {LONGEST_REASON} characters.")
    return line


def _store(tenant: Tenant, suspended: bool, reason: str) -> None:
    tenant.suspended, tenant.suspension_reason = suspended, reason
    tenant.save(update_fields=["suspended", "suspension_reason"])
    changed.send(Tenant, tenant=tenant)
