"""Create, change and delete a row, with its event and with refusals in place of database errors."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import Any, TypeVar

from django.db import IntegrityError, transaction
from django.db.models import Model, ProtectedError
from django.db.models.deletion import Collector

from core import money
from core.errors import Conflict, Invalid
from core.wording import moment
from tenants import events

Row = TypeVar("Row", bound=Model)


@transaction.atomic
def create(row: Row, *, actor: str, message: str = "Created.", unique: str = "name") -> Row:
    """`unique` is the field to blame when such a row exists."""
    try:
        row.save(force_insert=True)
    except IntegrityError:
        raise Conflict("name_taken", f"The {row._meta.verbose_name} {row} already exists.", unique) from None
    events.record(row, "Created", message, actor=actor)
    return row


def differences(row: Model, values: Mapping[str, Any], *, fixed: Iterable[str] = ()) -> dict[str, Any]:
    """Those of `values` that the row doesn't have. A change to a `fixed` field is refused."""
    changes = {field: value for field, value in values.items() if getattr(row, field) != value}
    for field in fixed:
        if field in changes:
            raise Invalid(field, f"The {field} of a {row._meta.verbose_name} can't change.", "immutable")
    return changes


@transaction.atomic
def update(row: Row, values: Mapping[str, Any], *, actor: str, fixed: Iterable[str] = ()) -> Row:
    """Writes only what differs, so a concurrent change to another field survives."""
    changes = differences(row, values, fixed=fixed)
    if changes:
        for field, value in changes.items():
            setattr(row, field, value)
        if not type(row)._default_manager.filter(pk=row.pk).update(**changes):
            raise Conflict("gone", f"The {row._meta.verbose_name} {row} was deleted meanwhile.")
        said = ", ".join(_describe(row, field, value) for field, value in changes.items())
        events.record(row, "Updated", f"Changed {said}.", actor=actor)
    return row


@transaction.atomic
def delete(row: Model, *, actor: str, reason: str = "Deleted") -> None:
    refuse_if_in_use(row)
    events.record(row, reason, f"{reason}.", actor=actor)
    row.delete()


@contextmanager
def rehearsal() -> Iterator[None]:
    """Whatever is written inside is rolled back."""
    with transaction.atomic():
        yield
        transaction.set_rollback(True)


def refuse_if_in_use(row: Model, *, ignoring: tuple[type[Model], ...] = ()) -> None:
    try:
        Collector(using="default", origin=row).collect([row])
    except ProtectedError as error:
        users = Counter(user._meta for user in error.protected_objects if not isinstance(user, ignoring))
        if users:
            listed = ", ".join(
                f"{count} {meta.verbose_name if count == 1 else meta.verbose_name_plural}"
                for meta, count in users.items()
            )
            them = "that" if users.total() == 1 else "them"
            message = f"The {row._meta.verbose_name} {row} still has {listed}. Remove {them} first."
            raise Conflict("in_use", message) from None


def _describe(row: Model, name: str, value: Any) -> str:
    label = str(getattr(row._meta.get_field(name), "verbose_name", name))
    if isinstance(value, bool):
        value = "yes" if value else "no"
    elif isinstance(value, Decimal):
        value = money.exact(value)
    elif isinstance(value, datetime):
        value = moment(value)
    # Lists and maps can hold secrets, such as a pool's environment.
    is_plain = value is None or isinstance(value, str | int | Model)
    return f"{label} to {'nothing' if value in (None, '') else value}" if is_plain else label
