"""What one process keeps between a cluster's passes. Losing it costs only time."""

from collections.abc import Collection, Hashable
from dataclasses import dataclass, field
from uuid import UUID

from gpus.allocation.loading import Loader
from gpus.passes import acting


@dataclass
class Memory:
    loader: Loader
    outcomes: acting.Outcomes = field(default_factory=acting.Outcomes)
    enforced_for: object = None
    may_bind: bool | None = None
    circumstances: dict[UUID, Hashable] = field(default_factory=dict)


_current: dict[UUID, Memory] = {}
# None stands for one that is wanted and has yet to be read.
_successors: dict[UUID, Memory | None] = {}


def take(cluster_id: UUID) -> Memory | None:
    """The newest that is fit for use. A pass that fails, or outlives its lease, never puts it back."""
    memory = _current.pop(cluster_id, None)
    if _successors.get(cluster_id):
        memory = _successors.pop(cluster_id, None)
    return None if memory is None or memory.loader.is_overdue else memory


def put_back(cluster_id: UUID, memory: Memory) -> None:
    _current[cluster_id] = memory
    if memory.loader.is_due:
        ask_for_successor(cluster_id)


def ask_for_successor(cluster_id: UUID) -> None:
    _successors.setdefault(cluster_id, None)


def awaits_successor(cluster_id: UUID) -> bool:
    return _successors.get(cluster_id, False) is None


def hand_in_successor(cluster_id: UUID, memory: Memory) -> None:
    if awaits_successor(cluster_id):
        _successors[cluster_id] = memory


def forget(cluster_id: UUID) -> None:
    _current.pop(cluster_id, None)
    _successors.pop(cluster_id, None)


def keep_only(cluster_ids: Collection[UUID]) -> None:
    for cluster_id in {*_current, *_successors}.difference(cluster_ids):
        forget(cluster_id)
