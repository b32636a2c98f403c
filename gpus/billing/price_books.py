"""What prices have been, for usage that is recorded after the fact."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple
from uuid import UUID

from gpus.domain.timelines import ALWAYS, NEVER
from gpus.models import GPUClass, Price, PriceChange, SpotChange

_SMALLEST_PRICE = Decimal("0.000001")


class PriceBook:
    """What some tenants have paid for each class, at any time since `since`."""

    def __init__(self, tenant_ids: Collection[UUID], since: datetime) -> None:
        self.class_names: dict[UUID, str] = {}
        self._now: dict[tuple[UUID, UUID | None], Decimal | None] = {}
        for class_id, name, price in GPUClass.objects.order_by().values_list(
            "pk", "name", "price_per_gpu_hour"
        ):
            self.class_names[class_id], self._now[class_id, None] = name, price
        for own in Price.objects.filter(tenant__in=tenant_ids):
            self._now[own.gpu_class_id, own.tenant_id] = own.price_per_gpu_hour
        self._changes = list(PriceChange.objects.filter(at__gt=since).order_by("at"))

    def at(self, class_id: UUID, tenant_id: UUID, moment: datetime) -> Decimal | None:
        own = self._listed(class_id, tenant_id, moment)
        return self._listed(class_id, None, moment) if own is None else own

    def spans(
        self, class_id: UUID, tenant_id: UUID, start: datetime
    ) -> Iterator[tuple[datetime, Decimal | None]]:
        """The price at `start`, and each different one since, with when it began."""
        yield start, (price := self.at(class_id, tenant_id, start))
        for change in self._changes:
            if change.at > start and (later := self.at(class_id, tenant_id, change.at)) != price:
                yield change.at, (price := later)

    def _listed(self, class_id: UUID, tenant_id: UUID | None, moment: datetime) -> Decimal | None:
        for change in self._changes:
            if change.at > moment and (change.gpu_class_id, change.tenant_id) == (class_id, tenant_id):
                return change.before
        return self._now.get((class_id, tenant_id))


class SpotTerms(NamedTuple):
    price: Decimal | None
    share: Decimal

    @classmethod
    def of(cls, gpu_class: GPUClass) -> "SpotTerms":
        return cls(gpu_class.spot_price_per_gpu_hour, gpu_class.lender_share)

    @property
    def credit(self) -> Decimal | None:
        """What a lender earns for a GPU-hour."""
        return None if self.price is None else (self.price * self.share).quantize(_SMALLEST_PRICE)


class SpotBook:
    """Each class's spot terms. Work that outlasts the withdrawal of its price keeps the last ones."""

    def __init__(self) -> None:
        until: dict[UUID, list[tuple[datetime, SpotTerms]]] = defaultdict(list)
        for change in SpotChange.objects.order_by("at", "pk"):
            until[change.gpu_class_id].append((change.at, SpotTerms(change.price, change.share)))
        for gpu_class in GPUClass.objects.order_by():
            until[gpu_class.pk].append((NEVER, SpotTerms.of(gpu_class)))
        self._until = until

    def spans(self, class_id: UUID, start: datetime) -> list[tuple[datetime, SpotTerms]]:
        """The terms at `start`, and each later ones, with when they began."""
        found, since = {start: SpotTerms(None, Decimal(0))}, ALWAYS
        for until, terms in self._until[class_id]:
            if terms.price is not None:
                found[max(start, since)] = terms
            since = until
        return list(found.items())
