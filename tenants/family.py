"""The tree of parent and child tenants."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any
from uuid import UUID

from django.db.models import QuerySet

from core.compiled_queries import compiled
from core.errors import Conflict, Forbidden
from tenants.models import Tenant


def lineage(tenant_id: UUID) -> list[Tenant]:
    """The tenant as it is stored now, then its ancestors."""
    chain: list[Tenant] = []
    next_id: UUID | None = tenant_id
    while next_id:
        tenant = next(iter(_with_id(next_id)), None)
        if tenant is None:
            raise Conflict("gone", "The tenant was deleted meanwhile.", "tenant")
        chain.append(tenant)
        next_id = tenant.parent_id
    return chain


@compiled
def _with_id(tenant_id: UUID) -> QuerySet[Tenant]:
    return Tenant.objects.filter(pk=tenant_id).order_by()


def lock(tenant_id: UUID) -> list[Tenant]:
    """Lock a whole family by its root, until the transaction ends. Returns the tenant's lineage."""
    if alone := _lock_if_root(tenant_id):
        return alone
    rows = Tenant.objects.select_for_update(no_key=True)
    locked = None
    # The tenant may get another parent while we wait for the lock.
    while (chain := lineage(tenant_id))[-1] != locked:
        locked = rows.filter(pk=chain[-1].pk).first()
    return chain


@compiled
def _lock_if_root(tenant_id: UUID) -> QuerySet[Tenant]:
    return Tenant.objects.select_for_update(no_key=True).filter(pk=tenant_id, parent=None).order_by()


def lock_all() -> None:
    roots = Tenant.objects.select_for_update(no_key=True).filter(parent=None)
    list(roots.order_by("pk").values_list("pk"))


def children_by_parent() -> dict[UUID, list[UUID]]:
    children: dict[Any, list[UUID]] = defaultdict(list)
    for child, parent in _children():
        children[parent].append(child)
    return children


@compiled
def _children() -> QuerySet[Tenant, tuple[UUID, Any]]:
    return Tenant.objects.exclude(parent=None).order_by().values_list("pk", "parent")


def subtree(roots: Iterable[UUID], children: dict[UUID, list[UUID]]) -> set[UUID]:
    found, queue = set(), list(roots)
    while queue:
        found.add(tenant_id := queue.pop())
        queue += children.get(tenant_id, [])
    return found


def with_children(tenant_id: UUID) -> set[UUID]:
    return subtree([tenant_id], children_by_parent())


def suspended_ids() -> set[UUID]:
    suspended = [tenant.pk for tenant in _suspended()]
    return subtree(suspended, children_by_parent()) if suspended else set()


@compiled
def _suspended() -> QuerySet[Tenant]:
    return Tenant.objects.filter(suspended=True).only("pk", "suspension_reason").order_by()


def refuse_if_suspended(chain: list[Tenant]) -> None:
    if any(tenant.suspended for tenant in chain):
        raise Forbidden("tenant_suspended", f"The tenant {chain[0]} is suspended. {why_suspended(chain[0])}")


def why_suspended(tenant: Tenant) -> str:
    """Only its own reason. A parent's is between the parent and the hoster."""
    return (
        f"Your hoster says: {tenant.suspension_reason}"
        if tenant.suspension_reason
        else "Ask your hoster why."
    )


def reasons_for_suspension() -> dict[UUID, str]:
    """For the tenants that were given one."""
    return {tenant.pk: why_suspended(tenant) for tenant in _suspended() if tenant.suspension_reason}
