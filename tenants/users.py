"""The people who log in to the console: adding, changing and deleting them."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import Any

from django.contrib.auth import password_validation
from django.contrib.auth.models import Group, User
from django.core.exceptions import ValidationError
from django.db import transaction

from core.errors import Conflict, Invalid
from core.wording import listed
from tenants import events, records, revocation, sessions, tokens
from tenants.callers import USER_PREFIX
from tenants.models import Membership, Staff, Tenant, Token, UnprovenEmail


@dataclass(frozen=True)
class Grants:
    """Groups say what a user may do. `staff` or `tenants` says to whose objects, and with neither it is nobody's."""

    groups: frozenset[Group]
    tenants: frozenset[Tenant]
    staff: bool

    @classmethod
    def of(cls, user: User) -> "Grants":
        tenants = frozenset(Tenant.objects.filter(memberships__user=user))
        is_staff = not tenants and Staff.objects.filter(user=user).exists()
        return cls(frozenset(Group.objects.filter(user=user)), tenants, is_staff)

    def __str__(self) -> str:
        tenants = "all, as staff" if self.staff else listed(self.tenants) or "none"
        return f"Groups: {listed(self.groups) or 'none'}. Tenants: {tenants}."


@dataclass(frozen=True)
class Ended:
    """What went with a user's access."""

    tokens: Sequence[Token] = ()
    sessions: int = 0


@transaction.atomic
def create(
    *,
    password: str,
    groups: Collection[Group],
    tenants: Collection[Tenant],
    staff: bool = False,
    actor: str,
    **values: Any,
) -> User:
    user = User(is_staff=True, **values)
    user.clean()
    _hash_password(user, password)
    records.create(user, actor=actor, unique="username")
    _grant(user, Grants(frozenset(groups), frozenset(tenants), staff), actor)
    return user


@transaction.atomic
def create_without_rights(username: str, email: str, password: str | None) -> User:
    """For someone who makes their own account. Without a password, they can neither use nor reset one."""
    user = User(username=username, email=email)
    if password is None:
        user.set_unusable_password()
    else:
        _hash_password(user, password)
    user.save()
    # Only now, since a user who is created with this becomes one of the hoster's staff.
    user.is_staff = True
    user.save(update_fields=["is_staff"])
    events.record(user, "Created", "Created.", actor=f"{USER_PREFIX}{user}")
    return user


@transaction.atomic
def update(
    user: User,
    *,
    groups: Collection[Group] | None = None,
    tenants: Collection[Tenant] | None = None,
    staff: bool | None = None,
    by: User,
    actor: str,
    **values: Any,
) -> Ended:
    """Writes only what is given and differs from `user`. Giving a tenant to one of the staff limits them to it."""
    if user == by and not (values.get("is_active", True) and values.get("is_superuser", True)):
        raise Conflict("in_use", "That would lock you out. Ask another superuser to do it.")
    changes = records.differences(user, values)
    lock(user)
    # Before the change too: what a script's direct write has cut off must not come back with new rights.
    ended = revocation.end_unbacked(user, actor=actor)
    had = Grants.of(user)
    own = had.tenants if tenants is None else frozenset(tenants)
    is_staff = had.staff and not own if staff in (None, had.staff) else bool(staff)
    if (wanted := Grants(had.groups if groups is None else frozenset(groups), own, is_staff)) != had:
        _grant(user, wanted, actor)
    records.update(user, changes, actor=actor)
    if "email" in changes:
        UnprovenEmail.objects.filter(user=user).delete()
    ended += revocation.end_unbacked(user, actor=actor)
    # On reactivation too, for sessions that a direct write or an earlier release left.
    return Ended(ended, sessions.end_all(user) if "is_active" in changes else 0)


@transaction.atomic
def set_password(user: User, password: str, *, actor: str) -> None:
    _hash_password(user, password)
    user.save(update_fields=["password"])
    events.record(user, "PasswordSet", "The password was changed.", actor=actor)


@transaction.atomic
def note_reset(user: User) -> None:
    """The link was only ever in a mail, so whoever used it receives mail at the user's address."""
    UnprovenEmail.objects.filter(user=user).delete()
    events.record(
        user, "PasswordSet", "The password was reset by a mailed link.", actor=f"{USER_PREFIX}{user}"
    )


@transaction.atomic
def delete(user: User, *, by: User, actor: str) -> Ended:
    if user == by:
        raise Conflict("in_use", "You can't delete yourself. Ask another superuser to do it.")
    lock(user)
    ended = Ended(tokens.of_maker(user), sessions.end_all(user))
    for token in ended.tokens:
        tokens.end_with_maker(token, actor=actor)
    records.delete(user, actor=actor)
    return ended


def lock(user: User) -> None:
    """Whatever changes a user's rights takes this, as does issuing a token in their name."""
    if not User.objects.select_for_update(no_key=True).filter(pk=user.pk).first():
        raise Conflict("gone", f"The user {user} was deleted meanwhile.")


def mark_as_staff(user: User, is_staff: bool) -> None:
    if is_staff:
        Staff.objects.get_or_create(user_id=user.pk)
    else:
        Staff.objects.filter(user=user).delete()


def _grant(user: User, wanted: Grants, actor: str) -> None:
    if wanted.staff and wanted.tenants:
        raise Invalid("staff", "Staff see every tenant. Untick either this or the tenants.")
    user.groups.set(wanted.groups)
    Membership.objects.filter(user=user).exclude(tenant__in=wanted.tenants).delete()
    for tenant in wanted.tenants:
        Membership.objects.get_or_create(user=user, tenant=tenant)
    mark_as_staff(user, wanted.staff)
    events.record(user, "RightsChanged", str(wanted), actor=actor)


def _hash_password(user: User, password: str) -> None:
    try:
        password_validation.validate_password(password, user)
    except ValidationError as error:
        raise Invalid("password", " ".join(error.messages)) from None
    user.set_password(password)
