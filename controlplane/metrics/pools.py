"""VMs, worker pools, cloud machines and what they cost."""

from collections import defaultdict
from collections.abc import Iterator

from django.db.models import Count, Sum
from django.utils import timezone
from prometheus_client import Metric

from controlplane.metrics.families import counter, gauge
from workers.machines import circuit_breaker
from workers.machines.pools import spend
from workers.models import VM, CloudCredential, Machine, MachinePool, Orphan, ProviderErrorCount, WorkerPool
from workers.providers.errors import ProviderError
from workers.terms import MachinePhase

ERROR_KINDS = [kind.__name__ for kind in ProviderError.__subclasses__()]


def collect() -> Iterator[Metric]:
    yield _vms()
    yield from _worker_pools()
    yield from _machine_pools()
    yield from _credentials()


def _vms() -> Metric:
    rows = VM.objects.values_list("cluster__name", "tenant__name", "phase").order_by().annotate(Count("pk"))
    return gauge("vms", "VMs that gpuplane keeps for tenants.", ["cluster", "tenant", "phase"], rows)


def _worker_pools() -> Iterator[Metric]:
    # By tenant, not by pool: tenants make pools, and must not be able to make series without end.
    groups = WorkerPool.objects.values_list("cluster__name", "tenant__name").order_by()
    rows = list(groups.annotate(Count("pk"), Sum("replicas"), Sum("ready_replicas")))
    meanings = {
        "worker_pools": "Worker pools.",
        "worker_pool_replicas": "Workers that pools ask for.",
        "worker_pool_ready_replicas": "Workers that are ready.",
    }
    for index, (name, meaning) in enumerate(meanings.items(), 2):
        yield gauge(name, meaning, ["cluster", "tenant"], ((*row[:2], row[index]) for row in rows))


def _machine_pools() -> Iterator[Metric]:
    machines = defaultdict(list)
    for machine in Machine.objects.only("pool", "phase", "price_per_hour", "launched_at", "trouble"):
        machines[machine.pool_id].append(machine)
    pools, labels = list(MachinePool.objects.select_related("cluster")), ["cluster", "pool"]
    phases = (
        (pool.cluster, pool, phase, sum(machine.phase == phase for machine in machines[pool.pk]))
        for pool in pools
        for phase in MachinePhase
    )
    yield gauge("machines", "Cloud machines in each phase.", [*labels, "phase"], phases)
    working = (
        (pool.cluster, pool, sum(machine.is_working for machine in machines[pool.pk])) for pool in pools
    )
    yield gauge("machine_pool_working_machines", "Ready machines whose Nodes can take work.", labels, working)
    wanted = ((pool.cluster, pool, pool.replicas) for pool in pools)
    yield gauge("machine_pool_replicas", "Machines that a pool wants.", labels, wanted)
    stopped = ((pool.cluster, pool, pool.failures >= circuit_breaker.FAILURES_TO_STOP) for pool in pools)
    yield gauge("machine_pool_circuit_open", "1 when failures have stopped its buying.", labels, stopped)
    hourly = ((pool.cluster, pool, spend.per_hour(machines[pool.pk])) for pool in pools)
    yield gauge("cloud_hourly_spend_usd", "What its instances cost an hour, at list price.", labels, hourly)


def _credentials() -> Iterator[Metric]:
    credentials = dict(CloudCredential.objects.values_list("name", "error"))
    failing = ((name, bool(error)) for name, error in credentials.items())
    yield gauge("cloud_credential_failing", "1 if its provider refuses it.", ["credential"], failing)
    spent = spend.so_far(timezone.now()).items()
    yield counter("cloud_spend_usd", "Spent on instances, at list price.", ["credential"], spent)
    counted = ProviderErrorCount.objects.values_list("credential__name", "kind", "count")
    # Each counter starts at 0, or Prometheus would miss the first error of a kind.
    errors = {(name, kind): 0 for name in credentials for kind in ERROR_KINDS}
    errors |= {(name, kind): count for name, kind, count in counted}
    rows = ((*labels, count) for labels, count in errors.items())
    yield counter("provider_errors", "Failed calls to a cloud.", ["credential", "kind"], rows)
    protected = Orphan.objects.filter(protected=True, kind="instance").values_list("credential__name")
    counts = dict(protected.annotate(Count("pk")))
    orphans = ((name, counts.get(name, 0)) for name in credentials)
    yield gauge("cloud_orphans", "Instances of no machine that wait for a decision.", ["credential"], orphans)
