"""Runs gpuplane's scheduled jobs in this process, in simulated time."""

import logging
from collections import Counter
from datetime import timedelta

import yaml
from django.db.models import F

from clusters.kube import connection, kubeconfig
from clusters.kube.connection import Credentials
from clusters.mirror import kind_of, listing, store
from clusters.models import Feed, PassState
from clusters.objects import facts
from core import jobs
from gpus.allocation import devices
from gpus.passes import running
from tenants import events
from tests.factories import ClusterFactory, GPUClassFactory, TenantFactory
from tests.live import unique
from workers import tasks  # noqa: F401 (it registers the jobs)
from workers.clouds import credentials
from workers.machines import pools
from workers.models import CloudCredential, ClusterJob, Listing, Machine, MachinePool, QuoteJob
from workers.terms import MACHINE_LABEL

VOLUME = {"size_gib": 100, "mount_path": "/data"}
# Time passes in strides that grow while nothing happens.
SHORTEST_STRIDE, LONGEST_STRIDE = 10, 270


class Crash(BaseException):
    """The process dies: no handler runs, and nothing happens until its lease has expired."""


def record_of(control_plane):
    """A cluster's row that connects as its administrator."""
    token = yaml.safe_load(control_plane.kubeconfig.read_text())["users"][0]["user"]["token"]
    with kubeconfig.from_text(control_plane.kubeconfig.read_text()) as api:
        access = Credentials.beside(api.configuration, token)
    return ClusterFactory(credentials=access.sealed(), identity="the-cluster")


class Simulation:
    def __init__(self, cloud, control_plane, clock):
        self.cloud, self.clock, self.kube = cloud, clock, control_plane.kube
        self.cluster = record_of(control_plane)
        self.credential = credentials.create(name="cloud", actor="test", **cloud.credential)
        self.tenant = TenantFactory(name="acme")
        self.with_passes, self.cluster_is_readable = False, True
        self.working_on, self.crashes, self._mirrored = None, 0, None

    def pool(self, replicas=1, **fields):
        usual = {
            "name": unique("pool"),
            "cluster": self.cluster,
            "credential": self.credential,
            **self.cloud.pool,
        }
        return pools.create(actor="test", replicas=replicas, **usual | fields)

    def gpu_class(self, **fields):
        self.with_passes = True
        return GPUClassFactory(**{"resource_name": "nvidia.com/gpu"} | fields)

    def order(self, gpu_class, count=1):
        return devices.order(self.tenant, self.cluster, gpu_class, unique("hold"), count, actor="test")

    def ready(self, replicas=1, **fields):
        pool = self.pool(replicas, **fields)
        self.until(lambda: phases(pool) == {"Ready": replicas})
        return pool

    def remove(self, pool, **limit):
        pools.delete(pool, actor="test")
        self.until(lambda: not MachinePool.objects.filter(pk=pool.pk).exists(), **limit)

    def tokens(self):
        return self.kube.list(
            "Secret", "kube-system", labels=f"{MACHINE_LABEL} in ({','.join(self._names())})"
        )

    def lose_cluster(self):
        self.cluster_is_readable, self._mirrored = False, None
        Feed.objects.update(fresh_until=self.clock() - timedelta(days=30))

    def until(self, condition, minutes=60):
        """Checks after every task, so that no state is missed."""
        end, stride = self.clock() + timedelta(minutes=minutes), SHORTEST_STRIDE
        while self.clock() <= end:
            before = progress()
            for _ in self._round():
                if condition():
                    return
            stride = min(3 * stride, LONGEST_STRIDE) if progress() == before else SHORTEST_STRIDE
            self.clock.advance(max(min(stride, (end - self.clock()).total_seconds()), 1))
        states = [
            *MachinePool.objects.values_list("message"),
            *Machine.objects.values_list("phase", "message"),
        ]
        raise TimeoutError(f"Not after {minutes} simulated minutes: {states}")

    def wait(self, minutes):
        end = self.clock() + timedelta(minutes=minutes)
        self.until(lambda: self.clock() >= end, minutes)
        self.settle()

    def settle(self):
        """Runs what is due now."""
        for _ in self._round():
            pass

    def _round(self):
        self.cloud.tick()
        if self.cluster_is_readable:
            self._read_cluster()
        yield
        for model in (CloudCredential, Listing, ClusterJob, QuoteJob):
            for row in jobs.due(model, self.clock()):
                self.work_on(row)
                if model is QuoteJob:
                    for woken in jobs.due(ClusterJob, self.clock()):
                        self.work_on(woken)
                yield
        while machines := jobs.due(Machine, self.clock()):
            for machine in machines:
                self.work_on(machine)
                yield

    def work_on(self, row):
        self.working_on = row.step if isinstance(row, Machine) else type(row).__name__
        handler = Bugs()
        jobs.log.addHandler(handler)
        try:
            jobs.run(type(row), row.pk, self.clock)
        except Crash:
            self.crashes += 1
            self.outlast_leases()
        finally:
            jobs.log.removeHandler(handler)

    def outlast_leases(self):
        """Leases go by the database's clock, which simulated time doesn't move."""
        self.clock.advance(jobs.LEASE.total_seconds())
        for model in (CloudCredential, Listing, ClusterJob, QuoteJob, Machine):
            model.objects.update(held_until=F("held_until") - jobs.LEASE - timedelta(seconds=1))

    def _read_cluster(self):
        kind = kind_of(facts.Node)
        found = listing.fetch(connection.connect(self.cluster), kind)
        if found.found != self._mirrored:
            store.apply_listing(self.cluster.pk, kind, found, timedelta(hours=1))
            self._mirrored = found.found
        if self.with_passes:
            running.run(self.cluster.pk)
            assert not PassState.objects.get(cluster=self.cluster).error

    def _names(self):
        return {event.name for event in events.Event.objects.filter(kind="machine")} or {"none"}


class Bugs(logging.Handler):
    """A job survives an unexpected exception. A test must not."""

    def emit(self, record):
        raise record.exc_info[1]


def progress():
    return list(Machine.objects.order_by("pk").values_list("pk", "phase", "step"))


def phases(pool):
    return dict(Counter(pool.machines.values_list("phase", flat=True)))


def fresh(row):
    return type(row).objects.filter(pk=row.pk).first()


def reasons(row):
    return [event.reason for event in reversed(events.about(row))]


def bought(pool):
    return events.Event.objects.filter(kind="machine", reason="Instance", name__startswith=f"{pool}-").count()
