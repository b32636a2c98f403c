"""The example hoster's last month. Usage can't be entered through the API, so this runs inside the installation."""

from datetime import timedelta
from decimal import Decimal

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from core.fields import new_id
from gpus.domain.months import Month
from gpus.domain.phases import UsageKind
from gpus.models import Earning, UsageRecord
from tenants.models import Tenant

# Tenant, device, class, kind, GPUs and price. Then the day that it began, its hours, and whether it was in use.
USAGE = (
    ("acme", "training", "h100", UsageKind.HELD, 4, "2.45", 2, 290.5, True),
    ("acme", "training", "h100", UsageKind.HELD, 4, "2.45", 15, 96, False),
    ("acme", "reserve", "l4", UsageKind.HELD, 2, "0.45", 1, 600, False),
    ("acme", "workstation", "l40s", UsageKind.HELD, 2, "1.10", 6, 410.25, True),
    ("globex", "inference", "h100", UsageKind.ON_DEMAND, 2, "2.90", 3, 512.75, True),
    ("globex", "sweep", "l4", UsageKind.SPOT, 1, "0.20", 9, 188, True),
    ("hooli", "warm-up", "h200", UsageKind.RESERVED, 8, "3.00", 20, 168, True),
)


@transaction.atomic
def record(cluster: str) -> None:
    month, tenants = Month.of(timezone.now()).previous, Tenant.objects.in_bulk(field_name="name")
    if UsageRecord.objects.filter(started_at__lt=month.end).exists():
        return
    for name, device, gpu_class, kind, count, price, day, hours, is_in_use in USAGE:
        start = month.start + timedelta(days=day - 1)
        shared = {"cluster": cluster, "gpu_class": gpu_class, "count": count, "device_id": new_id()}
        shared |= {"currency": settings.GPUPLANE_CURRENCY, "started_at": start}
        shared |= {"ended_at": start + timedelta(hours=hours)}
        UsageRecord.objects.create(
            **shared,
            tenant_id=tenants[name].pk,
            tenant_name=name,
            device=device,
            kind=kind,
            workload=f"Pod/{name}/{device}" if is_in_use else "",
            price_per_gpu_hour=Decimal(price),
        )
        if kind == UsageKind.SPOT:
            lender = {"tenant_id": tenants["acme"].pk, "tenant_name": "acme", "device": "reserve"}
            Earning.objects.create(
                **shared, **lender, borrower_id=new_id(), credit_per_gpu_hour=Decimal(price) / 2
            )
