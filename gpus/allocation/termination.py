"""Carrying out a termination once its grace is over, and saying beforehand what that will do."""

from collections import defaultdict
from datetime import timedelta
from typing import NamedTuple
from uuid import UUID

from django.db import transaction

from clusters.models import Cluster, Mode, PassState
from core.jobs import Clock
from core.leases import Lease
from gpus.allocation import holdings, recall
from gpus.allocation.holdings import Holdings
from gpus.domain.cards import Cards
from gpus.domain.phases import Phase
from gpus.domain.wording import gpus
from gpus.models import GPUClass
from tenants import events, family
from tenants.models import Tenant, Termination
from tenants.models.tenants import TerminationPhase

INTERVAL, NEVER_AGAIN = timedelta(seconds=2), timedelta(days=36500)
# It leaves out the hoster's reason, which children don't learn.
WHY = "The tenant is being terminated."
STAYS = (
    "Disks, volumes and namespaces, and whatever runs without GPUs.",
    "VMs, stopped, and worker pools, with no replicas.",
    "Members, tokens, usage and statements.",
)
_STARTED = "The grace is over. Its GPU workloads are being stopped, and its holds and reservations released."
_FINISHED = "All its GPUs have been taken back. Its disks stay."


class Item(NamedTuple):
    tenant: str
    cluster: str
    kind: str
    # With its namespace, if it has one.
    name: str


class Effects(NamedTuple):
    stops: list[Item]
    releases: list[Item]
    warnings: list[str]
    stays: tuple[str, ...] = STAYS


def effects_on(tenant: Tenant) -> Effects:
    """On it and its children, as things stand."""
    members = family.with_children(tenant.pk)
    tenants = dict(Tenant.objects.filter(pk__in=members).values_list("pk", "name"))
    clusters = dict(Cluster.objects.values_list("pk", "name"))
    stops, releases = set(), set()
    for place, own in holdings.of(members).items():
        where = tenants[place.tenant_id], clusters[place.cluster_id]
        keys = [each.key for each in own.instances] + [each.key for each in own.managed if each.runs]
        stops |= {Item(*where, *key.split("/", 1)) for key in keys}
        releases |= {Item(*where, "gpu-device", hold.name) for hold in own.unreleased_holds}
        releases |= {Item(*where, "reservation", each.name) for each in own.unreleased_reservations}
    observed = Cluster.objects.filter(name__in={item.cluster for item in stops}).exclude(mode=Mode.ENFORCE)
    warnings = [
        f"{each} is in observe mode, so nothing is stopped there until you enforce it." for each in observed
    ]
    return Effects(sorted(stops), sorted(releases), warnings)


def run(termination: Termination, lease: Lease, clock: Clock) -> timedelta:
    if termination.phase == TerminationPhase.TERMINATED:
        return NEVER_AGAIN
    if termination.stops_at > clock():
        return termination.stops_at - clock()
    # It finds nothing once the termination is called off, or set for another time.
    row = Termination.objects.filter(pk=termination.pk, stops_at=termination.stops_at)
    tenant = termination.tenant
    if termination.phase == TerminationPhase.SCHEDULED:
        with transaction.atomic():
            family.lock(tenant.pk)
            if not row.update(phase=TerminationPhase.STOPPING, message=_STARTED):
                return timedelta()
            events.record(tenant, "TerminationStarted", _STARTED)

    def is_still_wanted(lineage: list[Tenant]) -> bool:
        return tenant in lineage and row.exists()

    members = family.with_children(tenant.pk)
    if recall.take_back(members, why=WHY, actor=termination.actor, only_if=is_still_wanted):
        if (message := _awaited(members)) != termination.message:
            row.update(message=message)
        return INTERVAL
    with transaction.atomic():
        family.lock(tenant.pk)
        if row.update(phase=TerminationPhase.TERMINATED, ended_at=clock(), message=_FINISHED):
            for member in Tenant.objects.filter(pk__in=family.with_children(tenant.pk)):
                events.record(member, "Terminated", _FINISHED)
    return NEVER_AGAIN


def _awaited(members: set[UUID]) -> str:
    """The tenant reads this, so it names no node."""
    clusters = Cluster.objects.in_bulk()
    failing = set(PassState.objects.exclude(error="").values_list("cluster", flat=True))
    fractions = GPUClass.objects.fractions()
    counts: dict[str, Cards] = defaultdict(int)
    for place, own in holdings.of(members).items():
        cluster = clusters[place.cluster_id]
        if own.has_gpus:
            cause = _cause(own, cluster, is_failing=cluster.pk in failing)
            counts[f"in {cluster}, {cause}"] += sum(
                each.count * fractions.get(each.gpu_class_id, 1) for each in own.devices if not each.within_id
            )
    parts = [
        f"{gpus(count) if count else 'a reservation'} {where}" for where, count in sorted(counts.items())
    ]
    return f"It waits for {'; and for '.join(parts)}." if parts else _STARTED


def _cause(own: Holdings, cluster: Cluster, *, is_failing: bool) -> str:
    if is_failing:
        return "which gpuplane can't work on now"
    if not cluster.is_enforced:
        return "which is in observe mode, so gpuplane stops nothing there"
    if any(device.phase == Phase.LOST for device in own.devices):
        return "where a workload is on a failed node, and only a forced deletion ends it"
    return "whose workloads are shutting down"
