"""Holds that are billed although their tenant has no namespace to use them from. They get a warning, not a refusal,
since the namespace may be about to come.
"""

from django.db import transaction
from django.db.models import Q

from clusters import namespaces
from clusters.models import Cluster, Namespace
from gpus.domain.phases import DeviceType, ReservationPhase
from gpus.models import GPUDevice
from tenants import events
from tenants.models import Tenant


def warnings_for(device: GPUDevice) -> list[str]:
    tenant, cluster = device.tenant, device.cluster
    if device.type != DeviceType.HELD or device.released_at:
        return []
    if namespace := device.for_namespace or device.for_vm.partition("/")[0]:
        if namespaces.tenant_of(cluster, namespace) == tenant.pk:
            return []
        lack = f"{tenant} has no namespace {namespace} in {cluster}"
    elif cluster.default_tenant_id == tenant.pk or cluster.namespaces.filter(tenant=tenant).exists():
        return []
    else:
        lack = f"{tenant} has no namespace in {cluster}"
    return [
        f"{lack}, so nothing can use the hold {device} until the hoster assigns it one. It is billed all the same."
    ]


def announce(tenant: Tenant, cluster: Cluster, *, actor: str) -> list[str]:
    """After the tenant has lost a namespace. It isn't the one who asked, so each warning is an event too."""
    holds = GPUDevice.objects.filter(tenant=tenant, cluster=cluster, type=DeviceType.HELD)
    said = []
    for device in holds.select_related("tenant", "cluster").order_by("pk"):
        for warning in warnings_for(device):
            events.record(device, "NoNamespace", warning, actor=actor)
            said.append(warning)
    for booking in tenant.reservations.filter(cluster=cluster, phase=ReservationPhase.BOOKED).order_by("pk"):
        if namespaces.tenant_of(cluster, booking.namespace) != tenant.pk:
            said.append(
                f"{tenant} has no namespace {booking.namespace} in {cluster}, so nothing can use the reservation "
                f"{booking} until the hoster assigns it again. It is billed all the same."
            )
            events.record(booking, "NoNamespace", said[-1], actor=actor)
    return said


@transaction.atomic
def unassign(namespace: Namespace, *, actor: str) -> list[str]:
    """Unassigns the namespace, and returns the warnings about the holds that this strands."""
    namespaces.unassign(namespace, actor=actor)
    return announce(namespace.tenant, namespace.cluster, actor=actor)


def if_unassigned(namespace: Namespace) -> list[GPUDevice]:
    """The holds that nothing could use without this namespace."""
    tenant, cluster = namespace.tenant, namespace.cluster
    if cluster.default_tenant_id == tenant.pk:
        return []
    holds = GPUDevice.objects.filter(tenant=tenant, cluster=cluster, type=DeviceType.HELD, released_at=None)
    if cluster.namespaces.filter(tenant=tenant).exclude(pk=namespace.pk).exists():
        holds = holds.filter(Q(for_vm__startswith=f"{namespace.name}/") | Q(for_namespace=namespace.name))
    return list(holds.order_by("pk"))


def after_default_tenant(before: Tenant | None, cluster: Cluster, *, actor: str) -> list[str]:
    """`before` was the cluster's default tenant until an edit."""
    return announce(before, cluster, actor=actor) if before and before != cluster.default_tenant else []
