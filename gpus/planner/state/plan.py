"""A plan: the ledger as it should be, and what to do in the cluster once that is committed."""

import dataclasses
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple, TypeVar
from uuid import UUID

from msgspec.structs import replace

from clusters.objects.facts import Facts, Pod, Runnable
from gpus.domain import transitions
from gpus.domain.keys import key_of
from gpus.domain.ledger_rows import Attachment, Device, NodeState, Record, Reservation, Workload
from gpus.domain.offers import Offer
from gpus.domain.reasons import Wait
from gpus.domain.transitions import Tick, Transition, When
from gpus.planner.state.charges import Charge
from gpus.planner.state.earmarks import Earmark
from gpus.planner.state.snapshot import Snapshot

R = TypeVar("R", bound=Record)
Subject = Device | NodeState | Reservation | Workload


class Note(NamedTuple):
    """An event for the timeline. Tenants don't see `detail`."""

    subject: Subject
    reason: str
    message: str
    detail: str = ""
    # Whose wish the pass carried out, if it was not gpuplane's own.
    actor: str = ""


class Declaration(NamedTuple):
    """What a VM declares, when that is more than it has been allowed to claim."""

    tenant_id: UUID
    owner: str
    counts: dict[Offer, int]


@dataclass
class Trial:
    is_kept: bool = False

    def keep(self) -> None:
        self.is_kept = True


@dataclass
class Plan:
    before: Snapshot
    after: Snapshot
    now: datetime
    # A full plan also refreshes what only explains, such as the counts of excluded nodes.
    full: bool = True

    ticks: list[Tick] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    # Absent, but not known to be gone: to be read by name.
    unconfirmed: list[Facts] = field(default_factory=list)
    # At the gate with no attachment: to be judged as admission would.
    unjudged: list[Runnable] = field(default_factory=list)
    # These need a tenant's quotas too, which no snapshot has. A switch is a device in the class that it should get.
    unclaimed: list[Declaration] = field(default_factory=list)
    switches: list[Device] = field(default_factory=list)
    charges: list[Charge] = field(default_factory=list)
    # The waiting devices whose counts of excluded nodes were refreshed, with nothing else to tell.
    recounted: list[UUID] = field(default_factory=list)

    pins: list[tuple[Pod, Attachment]] = field(default_factory=list)
    binds: list[tuple[Pod, Attachment]] = field(default_factory=list)
    ungate: list[Pod] = field(default_factory=list)
    evict: list[Pod] = field(default_factory=list)
    delete: list[Pod] = field(default_factory=list)
    # With the most seconds of grace that each may take.
    stop: list[tuple[Pod, int]] = field(default_factory=list)
    reclaim: list[tuple[Pod, int]] = field(default_factory=list)

    _waits: dict[str, Wait] = field(default_factory=dict)
    _written: dict[tuple[type[Record], UUID], None] = field(default_factory=dict)
    # What takes back the writes of the trial that is under way, if one is.
    _undo: list[Callable[[], object]] | None = None

    @property
    def waits(self) -> Mapping[str, Wait]:
        """Why each workload waits, by its UID."""
        return ChainMap(self._waits, self.after.parking.waits)

    @property
    def new_waits(self) -> Mapping[str, Wait]:
        """Those that this plan worked out, without those of the parked."""
        return self._waits

    def changes(self) -> list[tuple[type[Record], UUID, Record | None]]:
        """The rows that differ. None is a deletion."""
        rows = ((kind, row_id, self.after.table(kind).get(row_id)) for kind, row_id in self._written)
        return [
            (kind, row_id, row) for kind, row_id, row in rows if row != self.before.table(kind).get(row_id)
        ]

    def unfinished_keys(self) -> set[str]:
        """Of the workloads that it leaves the pass something to do about, besides writing rows."""
        absent = (each for each in self.unconfirmed if isinstance(each, Runnable))
        stopped = (pod for pod, _ in (*self.stop, *self.reclaim))
        owners = {declaration.owner for declaration in self.unclaimed}
        return owners.union(map(key_of, (*absent, *stopped, *self.evict, *self.delete)))

    def awaiting_quota(self) -> list[Device]:
        return [*self.switches, *(device for charge in self.charges for device in charge.devices)]

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """Unless the trial is kept, the plan is afterwards as it was before. Trials can be nested."""
        undo: list[Callable[[], object]] = []
        outer, trial = self._undo, Trial()
        lengths = [(items := getattr(self, name), len(items)) for name in _LISTS]
        self._undo = undo
        try:
            yield trial
        finally:
            if not trial.is_kept:
                self._undo = None
                for step in reversed(undo):
                    step()
                for items, length in lengths:
                    del items[length:]
            elif outer is not None:
                outer += undo
            self._undo = outer

    def on_rollback(self, step: Callable[[], object]) -> None:
        """For whoever keeps something beside the plan that depends on it, such as a cache."""
        if self._undo is not None:
            self._undo.append(step)

    def put(self, record: R, **fields: Any) -> R:
        record = replace(record, **fields)
        self._store(type(record), record.id, record)
        return record

    def drop(self, record: Record) -> None:
        self._store(type(record), record.id, None)

    def set_earmark(self, earmark: Earmark, is_there: bool = True) -> None:
        """An earmark lasts until it is taken away, even once its claimant has the units."""
        self.on_rollback(partial(self.after.set_earmark, earmark, earmark in self.after.earmarks.rows))
        self.after.set_earmark(earmark, is_there)

    def set_wait(self, uid: str, wait: Wait | None) -> None:
        self.on_rollback(partial(self.set_wait, uid, self._waits.get(uid)))
        if wait:
            self._waits[uid] = wait
        else:
            self._waits.pop(uid, None)

    def note(self, subject: Subject, reason: str, message: str, detail: str = "", actor: str = "") -> None:
        self.notes.append(Note(subject, reason, message, detail, actor))

    def when(self, at: datetime | None = None, estimated: bool = False) -> When:
        return When(self.now, at, estimated)

    def apply(self, transition: Transition) -> Device:
        device = transition.device
        self._store(Device, device.id, None if transition.is_gone else device)
        if transition.tick:
            self.ticks.append(transition.tick)
        return device

    def settle(
        self, device: Device, at: datetime | None = None, estimated: bool = False, **fields: Any
    ) -> Device:
        """Changes a device, and lets its phase and usage follow."""
        device = replace(device, **fields)
        user = self.after.attachments.get(device.attachment_id)
        return self.apply(transitions.change(device, user, self.when(at, estimated)))

    def place(self, device: Device, node: str, at: datetime | None = None, **fields: Any) -> Device:
        return self.settle(transitions.placed(device, node, self.now), at, **fields)

    def _store(self, kind: type[Record], row_id: UUID, record: Record | None) -> None:
        if record != (old := self.after.table(kind).get(row_id)):
            self.after.store(kind, row_id, record)
            self._written[kind, row_id] = None
            self.on_rollback(partial(self.after.store, kind, row_id, old))


# Steps only append to these, so a trial takes them back by their lengths.
_LISTS = [each.name for each in dataclasses.fields(Plan) if each.default_factory is list]
