"""Bringing one cluster's machine pools to the size that their hoster and their orders ask for."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta
from uuid import UUID

from django.db import transaction

from clusters.models import Cluster
from core.jobs import Clock
from core.leases import Lease
from gpus.allocation import devices, loading
from gpus.domain.phases import Phase
from gpus.domain.reasons import NOT_FOR_NODES
from gpus.inventory import maintenance
from gpus.models import GPUDevice
from workers.machines.pools import (
    cluster_checks,
    forecasting,
)
from workers.machines.pools.sizer import Sizer
from workers.models import MachinePool, QuoteJob

INTERVAL, WITHOUT_POOLS = timedelta(seconds=3), timedelta(hours=1)


def run(cluster: Cluster, lease: Lease, clock: Clock) -> timedelta:
    started, pools = clock(), list(cluster.machine_pools.select_related("credential", "gpu_class"))
    waiting = GPUDevice.objects.filter(cluster=cluster, phase__in=[Phase.PENDING, Phase.LOST], spot=False)
    wanted_classes = set(
        waiting.exclude(reason__in=NOT_FOR_NODES).values_list("gpu_class", flat=True).distinct()
    )
    if pools:
        wanted_classes |= set(maintenance.holds_in_quarantine(cluster.pk).values_list("gpu_class", flat=True))
    sizers = []
    for pool in pools:
        if not pool.deleted_at and pool.quote_due_at <= clock():
            QuoteJob.wake(pool.credential_id)
        cluster_checks.refresh(pool, clock())
        with _locked(pool, lease, clock()) as sizer:
            if sizer and sizer.resize(is_wanted=pool.gpu_class_id in wanted_classes):
                sizers.append(sizer)
    served = _grow([sizer for sizer in sizers if sizer.pool.gpu_class_id in wanted_classes], lease, clock)
    served &= set(waiting.values_list("pk", flat=True)) if served else served
    if served != set(waiting.filter(awaits_machine=True).values_list("pk", flat=True)):
        devices.expect_machines(cluster.pk, served)
    # A forecast for a large fleet takes a while, and must not take over a worker.
    return max(INTERVAL, 4 * (clock() - started)) if pools else WITHOUT_POOLS


def _grow(sizers: list[Sizer], lease: Lease, clock: Clock) -> set[UUID]:
    """Buys for waiting devices, the cheapest machines first. Returns the devices that one is coming for."""
    coming = [node for sizer in sizers for node in sizer.coming()]
    growing = [sizer for sizer in sizers if sizer.pool.grows and sizer.allowance().count]
    if not (coming or growing):
        return set()
    # Loaded after the machines were read: one that is no longer coming is then a real node here.
    forecast = forecasting.Forecast(loading.load(sizers[0].pool.cluster), coming, clock())
    for sizer in sorted(growing, key=lambda sizer: (sizer.price is None, sizer.price)):
        candidates = sizer.candidates(forecast)
        if sizer.offer and (needed := forecast.needed(sizer.offer, candidates)):
            with _locked(sizer.pool, lease, clock()) as current:
                bought = current.grow(needed) if current else 0
            forecast.expect(candidates[:bought])
    return forecast.served


@contextmanager
def _locked(pool: MachinePool, lease: Lease, now: datetime) -> Iterator[Sizer | None]:
    with transaction.atomic():
        lease.renew()
        locking = MachinePool.objects.select_for_update(no_key=True, of=["self"])
        current = locking.select_related("cluster", "gpu_class").filter(pk=pool.pk).first()
        yield Sizer(current, now) if current else None
