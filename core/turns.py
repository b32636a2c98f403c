"""Taking turns, so that nobody's backlog delays anybody else."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from itertools import zip_longest
from typing import TypeVar

T = TypeVar("T")


def in_turns(items: Iterable[T], whose: Callable[[T], Hashable]) -> list[T]:
    """One of each owner's at a time, the shortest backlog first."""
    backlogs: dict[Hashable, list[T]] = defaultdict(list)
    for item in items:
        backlogs[whose(item)].append(item)
    rounds = zip_longest(*sorted(backlogs.values(), key=len))
    return [item for turn in rounds for item in turn if item is not None]
