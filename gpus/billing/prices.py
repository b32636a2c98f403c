"""Changing a price or the currency, which splits the usage that is running."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import Any

from django.conf import settings
from django.db import transaction
from django.utils import timezone

from clusters import locks
from core import money
from gpus.billing import metering
from gpus.billing.price_books import SpotTerms
from gpus.domain.transitions import Tick
from gpus.models import GPUClass, GPUDevice, Price, PriceChange, SpotChange, UsageRecord
from tenants import records
from tenants.models import Tenant


def create(tenant: Tenant, gpu_class: GPUClass, price_per_gpu_hour: Decimal, *, actor: str) -> Price:
    price = Price(tenant=tenant, gpu_class=gpu_class, price_per_gpu_hour=price_per_gpu_hour)
    message = f"Set to {money.exact(price_per_gpu_hour)}."
    with changing(gpu_class, tenant):
        return records.create(price, actor=actor, message=message, unique="gpu_class")


def update(price: Price, values: dict[str, Any], *, actor: str) -> Price:
    with changing(price.gpu_class, price.tenant):
        return records.update(price, values, actor=actor, fixed=["tenant", "gpu_class"])


def delete(price: Price, *, actor: str) -> None:
    with changing(price.gpu_class, price.tenant):
        records.delete(price, actor=actor)


def warnings_for(price: Price) -> list[str]:
    if price.is_hidden_from_tenant:
        return [f"{price.gpu_class} isn't offered to {price.tenant}, which sees this price only once it is."]
    return []


@contextmanager
def changing(gpu_class: GPUClass, tenant: Tenant | None = None) -> Iterator[None]:
    """Wraps a write to the class's price, or to the tenant's own."""
    with transaction.atomic():
        locks.lock_all_clusters()
        before = _stored(gpu_class, tenant)
        yield
        if (after := _stored(gpu_class, tenant)) == before:
            return
        now = timezone.now()
        PriceChange.objects.create(gpu_class=gpu_class, tenant=tenant, before=before, at=now)
        running = GPUDevice.objects.filter(
            gpu_class=gpu_class, metered__isnull=False, spot=False
        ).select_related("cluster")
        if tenant is None:
            running = running.exclude(tenant__prices__gpu_class=gpu_class)
        else:
            listed = _stored(gpu_class, None)
            pays_the_same = (listed if before is None else before) == (listed if after is None else after)
            running = running.none() if pays_the_same else running.filter(tenant=tenant)
        _split(running, now)


@contextmanager
def changing_spot(gpu_class: GPUClass) -> Iterator[None]:
    """Wraps a write to the class's spot price or lender's share. Use it inside `changing`, which takes the locks."""
    stored = GPUClass.objects.filter(pk=gpu_class.pk)
    before = [SpotTerms.of(each) for each in stored.all()]
    yield
    if before and before != [SpotTerms.of(each) for each in stored.all()]:
        now = timezone.now()
        SpotChange.objects.create(gpu_class=gpu_class, at=now, **before[0]._asdict())
        _split(gpu_class.devices.filter(spot=True, metered__isnull=False).select_related("cluster"), now)


def follow_currency() -> None:
    """Prices are in today's currency, so a record that is open in another ends, and the next begins."""
    outdated = UsageRecord.objects.filter(ended_at=None).exclude(currency=settings.GPUPLANE_CURRENCY)
    running = GPUDevice.objects.filter(pk__in=outdated.values("device_id"), metered__isnull=False)
    for cluster_id in set(running.values_list("cluster", flat=True)):
        with transaction.atomic():
            locks.lock_cluster(cluster_id)
            _split(running.filter(cluster=cluster_id).select_related("cluster"), timezone.now())


def _split(running: Iterable[GPUDevice], now: datetime) -> None:
    ticks = defaultdict(list)
    for device in running:
        at = max(now, device.metered_since or now)
        ticks[device.cluster.name].append(Tick(device.as_plain(), at, device.metered))
    for cluster_name, cluster_ticks in ticks.items():
        metering.apply(cluster_name, cluster_ticks)


def _stored(gpu_class: GPUClass, tenant: Tenant | None) -> Decimal | None:
    rows = (
        Price.objects.filter(gpu_class=gpu_class, tenant=tenant)
        if tenant
        else GPUClass.objects.filter(pk=gpu_class.pk)
    )
    return rows.values_list("price_per_gpu_hour", flat=True).first()
