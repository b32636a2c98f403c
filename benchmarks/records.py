"""Filling an installation's database, and timing passes over it. Run through `benchmarks.estates.inside`."""

import re
import time
from collections.abc import Callable, Iterator
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.contrib.auth.models import User
from django.db import connection, transaction
from django.test import Client
from django.utils import timezone

from benchmarks.estates import HOLD_GPUS, Estate
from clusters.models import Cluster, Namespace, PassState
from controlplane import rollups
from controlplane.models import Rollup
from gpus.allocation import ledger
from gpus.models import GPUClass, GPUDevice, Quota, UsageRecord
from gpus.passes import running
from tenants.models import Tenant

HOUR = timedelta(hours=1)
HISTORY = timedelta(days=365)
DEVICE_WRITE = re.compile(rf'(INSERT INTO|UPDATE|DELETE FROM) "{GPUDevice._meta.db_table}"')


def populate(tenant_count: int) -> None:
    """The holds are only ordered here. Passes place them, and adopt the tenants' pods."""
    estate, cluster, gpu_class = Estate(tenant_count), Cluster.objects.get(), GPUClass.objects.get()
    tenants = [Tenant(name=estate.tenant(n), default_cluster=cluster) for n in range(estate.tenants)]
    copy_in(past_usage(estate.usage_records, tenants, gpu_class, cluster.name, timezone.now(), HISTORY))
    with ledger.editing(cluster.pk) as edit:
        Tenant.objects.bulk_create(tenants)
        Namespace.objects.bulk_create(
            Namespace(tenant=tenant, cluster=cluster, name=tenant.name, exists=True) for tenant in tenants
        )
        Quota.objects.bulk_create(Quota(tenant=tenant, limit=64) for tenant in tenants)
        where = {"cluster": cluster, "gpu_class": gpu_class}
        holds = GPUDevice.objects.bulk_create(
            GPUDevice(tenant=tenants[n % estate.tenants], name=f"hold-{n}", count=HOLD_GPUS, **where)
            for n in range(estate.holds)
        )
        edit.touch(GPUDevice, [hold.pk for hold in holds])


def prepare_pages() -> dict[str, str]:
    """Does what autovacuum and beat would have done long before, and returns an administrator's cookies."""
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")
    Rollup.objects.all().delete()
    rollups.refresh()
    client = Client()
    client.force_login(User.objects.create_superuser("bench"), "django.contrib.auth.backends.ModelBackend")
    return {name: cookie.value for name, cookie in client.cookies.items()}


def time_full_passes(count: int) -> dict[str, Any]:
    """Whole passes, from taking the lease to giving it back. No placement worker may be running."""
    cluster, seconds, writes = Cluster.objects.get(), [], []

    def note_writes(execute: Callable[..., Any], sql: str, *rest: Any) -> Any:
        writes.append(bool(DEVICE_WRITE.match(sql)))
        return execute(sql, *rest)

    # The first takes in whatever happened since the worker stopped.
    running.run(cluster.pk)
    with connection.execute_wrapper(note_writes):
        for _ in range(count):
            PassState.objects.update(full_requested=True)
            started = time.monotonic()
            running.run(cluster.pk)
            seconds.append(time.monotonic() - started)
            if (state := PassState.objects.get()).error or state.full_requested:
                raise RuntimeError(f"The pass did not run to its end: {state.error or 'the lease was taken'}")
    return {"seconds": seconds, "device_writes": sum(writes), "devices": GPUDevice.objects.count()}


def past_usage(
    count: int, tenants: list[Tenant], gpu_class: GPUClass, cluster: str, end: datetime, length: timedelta
) -> Iterator[dict[str, Any]]:
    """One-hour records, spread evenly over the tenants and over that long before the end."""
    first, step = end - length - HOUR, length / count
    shared = {"cluster": cluster, "gpu_class": gpu_class.name, "count": 1, "estimated": False}
    shared |= {"price_per_gpu_hour": gpu_class.price_per_gpu_hour, "currency": "USD"}
    for number in range(count):
        tenant, start = tenants[number % len(tenants)], first + number * step
        # An id begins with the millisecond in which its row was made.
        record_id = UUID(int=int(start.timestamp() * 1000) << 80 | number)
        yield shared | {
            "id": record_id,
            "tenant_id": tenant.pk,
            "tenant_name": tenant.name,
            "device_id": record_id,
            "device": f"past-{number}",
            "workload": f"Pod/{tenant.name}/past-{number}",
            "started_at": start,
            "ended_at": start + HOUR,
            "updated_at": start + HOUR,
        }


@transaction.atomic
def copy_in(rows: Iterator[dict[str, Any]]) -> None:
    if connection.vendor != "postgresql":
        UsageRecord.objects.bulk_create((UsageRecord(**row) for row in rows), batch_size=500)
        return
    # The ORM would take minutes over a million rows.
    first = next(rows)
    statement = f"COPY {UsageRecord._meta.db_table} ({', '.join(first)}) FROM STDIN"
    with connection.cursor() as cursor, cursor.copy(statement) as copy:
        copy.write_row(tuple(first.values()))
        for row in rows:
            copy.write_row(tuple(row.values()))
