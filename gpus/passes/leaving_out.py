"""Taking out of a plan what belongs to an object whose rows can't be written, so that the rest can be."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from uuid import UUID

from msgspec import Struct, structs

from clusters.objects.facts import Facts
from gpus.domain.ledger_rows import (
    AffectedDevice,
    Attachment,
    Claim,
    Device,
    NodeState,
    Record,
    Workload,
)
from gpus.domain.transitions import Tick
from gpus.planner.state.plan import Note, Plan

Change = tuple[type[Record], UUID, Record | None]


@dataclass(eq=False)
class Part:
    """Writes that are true only together: a workload's attachments, their devices, usage and events."""

    changes: list[Change] = field(default_factory=list)
    ticks: list[Tick] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)
    # Its rows and those that they refer to, as they were and as they would be.
    rows: list[Record] = field(default_factory=list)

    @property
    def subject(self) -> str:
        named = sorted(self.rows, key=lambda row: not isinstance(row, Attachment))
        return _called(named[0])


def parts_of(plan: Plan) -> list[Part]:
    changes = plan.changes()
    versions = {row_id: _versions(plan, kind, row_id) for kind, row_id, _ in changes}
    subjects: list[Record] = [*(tick.device for tick in plan.ticks), *(note.subject for note in plan.notes)]
    for subject in subjects:
        versions.setdefault(subject.id, _versions(plan, type(subject), subject.id)).append(subject)

    joined: dict[Hashable, set[Hashable]] = {row_id: {row_id} for row_id in versions}
    for row_id, rows in versions.items():
        for key in {key for row in rows for key in _wholes_of(row) if key}:
            larger, smaller = sorted((joined[row_id], joined.setdefault(key, {key})), key=len, reverse=True)
            larger |= smaller
            joined.update(dict.fromkeys(smaller, larger))

    parts: dict[int, Part] = {}
    part_of = {row_id: parts.setdefault(id(joined[row_id]), Part()) for row_id in versions}
    for row_id, rows in versions.items():
        part_of[row_id].rows += rows
    for change in changes:
        part_of[change[1]].changes.append(change)
    for tick in plan.ticks:
        part_of[tick.device.id].ticks.append(tick)
    for note in plan.notes:
        part_of[note.subject.id].notes.append(note)
    return list(parts.values())


def failing(parts: Sequence[Part], fault_of: Callable[[Sequence[Part]], str]) -> Iterator[tuple[Part, str]]:
    """Halves the parts until each fault has its own."""
    if not (parts and (fault := fault_of(parts))):
        return
    if len(parts) == 1:
        yield parts[0], fault
    else:
        yield from failing(parts[: len(parts) // 2], fault_of)
        yield from failing(parts[len(parts) // 2 :], fault_of)


def leave_out(plan: Plan, parts: Sequence[Part], failed: Sequence[Part]) -> None:
    """Afterwards the plan neither writes nor acts on those parts, nor on any that counted on them."""
    left_out = list(failed)
    for part in left_out:
        left_out += [other for other in parts if other not in left_out and _counts_on(plan, other, part)]
    rows = [row for part in left_out for row in part.rows]
    ids: set[Hashable] = {row.id for row in rows}
    ids |= {uid for row in rows if isinstance(row, Attachment) for uid in (row.uid, row.pod_uid) if uid}
    for kind, row_id, row in (change for part in left_out for change in part.changes):
        if earlier := plan.before.table(kind).get(row_id):
            plan.put(earlier)
        elif row:
            plan.drop(row)
    for each in dataclasses.fields(plan):
        if isinstance(items := getattr(plan, each.name), list):
            items[:] = [item for item in items if ids.isdisjoint(_ids_in(item))]


def _wholes_of(row: Record) -> list[Hashable]:
    """Rows that share one of these are written together or not at all."""
    match row:
        case AffectedDevice():
            return [row.incident_id]
        case Device():
            return [row.reservation_id, row.within_id, row.group]
        case Attachment():
            return [row.key]
    return []


def _versions(plan: Plan, kind: type[Record], row_id: UUID) -> list[Record]:
    """With a device, the attachments that it has or is promised to."""
    views = plan.after, plan.before
    rows = [row for view in views if (row := view.table(kind).get(row_id))]
    users = [
        i for row in rows if isinstance(row, Device) for i in (row.attachment_id, row.next_attachment_id)
    ]
    return rows + [user for view in views for user_id in users if (user := view.attachments.get(user_id))]


def _counts_on(plan: Plan, part: Part, other: Part) -> bool:
    """Whether `part` takes room that `other` was to give up, or reports what `other` was to do."""
    reported = {row.key for row in part.rows if isinstance(row, Workload)}
    if any(row.key in reported for row in other.rows if isinstance(row, Attachment)):
        return True
    return not {new for _, new in _moves(plan, part) if new}.isdisjoint(old for old, _ in _moves(plan, other))


def _moves(plan: Plan, part: Part) -> Iterator[tuple[str, str]]:
    """The node that each of its devices leaves and the one that it gets, either of which may be empty."""
    for kind, row_id, _ in part.changes:
        if kind is Device:
            devices = plan.before.devices.get(row_id), plan.after.devices.get(row_id)
            old, new = (device.node if device and device.is_placed else "" for device in devices)
            if old != new:
                yield old, new


def _ids_in(item: object) -> Iterator[Hashable]:
    """Of the rows and objects that an entry in one of a plan's lists is about."""
    if isinstance(item, Record):
        yield item.id
    elif isinstance(item, Facts):
        yield item.uid
    elif isinstance(item, tuple | Struct):
        for inner in item if isinstance(item, tuple) else structs.astuple(item):
            yield from _ids_in(inner)


def _called(row: Record) -> str:
    match row:
        case Attachment() | Workload():
            return f"{row.kind}/{row.namespace}/{row.name}"
        case Claim():
            return f"the claim of {row.owner}"
        case Device():
            return f"the device {row.name}"
        case NodeState():
            return f"the node {row.name}"
    return f"{type(row).__name__} {row.id}"
