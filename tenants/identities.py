"""People whom the single sign-on provider vouches for, and the rights that their claim gives them.

An identity gets an account of its own, and is never joined to one that has the same address. So nobody can
capture it by taking the address first, and the provider can't reach the accounts that are kept for emergencies.
"""

import hashlib
import logging
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from django.conf import settings
from django.contrib.auth.models import Group, User
from django.db import IntegrityError, transaction

from core.errors import Conflict, Forbidden, Invalid
from core.wording import listed
from tenants import addresses, events, records, revocation, sessions, users
from tenants.models import Identity, Member, Tenant
from tenants.roles import MemberRole

logger = logging.getLogger(__name__)

ACTOR = "single sign-on"


@dataclass(frozen=True)
class Mapped:
    """Staff groups or roles in tenants, and never both."""

    groups: frozenset[Group]
    roles: Mapping[Tenant, str]

    def __bool__(self) -> bool:
        return bool(self.groups or self.roles)


def sign_in(claims: Mapping[str, Any]) -> User:
    """`claims` have been verified as the provider's."""
    mapped = _map(values_of(claims))
    identity = {"issuer": claims["iss"], "subject": str(claims["sub"])}
    user = User.objects.filter(identity__in=Identity.objects.filter(**identity)).first()
    if user and not mapped:
        # Before the refusal, and outside any transaction that it would roll back.
        _follow(user, mapped)
        sessions.end_all(user)
    email = _verified_email(claims)
    if not mapped:
        raise Forbidden("unmapped", f"Your provider knows you as {email}, but gives you no role here.")
    user = user or _create(identity, email)
    if not user.is_active:
        raise Forbidden("disabled", "Your account here is disabled.")
    records.update(user, {"email": email}, actor=ACTOR)
    _follow(user, mapped)
    return user


def values_of(claims: Mapping[str, Any]) -> set[str]:
    """The claim may be named by a path, as `realm_access.roles`, and may hold one value or a list."""
    name = settings.GPUPLANE_OIDC_CLAIM
    found: Any = claims
    for step in [name] if name in claims else name.split("."):
        found = found.get(step) if isinstance(found, Mapping) else None
    return {value for value in (found if isinstance(found, list) else [found]) if isinstance(value, str)}


def _verified_email(claims: Mapping[str, Any]) -> str:
    try:
        email = addresses.clean(str(claims.get("email")))
    except Invalid:
        raise Forbidden("no_email", "Your provider gave no usable email address for you.") from None
    # Some providers send the word.
    if str(claims.get("email_verified")).lower() != "true":
        raise Forbidden(
            "unverified", f"Your provider has not verified {email}. Verify it there, and try again."
        )
    return email


def _map(values: set[str]) -> Mapped:
    names = {group for value, group in settings.GPUPLANE_OIDC_STAFF if value in values}
    groups = frozenset(Group.objects.filter(name__in=names))
    given = {(tenant, role) for value, tenant, role in settings.GPUPLANE_OIDC_MEMBERS if value in values}
    tenants = list(Tenant.objects.filter(name__in=[tenant for tenant, _ in given]))
    missing = names - {group.name for group in groups} | {name for name, _ in given} - {*map(str, tenants)}
    if missing:
        logger.warning("The OIDC mapping names groups or tenants that don't exist: %s.", listed(missing))
    strongest = {t: next(role.value for role in MemberRole if (t.name, role) in given) for t in tenants}
    return Mapped(groups, {} if groups else strongest)


def _create(identity: dict[str, str], email: str) -> User:
    username = email
    if addresses.accounts_of(email).exists():
        mark = hashlib.sha256(ascii(identity).encode()).hexdigest()[:6]
        username = f"sso-{mark}-{email}"[: addresses.LONGEST]
    try:
        with transaction.atomic():
            user = users.create_without_rights(username, email, None)
            Identity.objects.create(user_id=user.pk, **identity)
    except IntegrityError:
        raise Conflict("name_taken", f"The account {username} was made meanwhile. Try again.") from None
    return user


@transaction.atomic
def _follow(user: User, mapped: Mapped) -> None:
    """Memberships that came by invitation stay, for as long as the claim makes the person a member anywhere."""
    users.lock(user)
    revocation.end_unbacked(user, actor=ACTOR)
    had = users.Grants.of(user)
    members = {member.tenant: member for member in Member.objects.filter(user=user).select_related("tenant")}
    for tenant, member in members.items():
        if tenant not in mapped.roles and (member.from_sso or not mapped.roles):
            records.delete(member, actor=ACTOR, reason="Removed")
    for tenant, role in mapped.roles.items():
        values = {"role": role, "from_sso": True}
        if tenant in members:
            records.update(members[tenant], values, actor=ACTOR)
        else:
            records.create(
                Member(user=user, tenant=tenant, **values), actor=ACTOR, message=f"Joined as {role}."
            )
    user.groups.set(mapped.groups)
    users.mark_as_staff(user, bool(mapped.groups))
    if (has := users.Grants.of(user)) != had:
        events.record(user, "RightsChanged", str(has), actor=ACTOR)
    revocation.end_unbacked(user, actor=ACTOR)
