"""Devices that count in no quota while they wait, and are charged to it at the moment that they fit."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple
from uuid import UUID

from gpus.domain.cards import Cards
from gpus.domain.ledger_rows import Device
from gpus.domain.reasons import Wait


class Charge(NamedTuple):
    # As they should be: in the class that they get, and with their firm ends.
    devices: tuple[Device, ...]
    # All that the tenant's answer depends on, so that a long queue asks once.
    ask: Hashable
    # They don't fit yet. The answer only says whether they wait for capacity or for the quota.
    is_enquiry: bool = False


class Answer(NamedTuple):
    refusal: Wait | None = None
    # The tenant could not have them even if it used no others.
    is_lasting: bool = False


def ask_of(parts: Iterable[tuple[Device, Device, str]], now: datetime) -> Hashable:
    """Each part is a device as it is, as it should be, and the owner of a claim that may cover it."""
    counts: Counter[Hashable] = Counter()
    for old, new, owner in parts:
        counted_in = None if old.provisional else old.gpu_class_id
        counts[counted_in, new.gpu_class_id, owner, new.ends_by and new.ends_by - now] += new.count
    return frozenset(counts.items())


@dataclass
class Headroom:
    """What quotas allow, for a forecast, which has nobody to ask."""

    # By tenant and class, the ids of the quotas that apply, each with what one unit counts as in it.
    quotas: dict[tuple[UUID, UUID], dict[UUID, Cards]] = field(default_factory=dict)
    # By quota.
    left: dict[UUID, Cards] = field(default_factory=dict)

    def copy(self) -> "Headroom":
        return Headroom(self.quotas, self.left.copy())

    def allows(self, devices: Iterable[Device]) -> bool:
        return all(amount <= self.left[quota_id] for quota_id, amount in self._needed(devices).items())

    def spend(self, devices: Iterable[Device]) -> None:
        for quota_id, amount in self._needed(devices).items():
            self.left[quota_id] -= amount

    def _needed(self, devices: Iterable[Device]) -> dict[UUID, Cards]:
        needed: dict[UUID, Cards] = defaultdict(int)
        for device in devices:
            for quota_id, weight in self.quotas.get((device.tenant_id, device.gpu_class_id), {}).items():
                needed[quota_id] += device.count * weight
        return needed
