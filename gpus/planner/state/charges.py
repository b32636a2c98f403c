"""Devices that count in no quota while they wait, and are charged to it at the moment that they fit."""

from collections import Counter
from collections.abc import Hashable, Iterable
from datetime import datetime
from typing import NamedTuple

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
