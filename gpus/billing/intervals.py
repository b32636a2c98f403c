"""Ending and storing usage records and earnings."""

from collections.abc import Iterable
from datetime import datetime
from typing import TypeVar

from django.utils import timezone

from gpus.models.usage import Interval

R = TypeVar("R", bound=Interval)


def cut(records: Iterable[R], at: datetime) -> list[R]:
    """Ends those that last beyond that time, and returns them."""
    lasting = [record for record in records if record.ended_at is None or record.ended_at > at]
    for record in lasting:
        record.ended_at = max(at, record.started_at)
    return lasting


def save(model: type[R], records: Iterable[R], also: Iterable[str] = ()) -> None:
    """Of one that is stored already, only the end can change, and the fields in `also`."""
    # A record that shrank to nothing is kept if it was stored, because a billing system may have read it.
    kept = [r for r in records if r.ended_at != r.started_at or not r._state.adding]
    now = timezone.now()
    for record in kept:
        record.updated_at = now
    # Closed ones first: a device may have only one open record at any moment.
    model._default_manager.bulk_create(
        sorted(kept, key=lambda record: record.ended_at is None),
        batch_size=500,
        update_conflicts=True,
        unique_fields=["id"],
        update_fields=["ended_at", "updated_at", *also],
    )
