"""Filling an installation's database. Run through `benchmarks.estates.inside`."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from typing import Any
from uuid import UUID

from django.contrib.auth.models import User
from django.db import connection, transaction
from django.test import Client
from django.utils import timezone

from benchmarks.estates import HOLD_GPUS, Estate
from benchmarks.fleets import WHOLE_NODE
from clusters.models import Cluster, Namespace
from controlplane import rollups
from controlplane.models import Rollup
from gpus.allocation import ledger
from gpus.domain.phases import ReservationPhase
from gpus.models import GPUClass, GPUDevice, Node, Quota, Reservation, UsageRecord
from gpus.planner.placing.bookings import PROMISE
from tenants.models import Tenant

HOUR = timedelta(hours=1)
DAY = timedelta(days=1)
HISTORY = 365 * DAY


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


def book(count: int) -> None:
    """Confirmed bookings of one whole node for a day each, on nine in ten of the nodes that are empty."""
    cluster, gpu_class, tenants = Cluster.objects.get(), GPUClass.objects.get(), list(Tenant.objects.all())
    taken = set(GPUDevice.objects.values_list("node", flat=True))
    empty = sorted(set(Node.objects.values_list("name", flat=True)) - taken)
    del empty[: len(empty) // 10]
    tomorrow = timezone.now() + DAY
    alike = {"cluster": cluster, "gpu_class": gpu_class, "nodes": 1, "gpus_per_node": WHOLE_NODE}
    alike |= {"phase": ReservationPhase.BOOKED, "message": PROMISE, "price_per_gpu_hour": 2}

    def booking(number: int) -> Reservation:
        tenant, (day, node) = tenants[number % len(tenants)], divmod(number, len(empty))
        start = tomorrow + day * DAY + timedelta(seconds=node)
        whose = {"tenant": tenant, "namespace": tenant.name, "name": f"booking-{number}"}
        return Reservation(starts_at=start, ends_at=start + DAY, booked_nodes=[empty[node]], **whose, **alike)

    with ledger.editing(cluster.pk) as edit:
        made = Reservation.objects.bulk_create(map(booking, range(count)), batch_size=500)
        edit.touch(Reservation, [each.pk for each in made])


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
