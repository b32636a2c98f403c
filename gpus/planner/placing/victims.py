"""Which spot work to reclaim, so that a node has what it is short of: the fewest pods, then the youngest."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from gpus.domain.ledger_rows import Device


class Victim(NamedTuple):
    """One spot workload, or a whole group."""

    # On every node.
    devices: tuple[Device, ...]
    # What it gives back to the node in question.
    frees: Counter[str]

    @property
    def pods(self) -> int:
        return len({device.attachment_id for device in self.devices})

    @property
    def age(self) -> float:
        """Only for comparing."""
        return -min(device.placed_at or device.created_at for device in self.devices).timestamp()


def fewest(short: Counter[str], candidates: Iterable[Victim]) -> list[Victim]:
    """If all of them together can't make up for it, as much is freed as can be."""
    others = sorted(candidates, key=lambda victim: (victim.age, victim.devices[0].id))
    short = short & _freed_by(others)
    chosen: list[Victim] = []
    while left := short - _freed_by(chosen):
        # Of equals, `max` gives the first, which is the youngest.
        chosen.append(max(others, key=lambda victim: _share(victim, left) / victim.pods))
        others.remove(chosen[-1])
    for victim in sorted(chosen, key=_harm, reverse=True):
        chosen.remove(victim)
        if left := short - _freed_by(chosen):
            chosen.append(min((each for each in (victim, *others) if not left - each.frees), key=_harm))
            others = [each for each in (victim, *others) if each is not chosen[-1]]
    return chosen


def harm_of(chosen: Sequence[Victim]) -> tuple[int, float]:
    return sum(victim.pods for victim in chosen), max((victim.age for victim in chosen), default=0)


def _harm(victim: Victim) -> tuple[int, float]:
    return harm_of([victim])


def _freed_by(victims: Iterable[Victim]) -> Counter[str]:
    return sum((victim.frees for victim in victims), Counter())


def _share(victim: Victim, short: Counter[str]) -> float:
    return sum(min(1, victim.frees[resource] / amount) for resource, amount in short.items())
