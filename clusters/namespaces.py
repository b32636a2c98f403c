"""Which tenant a namespace belongs to."""

import logging
from collections.abc import Container, Iterable
from typing import Any
from uuid import UUID

from django.db import transaction
from django.db.models import QuerySet

from clusters import kube, mirror, pass_state, rights
from clusters.kube import Conflicting, Kube, KubeError, Unreachable
from clusters.models import Cluster, Namespace, NamespaceJob
from clusters.objects import facts, names
from core.compiled_queries import compiled
from core.errors import Conflict, Invalid
from tenants import default_cluster, records
from tenants.models import Tenant

log = logging.getLogger(__name__)


@transaction.atomic
def assign(tenant: Tenant, cluster: Cluster, name: str, *, actor: str, managed: bool = False) -> Namespace:
    refuse_unassignable(cluster, name, managed=managed)
    namespace = Namespace(tenant=tenant, cluster=cluster, name=name)
    records.create(namespace, actor=actor, message=f"Assigned in {cluster}.")
    default_cluster.set_if_missing(tenant, cluster)
    pass_state.request_pass(cluster.pk)
    _tell_managed(namespace)
    return update(namespace, {"managed": managed}, actor=actor)


@transaction.atomic
def update(namespace: Namespace, values: dict[str, Any], *, actor: str) -> Namespace:
    """Only whether it is managed can change. One that no longer is keeps its Pod Security level."""
    if not records.differences(namespace, values, fixed=("tenant", "cluster", "name")):
        return namespace
    managed, cluster = values["managed"], namespace.cluster
    if managed:
        refuse_unassignable(cluster, namespace.name, managed=True)
    records.update(namespace, {"managed": managed}, actor=actor)
    namespace.reason, namespace.message = Namespace.QUEUED if managed else "", ""
    namespace.save(update_fields=["reason", "message"])
    namespace.kubeconfigs.all().delete()
    NamespaceJob.wake(cluster.pk)
    return namespace


def refuse_unassignable(cluster: Cluster, name: str, *, managed: bool) -> None:
    if name == names.ACCESS_NAMESPACE:
        raise Invalid("name", f"{name} holds the accounts of every tenant's kubeconfigs.")
    if name in cluster.all_exempt_namespaces:
        raise Invalid("name", f"{name} is exempt in {cluster}: its pods could take anyone's GPUs.")
    if not managed:
        return
    is_kubevirts = cluster.kubevirt_controller.startswith(f"system:serviceaccount:{name}:")
    if is_kubevirts or name == "cdi" or name.startswith("kube-"):
        raise Invalid("name", f"{name} is part of the cluster itself, so it can't be handed to a tenant.")
    if lack := rights.lack_of(rights.MANAGED_NAMESPACES, cluster):
        raise Conflict("missing_rights", lack, "managed")


def handover_warning(cluster: Cluster, name: str) -> str:
    """For a managed namespace that is about to be assigned. Empty if the cluster has none of that name."""
    if all(each.name != name for each in mirror.live(cluster.pk, facts.Namespace)):
        return ""
    return (
        f"{cluster} has a namespace {name} already. The tenant gets all that is in it, Secrets and disks too."
    )


def _tell_managed(namespace: Namespace) -> None:
    """A tenant's managed namespaces let its other namespaces in."""
    if Namespace.objects.filter(
        cluster=namespace.cluster_id, tenant=namespace.tenant_id, managed=True
    ).exists():
        NamespaceJob.wake(namespace.cluster_id)


@transaction.atomic
def unassign(namespace: Namespace, *, actor: str) -> None:
    _tell_managed(namespace)
    records.delete(namespace, actor=actor)
    pass_state.request_pass(namespace.cluster_id)


def refuse_exempting_owned(cluster: Cluster, exempt: Iterable[str]) -> None:
    if owned := cluster.namespaces.filter(name__in=exempt).first():
        raise Invalid("exempt_namespaces", f"{owned} belongs to {owned.tenant}, so it can't be exempt.")


def tenant_of(cluster: Cluster, name: str) -> UUID | None:
    return next((found.tenant_id for found in _named(cluster.pk, name)), cluster.default_tenant_id)


@compiled
def _named(cluster_id: UUID, name: str) -> QuerySet[Namespace]:
    return Namespace.objects.filter(cluster=cluster_id, name=name)


def create_missing(cluster: Cluster, api: Kube, known: dict[str, bool], present: Container[str]) -> None:
    """`known` says for each assigned namespace whether it was last seen to exist."""
    for name, existed in known.items():
        exists = name in present or (cluster.is_enforced and _create(api, name))
        if exists != existed:
            cluster.namespaces.filter(name=name).update(exists=exists)


def _create(api: Kube, name: str) -> bool:
    try:
        api.create(kube.NAMESPACES, {"metadata": {"name": name}})
    except Conflicting:
        pass
    except Unreachable:
        raise
    except KubeError as error:
        log.warning("Can't create the namespace %s: %s", name, error)
        return False
    return True
