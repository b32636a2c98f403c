"""Writing a plan to the ledger: in one transaction, and only while the lease is ours."""

import logging
from collections import defaultdict
from collections.abc import Callable, Sequence
from datetime import timedelta
from uuid import UUID

from django.db import DataError, IntegrityError, transaction
from django.utils import timezone
from msgspec.structs import asdict

from clusters.models import Cluster
from clusters.objects import text
from core.leases import Lease
from gpus.allocation import ledger
from gpus.allocation.loading import MODELS, Loader
from gpus.billing import metering
from gpus.domain import ledger_rows
from gpus.domain.ledger_rows import Record
from gpus.passes import leaving_out, waiting_times
from gpus.passes.leaving_out import Change, Part
from gpus.planner.state.plan import Note, Plan
from tenants import events
from tenants.models import Event

log = logging.getLogger(__name__)

# A value that a column can't take, as the database or its driver reports it.
UNWRITABLE = (DataError, IntegrityError, OverflowError, ValueError)
REMIND_AFTER = timedelta(hours=1)


def commit(loader: Loader, lease: Lease, plan: Plan, decide_again: Callable[[], Plan]) -> Plan:
    """Returns the plan that was committed.

    That is a new one if another writer got in between, or if some object's rows can't be written.
    """
    if not plan.changes():
        loader.advance(plan.after, None)
        return plan
    cluster = loader.cluster
    try:
        with transaction.atomic(), ledger.editing(cluster.pk, nudge=False) as edit:
            lease.renew()
            if _is_overtaken(plan, loader.unread()):
                # Nobody else can write under the lock, so this plan stands.
                plan = decide_again()
            _write(edit, cluster, plan)
    except UNWRITABLE:
        with transaction.atomic(), ledger.editing(cluster.pk, nudge=False) as edit:
            lease.renew()
            plan = decide_again()
            _leave_out_unwritable(cluster, plan)
            _write(edit, cluster, plan)
    loader.advance(plan.after, edit.entry)
    return plan


def _write(edit: ledger.Edit, cluster: Cluster, plan: Plan) -> None:
    _write_parts(edit, cluster, [Part(plan.changes(), plan.ticks, plan.notes)])
    waiting_times.record(cluster.pk, plan)


def _write_parts(edit: ledger.Edit, cluster: Cluster, parts: Sequence[Part]) -> None:
    _write_rows(edit, cluster.pk, [change for part in parts for change in part.changes])
    metering.apply(cluster.name, [tick for part in parts for tick in part.ticks])
    events.store([_event(note) for part in parts for note in part.notes])


def _leave_out_unwritable(cluster: Cluster, plan: Plan) -> None:
    def fault_of(some: Sequence[Part]) -> str:
        try:
            with transaction.atomic():
                _write_parts(ledger.Edit(), cluster, some)
                transaction.set_rollback(True)
        except UNWRITABLE as error:
            return f"{type(error).__name__}: {error}".splitlines()[0]
        return ""

    parts = leaving_out.parts_of(plan)
    faults = dict(leaving_out.failing(parts, fault_of))
    leaving_out.leave_out(plan, parts, list(faults))
    _tell(cluster, faults)


def _tell(cluster: Cluster, faults: dict[Part, str]) -> None:
    """Every pass tries those objects again, so the hoster is only reminded now and then."""
    recent = events.about(cluster).filter(reason="ObjectSkipped", time__gt=timezone.now() - REMIND_AFTER)
    told = set(recent.values_list("message", flat=True))
    for part, fault in faults.items():
        message = text.cleaned(f"Passes go on without {part.subject}, whose rows can't be written.", 1000)
        if message not in told:
            told.add(message)
            log.warning("In %s: %s %s", cluster, message, detail := text.cleaned(fault, 1000))
            events.record(cluster, "ObjectSkipped", message, detail=detail)


def _is_overtaken(plan: Plan, unread: dict[str, set[str]]) -> bool:
    """Whether a row that the plan writes, or a node that it places on, was written since it was read.

    A booking rests on when everything else on its nodes ends, and what is placed there rests on the bookings.
    """
    changes = plan.changes() if unread else []
    books = any(kind is ledger_rows.Reservation for kind, _, _ in changes)
    if books or MODELS[ledger_rows.Reservation].__name__ in unread:
        return True
    relied_on = {(kind, row_id) for kind, row_id, _ in changes}
    nodes = {
        row.node for _, _, row in changes if isinstance(row, ledger_rows.Device | ledger_rows.Attachment)
    }
    relied_on |= {(ledger_rows.NodeState, plan.before.node_state(node).id) for node in nodes}
    return any(str(row_id) in unread.get(MODELS[kind].__name__, ()) for kind, row_id in relied_on)


def _write_rows(edit: ledger.Edit, cluster_id: UUID, changes: list[Change]) -> None:
    written: dict[type[Record], list[Record]] = defaultdict(list)
    deleted: dict[type[Record], list[UUID]] = defaultdict(list)
    for kind, row_id, record in changes:
        edit.touch(MODELS[kind], [row_id])
        if record is None:
            deleted[kind].append(row_id)
        else:
            written[kind].append(record)
    for kind, ids in deleted.items():
        MODELS[kind]._default_manager.filter(pk__in=ids).delete()
    for kind, rows in written.items():
        model = MODELS[kind]
        model._default_manager.bulk_create(
            [model(cluster_id=cluster_id, **asdict(row)) for row in rows],
            batch_size=500,
            update_conflicts=True,
            unique_fields=["id"],
            update_fields=[field for field in kind.__struct_fields__ if field != "id"],
        )


def _event(note: Note) -> Event:
    subject = note.subject
    return Event(
        tenant_id=None if isinstance(subject, ledger_rows.NodeState) else subject.tenant_id,
        kind=events.kind_of(MODELS[type(subject)]),
        name=f"{subject.namespace}/{subject.name}"
        if isinstance(subject, ledger_rows.Workload)
        else subject.name,
        object_id=str(subject.id),
        reason=note.reason,
        message=note.message,
        detail=note.detail,
        actor=note.actor or events.SYSTEM,
    )
