"""Deleted tenants whose usage and statements are still to be found."""

from collections.abc import Collection
from uuid import UUID

from django.utils import timezone

from gpus.models import Adjustment, FormerTenant, UsageRecord
from tenants.models import Tenant


def remember(deleted: Tenant) -> None:
    billed = (model.objects.filter(tenant_id=deleted.pk) for model in (UsageRecord, Adjustment))
    if any(rows.exists() for rows in (*billed, FormerTenant.objects.filter(parent_id=deleted.pk))):
        kept = {"name": deleted.name, "external_id": deleted.external_id, "parent_id": deleted.parent_id}
        FormerTenant.objects.get_or_create(id=deleted.pk, defaults=kept | {"deleted_at": timezone.now()})


def labels(tenant_ids: Collection[UUID]) -> dict[UUID, str]:
    """For those of these tenants that are deleted, a name that tells each from its namesakes."""
    return {former.pk: str(former) for former in FormerTenant.objects.filter(pk__in=tenant_ids)}


def names_of(tenant_ids: Collection[UUID]) -> dict[UUID, Tenant | FormerTenant]:
    """Each of these, deleted or not, as a row with a `name` and an `external_id`."""
    found: dict[UUID, Tenant | FormerTenant] = {**Tenant.objects.in_bulk(tenant_ids)}
    found |= FormerTenant.objects.in_bulk(set(tenant_ids) - found.keys())
    for tenant_id in set(tenant_ids) - found.keys():
        # It was deleted behind gpuplane's back, or before its last pod's usage was written.
        record = UsageRecord.objects.filter(tenant_id=tenant_id).first()
        found[tenant_id] = FormerTenant(id=tenant_id, name=record.tenant_name if record else str(tenant_id))
    return found
