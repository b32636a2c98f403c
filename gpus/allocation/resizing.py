"""Changing a VM's hold in place. The GPUs that it goes on needing are never given up on the way.

Shrinking and joining take nothing new, so they need no pass. Growing is an order that is placed with the hold.
"""

from django.utils import timezone
from msgspec.structs import replace

from core.errors import Conflict
from gpus.allocation import ledger
from gpus.domain import transitions
from gpus.domain.phases import Phase
from gpus.domain.transitions import When
from gpus.domain.wording import gpus
from gpus.models import GPUDevice
from tenants import events


def shrink(edit: ledger.Edit, hold: GPUDevice, count: int, *, actor: str) -> None:
    if hold.attachment:
        raise Conflict("in_use", f"{hold.attachment} still has the GPUs. Try again once it has stopped.")
    _set_count(edit, hold, count, actor)


def take_back_release(edit: ledger.Edit, hold: GPUDevice, *, actor: str) -> None:
    """For a released hold that its workload still has. It has been counted and billed all along."""
    edit.change(hold, released_at=None, expires_at=None)
    events.record(hold, "Held", "It is no longer released.", actor=actor)


def can_join(hold: GPUDevice, addition: GPUDevice) -> bool:
    are_at_rest = all(
        each.phase == Phase.BOUND and not (each.attachment_id or each.reclaiming_since)
        for each in (hold, addition)
    )
    return are_at_rest and (hold.node, hold.gpu_class_id) == (addition.node, addition.gpu_class_id)


def join(edit: ledger.Edit, hold: GPUDevice, addition: GPUDevice, *, actor: str) -> None:
    """One instant ends both records and starts the next, so no second is billed twice or lost."""
    when = When(timezone.now())
    events.record(addition, "Deleted", f"It is now part of {hold}.", actor=actor)
    edit.apply(addition, transitions.end(addition.as_plain(), when))
    _set_count(edit, hold, hold.count + addition.count, actor, when)


def _set_count(edit: ledger.Edit, hold: GPUDevice, count: int, actor: str, when: When | None = None) -> None:
    resized = replace(hold.as_plain(), count=count, lent=min(hold.lent, count))
    if hold.metered is None:
        edit.apply(hold, transitions.Transition(resized))
    else:
        edit.apply(hold, transitions.change_kind(resized, None, when or When(timezone.now())))
    events.record(hold, "Resized", f"It now holds {gpus(count)}.", actor=actor)
