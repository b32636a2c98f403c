"""The work that each kind of scheduled row stands for."""

from datetime import timedelta

from core import jobs
from core.jobs import Clock
from core.leases import Lease
from workers.clouds import credentials
from workers.machines.lifecycle import runner
from workers.machines.orphans import sweep
from workers.machines.pools import quotes
from workers.machines.pools import reconciling as machine_pools
from workers.models import CloudCredential, ClusterJob, Listing, Machine, QuoteJob
from workers.pods import reconciling as worker_pools
from workers.vms import reconciling as vms


def reconcile_pools(job: ClusterJob, lease: Lease, clock: Clock) -> timedelta:
    if job.kind == ClusterJob.Kind.WORKER_POOLS:
        return worker_pools.run(job.cluster, lease)
    if job.kind == ClusterJob.Kind.VMS:
        return vms.run(job.cluster, lease, clock)
    return machine_pools.run(job.cluster, lease, clock)


jobs.register(ClusterJob, reconcile_pools)
jobs.register(Machine, runner.run)
jobs.register(CloudCredential, credentials.retest)
jobs.register(Listing, sweep.run)
jobs.register(QuoteJob, quotes.run)
