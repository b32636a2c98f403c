"""What needs the hoster now. Every query here is bounded, however large the fleet."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import islice

from django.db.models import F, Model, Q, QuerySet
from django.utils import timezone

from clusters import rights
from clusters.models import Cluster, PassState
from controlplane import rollups
from controlplane.console import fleet_map
from controlplane.console.widgets import span, url, url_of
from gpus.domain.node_health import Quarantine
from gpus.domain.phases import Phase, ReservationPhase, WorkloadPhase
from gpus.domain.wording import gpus
from gpus.inventory import availability, waiting
from gpus.models import Attachment, ClassStatus, GPUClass, GPUDevice, Node, Quota, Reservation, Workload
from workers.machines.pools import holdups
from workers.models import VM, CloudCredential, Machine, MachinePool, Orphan
from workers.terms import NODE_GONE, MachinePhase, VMPhase
from workers.vms.timeline import DISK_LOST

LONG_WAIT = timedelta(minutes=5)
# An import or a boot may well take minutes.
LONG_FOR_A_VM = timedelta(minutes=30)
DISK_LOSS_SHOWN_FOR = timedelta(days=7)
SLOW_IF_LONG = (VMPhase.PROVISIONING, VMPhase.STARTING, VMPhase.STOPPING, VMPhase.DELETING)
MOST = 4
MOST_BOOKINGS = 500
# As a multiple of a booking's length.
FAR_AHEAD = 100
STUCK_AFTER_ERRORS = 3
DEGRADED = (
    "Its node has a hardware fault. Running work may be affected, and an idle hold moves when there is room."
)
RENEW = "Choose Renew credentials and paste a kubeconfig."


@dataclass(frozen=True)
class Item:
    # Whoever may see this model sees the item.
    model: type[Model]
    tone: str
    label: str
    subject: str
    message: str
    fix: str
    href: str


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
    yield from of_idle_bookings()
    if any(status.reclaims for status in statuses):
        yield from _overdue()
    over = rollups.read(rollups.OverQuota)
    for excess in over.worst:
        said = f"Has {gpus(excess.used, excess.gpu_class)} against a quota of {excess.limit}."
        href = url(Quota, "change", excess.quota_id)
        yield Item(Quota, "warn", "Over quota", excess.tenant, said, "Open quota", href)
    if more := over.count - len(over.worst):
        yield Item(Quota, "warn", "Over quota", f"{more} more", "", "Show all", url(Quota, standing="Over"))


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


def of_nodes() -> Iterator[Item]:
    """A node that was emptied and then switched off needs nobody."""
    found = list(
        Node.objects.filter(fleet_map.CASES["In trouble"]).order_by(
            F("fault_since").asc(nulls_last=True), "pk"
        )[: MOST + 1]
    )
    for node in found[:MOST]:
        if node.fault_since:
            label = f"{node.health} {span((timezone.now() - node.fault_since).total_seconds())}"
            yield Item(Node, "bad", label, node.name, node.health_message, "Open node", url_of(node))
        else:
            outlook = f"{Quarantine(node.quarantine).outlook} Why: {node.quarantine_reason}"
            yield Item(Node, "warn", "Quarantined", node.name, outlook, "Open node", url_of(node))
    if len(found) > MOST:
        yield Item(Node, "bad", "Nodes", "And more", "", "Show all", url(Node, status="In trouble"))


def trouble(state: PassState) -> str:
    if state.needs_renewal:
        return f"The cluster refuses gpuplane's account. {RENEW} It says: {state.error}"
    age = span((timezone.now() - (state.succeeded_at or state.cluster.created_at)).total_seconds())
    return state.error or f"No pass has succeeded for {age}. Are beat and the placement worker running?"


def of_reservations(reservations: QuerySet[Reservation]) -> Iterator[Item]:
    at_risk = reservations.filter(at_risk=True, ended_at=None).select_related("tenant")
    soonest = list(at_risk.order_by(F("starts_at").asc(nulls_first=True), "pk")[: MOST + 1])
    for each in soonest[:MOST]:
        subject = f"{each.tenant}/{each}"
        yield Item(Reservation, "bad", "At risk", subject, each.message, "Open reservation", url_of(each))
    if len(soonest) > MOST:
        href = url(Reservation, phase="At risk")
        yield Item(Reservation, "bad", "At risk", "More reservations", "", "Show all", href)


def of_idle_bookings() -> Iterator[Item]:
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


def of_devices(devices: QuerySet[GPUDevice]) -> Iterator[Item]:
    """A shared hold stands for its occupants. Spot work is expected to wait."""
    now, devices = timezone.now(), devices.filter(within=None)
    for phase, tone, before in ((Phase.LOST, "bad", now), (Phase.PENDING, "warn", now - LONG_WAIT)):
        found = devices.filter(phase=phase, created_at__lt=before, spot=False).order_by("created_at")
        oldest = list(found.select_related("tenant")[: MOST + 1])
        for device in oldest[:MOST]:
            label = f"Waiting {span((now - device.created_at).total_seconds())}" if tone == "warn" else phase
            subject = f"{device.tenant}/{device}"
            yield Item(GPUDevice, tone, label, subject, device.message, "See why", url_of(device))
        if len(oldest) > MOST:
            yield Item(GPUDevice, tone, phase, "More devices", "", "Show all", url(GPUDevice, phase=phase))
    degraded = list(devices.filter(degraded=True).select_related("tenant").order_by("pk")[: MOST + 1])
    for device in degraded[:MOST]:
        yield Item(
            GPUDevice,
            "warn",
            "Degraded",
            f"{device.tenant}/{device}",
            DEGRADED,
            "Open device",
            url_of(device),
        )
    if len(degraded) > MOST:
        yield Item(
            GPUDevice, "warn", "Degraded", "More devices", "", "Show all", url(GPUDevice, phase="Degraded")
        )
    yield from _unbilled(devices, now)


def of_workloads(workloads: QuerySet[Workload]) -> Iterator[Item]:
    """A workload that waits for its device is listed as that device."""
    now = timezone.now()
    found = waiting.without_device(workloads).filter(changed_at__lt=now - LONG_WAIT).order_by("changed_at")
    oldest = list(found[: MOST + 1])
    for workload in oldest[:MOST]:
        label = f"Waiting {span((now - workload.changed_at).total_seconds())}"
        yield Item(Workload, "warn", label, str(workload), workload.message, "See why", url_of(workload))
    if len(oldest) > MOST:
        href = url(Workload, phase=WorkloadPhase.WAITING)
        yield Item(Workload, "warn", "Waiting", "More workloads", "", "Show all", href)


def of_vms(vms: QuerySet[VM]) -> Iterator[Item]:
    """A VM that waits for its GPUs is listed as its device."""
    is_stuck = Q(phase__in=SLOW_IF_LONG, phase_since__lt=timezone.now() - LONG_FOR_A_VM)
    in_trouble = Q(phase=VMPhase.ERROR) | is_stuck | Q(reason="NoAddress")
    oldest = list(vms.filter(in_trouble).select_related("tenant").order_by("phase_since")[: MOST + 1])
    for vm in oldest[:MOST]:
        tone = "bad" if vm.phase == VMPhase.ERROR else "warn"
        yield Item(VM, tone, vm.reason, f"{vm.tenant}/{vm}", vm.message, "Open VM", url_of(vm))
    if len(oldest) > MOST:
        yield Item(VM, "warn", "VMs", "And more", "", "Show all", url(VM))
    emptied = vms.filter(disk_lost_at__gt=timezone.now() - DISK_LOSS_SHOWN_FOR).select_related("tenant")
    for vm in emptied.order_by("-disk_lost_at")[:MOST]:
        yield Item(VM, "bad", "Disk lost", f"{vm.tenant}/{vm}", DISK_LOST, "Open VM", url_of(vm))


def _unbilled(devices: QuerySet[GPUDevice], now: datetime) -> Iterator[Item]:
    """On-demand usage starts when the pod is bound, so until then nobody pays for these GPUs."""
    stalled = Attachment.objects.filter(unbound_since__lt=now - LONG_WAIT)
    found = devices.filter(attachment__in=stalled, metered=None).select_related("tenant", "attachment")
    for device in found.order_by("created_at")[:MOST]:
        said = f"{device.attachment} takes {gpus(device.count)} and hasn't started. Deleting it frees them."
        yield Item(
            GPUDevice, "warn", "Not billed", f"{device.tenant}/{device}", said, "Open device", url_of(device)
        )


def of_clouds() -> Iterator[Item]:
    is_stuck = (
        Q(phase=MachinePhase.ERROR)
        | Q(errors_in_a_row__gte=STUCK_AFTER_ERRORS)
        | Q(deadline__lt=timezone.now())
        | Q(phase=MachinePhase.DRAINING, pool__deleted_at__lt=timezone.now() - LONG_WAIT)
    )
    without_node = Machine.objects.filter(trouble=NODE_GONE)
    kinds = (
        (Machine.objects.filter(is_stuck), "Stuck machine", "message", "Open machine"),
        (without_node.exclude(is_stuck), "Machine without a node", "trouble", "Open machine"),
        (MachinePool.objects.filter(reason__in=holdups.STOPPED), "Not buying", "message", "Open pool"),
        (holdups.capped_pools(), "Orders wait on a cap", "message", "Open pool"),
        (CloudCredential.objects.exclude(error=""), "Credential failing", "error", "Open credential"),
        (Orphan.objects.filter(protected=True, kind="instance"), "Orphan", "message", "Adopt or delete"),
        (
            Orphan.objects.filter(condemned=True).exclude(listing__error=""),
            "Stuck orphan",
            "message",
            "Open orphan",
        ),
    )
    for rows, label, field, fix in kinds:
        found: list[Model] = list(rows.order_by("pk")[: MOST + 1])
        for row in found[:MOST]:
            yield Item(rows.model, "bad", label, str(row), getattr(row, field), fix, url_of(row))
        if len(found) > MOST:
            yield Item(rows.model, "bad", label, "And more", "", "Show all", url(rows.model))
