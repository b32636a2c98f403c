"""Taking gpuplane out of a cluster: what goes with it, and what stays there if that fails."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from django.db.models import QuerySet

from clusters import kube
from clusters.enrolment import account
from clusters.kube import Kube, KubeError, NotFound, connection
from clusters.mirror import kind_of, listing
from clusters.models import Cluster, Namespace, PassState
from clusters.objects import facts, names
from core.leases import Lease
from gpus.admission import gate, installing
from gpus.domain.phases import DeviceType
from gpus.models import GPUDevice, Node, Reservation
from tenants.models import Tenant


@dataclass(frozen=True)
class Effect:
    """The records that go with a cluster."""

    holds: QuerySet[GPUDevice]
    on_demand: QuerySet[GPUDevice]
    reservations: QuerySet[Reservation]
    namespaces: QuerySet[Namespace]
    nodes: QuerySet[Node]
    # These tenants are left without a default cluster.
    defaulting: QuerySet[Tenant]


@dataclass(frozen=True)
class Cleanup:
    error: KubeError | None
    # Each says what stays in the cluster, and how to remove it.
    left_behind: list[str]


def effect(cluster: Cluster) -> Effect:
    devices = GPUDevice.objects.filter(cluster=cluster).select_related("tenant", "gpu_class")
    return Effect(
        holds=devices.filter(type=DeviceType.HELD).order_by("tenant__name", "name"),
        on_demand=devices.filter(type=DeviceType.ON_DEMAND, within=None),
        reservations=Reservation.objects.filter(cluster=cluster, ended_at=None).select_related("tenant"),
        namespaces=cluster.namespaces.select_related("tenant").order_by("name"),
        nodes=Node.objects.filter(cluster=cluster),
        defaulting=Tenant.objects.filter(default_cluster=cluster),
    )


def clean(cluster: Cluster, lease: Lease) -> Cleanup:
    """Stops at the first step that fails. The account goes last, since the other steps need it."""
    steps = list(_steps(cluster, lease))
    for index, (step, _) in enumerate(steps):
        try:
            step(connection.connect(cluster))
        except KubeError as error:
            return Cleanup(error, [leftover for _, leftover in steps[index:] if leftover])
    return Cleanup(None, [])


def _steps(cluster: Cluster, lease: Lease) -> Iterator[tuple[Callable[[Kube], None], str]]:
    """Each with what stays if it isn't taken."""
    is_installed = PassState.objects.filter(cluster=cluster).exclude(installed="").exists()
    # A pass can fail between installing the webhooks and noting that it has.
    was_guarded = is_installed or (cluster.is_enforced and bool(cluster.credentials))
    webhooks = (
        "gpuplane's webhooks and policies stay in the cluster, and refuse every new GPU pod. "
        f"Remove them with: {installing.UNINSTALL_COMMAND}"
    )
    gated = (
        "Pods that wait at gpuplane's gate will never start. Delete and create them again. "
        "Find them with: kubectl get pods -A | grep SchedulingGated"
    )
    yield installing.uninstall, webhooks if was_guarded else ""
    yield lambda api: _free_pods(api, lease), gated if was_guarded else ""
    if cluster.credentials and not connection.credentials_of(cluster).in_cluster:
        yield account.remove, f"gpuplane's service account stays. Remove it with: {account.REMOVE_COMMAND}"


def _free_pods(api: Kube, lease: Lease) -> None:
    unstamped = {"metadata": {"annotations": {names.ATTACHMENT: None}}}
    for pod in listing.fetch(api, kind_of(facts.Pod), lease.renew).found:
        assert isinstance(pod, facts.Pod)
        try:
            if names.GATE in pod.gates:
                gate.ungate(api, pod)
            if names.ATTACHMENT in pod.annotations:
                api.patch(kube.PODS, pod.name, pod.namespace, unstamped)
                lease.renew()
        except NotFound:
            continue
