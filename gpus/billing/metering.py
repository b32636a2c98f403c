"""Writing usage records. Call these with the cluster's ledger locked, in the transaction of the change."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from decimal import Decimal
from functools import cached_property
from uuid import UUID

from django.conf import settings
from django.db.models import Q

from gpus.billing import earnings, intervals, sharing
from gpus.billing.price_books import PriceBook, SpotBook
from gpus.billing.sharing import Stretch
from gpus.domain.ledger_rows import Device
from gpus.domain.phases import OnExpiry, UsageKind
from gpus.domain.timelines import NEVER
from gpus.domain.transitions import Tick
from gpus.models import GPUDevice, UsageRecord
from tenants.models import Tenant


def apply(cluster_name: str, ticks: Sequence[Tick]) -> None:
    """Each tick ends what was recorded from its time on, and records what has been true since."""
    if of_usage := [tick for tick in ticks if not tick.is_of_loans]:
        _record_usage(cluster_name, of_usage)
    earnings.apply(ticks)


def _record_usage(cluster_name: str, ticks: Sequence[Tick]) -> None:
    since = min(tick.at for tick in ticks)
    own, shared = list[Tick](), defaultdict[UUID, list[Tick]](list)
    for tick in ticks:
        hold_id = tick.device.id if tick.device.for_namespace else tick.device.within_id
        (shared[hold_id] if hold_id else own).append(tick)
    histories: dict[UUID, list[UsageRecord]] = defaultdict(list)
    if running := {*shared, *(tick.device.id for tick in own if tick.device.metered is not None)}:
        for record in UsageRecord.objects.filter(
            Q(ended_at=None) | Q(ended_at__gt=since), device_id__in=running
        ):
            histories[record.device_id].append(record)
    paying = [tick for tick in own if tick.workload is not None] + [each[0] for each in shared.values()]
    clerk = _Clerk(cluster_name, {tick.device.tenant_id for tick in paying}, since)
    for tick in own:
        clerk.follow(tick, histories[tick.device.id])
    holds = {tick.device.id: tick.device for tick in ticks if tick.device.for_namespace}
    if unknown := shared.keys() - holds.keys():
        holds |= {row.pk: row.as_plain() for row in GPUDevice.objects.filter(pk__in=unknown)}
    for hold in holds.values():
        clerk.divide(hold, shared[hold.id], histories[hold.id])
    intervals.save(UsageRecord, clerk.written.values(), also=["estimated"])


class _Clerk:
    def __init__(self, cluster_name: str, payers: Collection[UUID], since: datetime) -> None:
        self.cluster_name, self.payers, self.since = cluster_name, payers, since
        self.tenant_names = dict(Tenant.objects.filter(pk__in=payers).order_by().values_list("pk", "name"))
        self.written: dict[UUID, UsageRecord] = {}

    @cached_property
    def book(self) -> PriceBook:
        return PriceBook(self.payers, self.since)

    @cached_property
    def spot_book(self) -> SpotBook:
        return SpotBook()

    def follow(self, tick: Tick, history: list[UsageRecord]) -> None:
        device = tick.device
        self.written |= {record.pk: record for record in _cut(history, tick.at, tick.estimated)}
        if tick.workload is not None:
            for start, price in self._prices(device, tick.at):
                _cut(history, start, estimated=False)
                history.append(
                    self._record(device, Stretch(start, NEVER, device.count, tick.workload, price))
                )

    def divide(self, hold: Device, ticks: Sequence[Tick], history: list[UsageRecord]) -> None:
        """The ticks are a shared hold's and its occupants'. Records that are still true are left as they are."""
        since = min(tick.at for tick in ticks)
        records = [record for record in history if max(since, record.started_at) < (record.ended_at or NEVER)]
        stays: dict[UUID, list[Stretch]] = defaultdict(list, {hold.id: list(map(_stretch, records))})
        for record in records:
            if record.occupant_id:
                stays[record.occupant_id].append(_stretch(record))
        for device, at, workload, *_ in ticks:
            stays[device.id] = sharing.until(stays[device.id], at)
            stays[device.id] += [] if workload is None else [Stretch(at, NEVER, device.count, workload)]
        due = sharing.divide(hold.count, stays.pop(hold.id), stays, self._prices(hold, since))
        guessed = {tick.at for tick in ticks if tick.estimated}
        for record in records:
            was, start = _stretch(record), max(since, record.started_at)
            same = (
                each
                for each in due[record.occupant_id]
                if each.start <= start < each.end and each.is_like(was)
            )
            end = next((min(each.end, was.end) for each in same), start)
            end = end if record.currency == settings.GPUPLANE_CURRENCY else start
            due[record.occupant_id] = sharing.without(due[record.occupant_id], (start, end))
            if end != was.end:
                record.ended_at, record.estimated = end, end in guessed
                self.written[record.pk] = record
        for occupant_id, stretches in due.items():
            for stretch in stretches:
                self._record(hold, stretch, occupant_id)

    def _prices(self, device: Device, start: datetime) -> list[tuple[datetime, Decimal | None]]:
        if device.spot:
            return [(at, terms.price) for at, terms in self.spot_book.spans(device.gpu_class_id, start)]
        if device.price_per_gpu_hour is not None:
            return [(start, device.price_per_gpu_hour)]
        return list(self.book.spans(device.gpu_class_id, device.tenant_id, start))

    def _record(self, device: Device, stretch: Stretch, occupant_id: UUID | None = None) -> UsageRecord:
        record = UsageRecord(
            tenant_id=device.tenant_id,
            tenant_name=self.tenant_names[device.tenant_id],
            cluster=self.cluster_name,
            gpu_class=self.book.class_names[device.gpu_class_id],
            device_id=device.id,
            device=device.name,
            kind=_kind_of(device),
            occupant_id=occupant_id,
            workload=stretch.workload,
            count=stretch.gpus,
            price_per_gpu_hour=stretch.price,
            currency=settings.GPUPLANE_CURRENCY,
            started_at=stretch.start,
            ended_at=None if stretch.end == NEVER else stretch.end,
        )
        self.written[record.pk] = record
        return record


def _kind_of(device: Device) -> UsageKind:
    if not device.is_held:
        return UsageKind.SPOT if device.spot else UsageKind.ON_DEMAND
    return (
        UsageKind.RESERVED if device.reservation_id and device.on_expiry == OnExpiry.STOP else UsageKind.HELD
    )


def _stretch(record: UsageRecord) -> Stretch:
    end = record.ended_at or NEVER
    return Stretch(record.started_at, end, record.count, record.workload, record.price_per_gpu_hour)


def _cut(history: list[UsageRecord], at: datetime, estimated: bool) -> list[UsageRecord]:
    for record in (cut := intervals.cut(history, at)):
        record.estimated = estimated
    return cut
