"""Clusters, classes, nodes and quotas in trouble."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

from django.db.models import F
from django.utils import timezone

from clusters import rights
from clusters.models import Cluster, PassState
from controlplane import rollups
from controlplane.console import fleet_map
from controlplane.console.attention.items import MOST, Item, first_few, show_all
from controlplane.console.widgets import span, url, url_of
from gpus.domain.node_health import Quarantine
from gpus.domain.phases import ReservationPhase
from gpus.domain.wording import gpus
from gpus.inventory import availability
from gpus.models import ClassStatus, GPUClass, GPUDevice, Node, Quota, Reservation

MOST_BOOKINGS = 500
# As a multiple of a booking's length.
FAR_AHEAD = 100
RENEW = "Choose Renew credentials and paste a kubeconfig."


def of_fleet(statuses: list[ClassStatus]) -> Iterator[Item]:
    for state in PassState.objects.select_related("cluster").order_by("cluster__name"):
        cluster = state.cluster
        if state.is_in_trouble:
            fix, page = ("Renew credentials", "renew") if state.needs_renewal else ("Diagnose", "change")
            yield Item(Cluster, "bad", state.health, cluster.name, trouble(state), fix, url_of(cluster, page))
        if state.is_in_trouble and state.is_enforcing and not cluster.is_enforced:
            said = "It is set to observe, but its webhooks are still installed."
            yield Item(Cluster, "bad", "Still enforcing", cluster.name, said, "Diagnose", url_of(cluster))
        if missing := rights.explain(rights.named(state.missing_rights), cluster.name):
            yield Item(Cluster, "warn", "Missing rights", cluster.name, missing, "Diagnose", url_of(cluster))
    for status, condition in availability.troubles(statuses):
        subject, href = f"{status.gpu_class} in {status.cluster}", url_of(status.gpu_class)
        yield Item(GPUClass, "warn", condition["type"], subject, condition["message"], "Open class", href)
    yield from _idle_bookings()
    if any(status.reclaims for status in statuses):
        yield from _overdue()
    over = rollups.read(rollups.OverQuota)
    for excess in over.worst:
        said = f"Has {gpus(excess.used, excess.gpu_class)} against a quota of {excess.limit}."
        href = url(Quota, "change", excess.quota_id)
        yield Item(Quota, "warn", "Over quota", excess.tenant, said, "Open quota", href)
    if more := over.count - len(over.worst):
        yield show_all(Quota, "warn", "Over quota", f"{more} more", standing="Over")


def of_nodes() -> Iterator[Item]:
    """A node that was emptied and then switched off needs nobody."""
    found = Node.objects.filter(fleet_map.CASES["In trouble"]).order_by(
        F("fault_since").asc(nulls_last=True), "pk"
    )
    return first_few(found, _of_node, show_all(Node, "bad", "Nodes", status="In trouble"))


def trouble(state: PassState) -> str:
    if state.needs_renewal:
        return f"The cluster refuses gpuplane's account. {RENEW} It says: {state.error}"
    age = span((timezone.now() - (state.succeeded_at or state.cluster.created_at)).total_seconds())
    return state.error or f"No pass has succeeded for {age}. Are beat and the placement worker running?"


def _of_node(node: Node) -> Item:
    if node.fault_since:
        label = f"{node.health} {span((timezone.now() - node.fault_since).total_seconds())}"
        return Item(Node, "bad", label, node.name, node.health_message, "Open node", url_of(node))
    outlook = f"{Quarantine(node.quarantine).outlook} Why: {node.quarantine_reason}"
    return Item(Node, "warn", "Quarantined", node.name, outlook, "Open node", url_of(node))


def _overdue() -> Iterator[Item]:
    for device in GPUDevice.objects.filter(overdue=True).select_related("tenant", "attachment")[:MOST]:
        said = f"{device.attachment} was reclaimed and is still on {device.node}. Check that node's kubelet."
        yield Item(
            GPUDevice,
            "bad",
            "Reclaim overdue",
            f"{device.tenant}/{device}",
            said,
            "Open device",
            url_of(device),
        )


def _idle_bookings() -> Iterator[Item]:
    """Short bookings far ahead, whose GPUs take no open-ended work until then."""
    booked = Reservation.objects.filter(phase=ReservationPhase.BOOKED, negotiated=False)
    now = timezone.now()
    distant = (
        booked.filter(starts_at__gt=now + timedelta(days=1)).select_related("tenant").order_by("-starts_at")
    )
    windows = ((each, *each.as_plain().window) for each in distant[:MOST_BOOKINGS])
    for each, start, end in islice((w for w in windows if w[1] - now > FAR_AHEAD * (w[2] - w[1])), MOST):
        said = (
            f"It pays for {span((end - start).total_seconds())}, and keeps {gpus(each.gpus)} from open-ended work "
            f"for {span((start - now).total_seconds())} before that."
        )
        yield Item(
            Reservation,
            "warn",
            "Booked far ahead",
            f"{each.tenant}/{each}",
            said,
            "Open reservation",
            url_of(each),
        )
