"""Declarations: the on-demand GPUs that a VM or worker pool may start at any time."""

from collections.abc import Collection, Mapping
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone

from clusters.objects.facts import Vm
from gpus.allocation import entitlement, ledger, quota_checks
from gpus.domain import ledger_rows
from gpus.domain.keys import namespace_in, vm_key
from gpus.domain.offers import Offer
from gpus.domain.quota_arithmetic import Line
from gpus.models import Claim
from tenants import family


@transaction.atomic
def declare(tenant_id: UUID, cluster_id: UUID, owner: str, counts: Mapping[Offer, int]) -> None:
    """Make the owner's claims exactly these. Growth is checked against the tenant's quotas and rights."""
    _write(tenant_id, cluster_id, owner, counts, may_shrink=True)


def withdraw(cluster_id: UUID, owner: str) -> None:
    with ledger.editing(cluster_id) as edit:
        for claim in Claim.objects.filter(cluster=cluster_id, owner=owner):
            edit.delete(claim)


@transaction.atomic
def declare_vm(
    tenant_id: UUID, cluster_id: UUID, vm: Vm, counts: Mapping[Offer, int], held: Collection[Offer] = ()
) -> None:
    """Only raises claims. A later admission step may still reject the write, so lowering is left to the pass.

    `held` are the classes in which the VM's own holds give it all that it asks for.
    """
    write = {"written_at": timezone.now(), "uid": vm.uid, "generation": vm.generation}
    _write(tenant_id, cluster_id, vm_key(vm.namespace, vm.name), counts, may_shrink=False, held=held, **write)


def _write(
    tenant_id: UUID,
    cluster_id: UUID,
    owner: str,
    counts: Mapping[Offer, int],
    *,
    may_shrink: bool,
    held: Collection[Offer] = (),
    **write: Any,
) -> None:
    lineage = family.lock(tenant_id)
    with ledger.editing(cluster_id, nudge=may_shrink) as edit:
        known = {claim.gpu_class_id: claim for claim in Claim.objects.filter(cluster=cluster_id, owner=owner)}
        had = {class_id: claim.count for class_id, claim in known.items()}
        wanted = {offer.id: count for offer, count in counts.items() if count}
        if grown := [offer for offer, count in counts.items() if count > had.get(offer.id, 0)]:
            entitlement.refuse_unless_entitled(lineage, grown)
        if new := [offer for offer in grown if offer not in held]:
            entitlement.refuse_unless_allowed(
                lineage, new, entitlement.Place(cluster_id, namespace_in(owner))
            )
            entitlement.refuse_unless_offered(lineage, cluster_id, new)
        growth = {
            class_id: wanted.get(class_id, 0) - had.get(class_id, 0)
            for class_id in wanted.keys() | had.keys()
        }
        quota_checks.check(
            lineage, [Line("claim", tenant_id, cluster_id, c, more, owner) for c, more in growth.items()]
        )
        for class_id, count in wanted.items():
            if claim := known.pop(class_id, None):
                edit.change(claim, count=count if may_shrink else max(count, claim.count), **write)
            else:
                claim_id = ledger_rows.claim_id(cluster_id, owner, class_id)
                where = {"tenant_id": tenant_id, "cluster_id": cluster_id, "gpu_class_id": class_id}
                edit.add(Claim(id=claim_id, owner=owner, count=count, **where, **write))
        for claim in known.values() if may_shrink else ():
            edit.delete(claim)
