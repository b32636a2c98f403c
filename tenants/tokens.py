"""Issuing, checking and revoking API tokens."""

import hashlib
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime, timedelta

from django.contrib.auth.models import User
from django.db import DatabaseError, transaction
from django.db.models import Case, F, Q, QuerySet, Value, When
from django.utils import timezone

from core import database_faults
from core.errors import Forbidden, Invalid
from core.fields import refuse_past
from tenants import events, records
from tenants.callers import THE_HOSTER, Caller, Row
from tenants.models import Role, Tenant, Token

# Lets secret scanners, and people, recognise a leaked token.
PREFIX = "gpuplane_"
LAST_USE_PRECISION = timedelta(minutes=1)


@transaction.atomic
def issue(
    name: str,
    *,
    actor: str,
    role: str = Role.TENANT,
    tenant: Tenant | None = None,
    read_only: bool = False,
    expires_at: datetime | None = None,
    issuer: Token | None = None,
    made_by: User | None = None,
) -> tuple[Token, str]:
    """Returns the row and the secret, which can't be had again. `issuer` caps its rights and its life.

    It ends with the access of `made_by`, or of whoever made `issuer`.
    """
    if issuer:
        made_by = issuer.made_by
        expires_at = expires_at or issuer.expires_at
        if issuer.role == Role.TENANT and role == Role.HOSTER:
            raise Forbidden("permission_denied", "A tenant's token can't make a hoster's token.", "role")
        if issuer.expires_at and expires_at and expires_at > issuer.expires_at:
            limit = issuer.expires_at.isoformat()
            raise Invalid("expires_at", f"A token can't outlive the one that makes it, which ends {limit}.")
    if role == Role.TENANT and tenant is None:
        raise Invalid("tenant", "A tenant's token needs a tenant.", "required")
    if role == Role.HOSTER and tenant is not None:
        raise Invalid("tenant", "A hoster's token belongs to no tenant. Leave this out.")
    refuse_past(expires_at)
    secret = PREFIX + secrets.token_urlsafe(32)
    token = Token(
        name=name,
        role=role,
        tenant=tenant,
        read_only=read_only,
        expires_at=expires_at,
        digest=digest(secret),
        made_by=made_by,
    )
    if made_by:
        # Under the lock that a change to the user takes, so that it either ends this token or is seen here.
        maker = User.objects.select_for_update(no_key=True).filter(pk=made_by.pk).first()
        if maker is None or not _backs(maker, token):
            raise Forbidden("permission_denied", "You don't have the rights that this token would have.")
    records.create(token, actor=actor, message=f"Issued a {'read-only ' if read_only else ''}{role} token.")
    return token, secret


def revoke(token: Token, *, actor: str) -> None:
    records.delete(token, actor=actor, reason="Revoked")


def end_unbacked(maker: User, *, actor: str) -> list[Token]:
    """Revokes, and returns, those of a user's tokens that they could not issue now."""
    # Loaded again, since a user remembers the permissions that it once had.
    maker = User.objects.get(pk=maker.pk)
    ended = [token for token in of_maker(maker) if not _backs(maker, token)]
    for token in ended:
        end_with_maker(token, actor=actor)
    return ended


@transaction.atomic
def end_with_maker(token: Token, *, actor: str) -> None:
    # Deleted by a query, so that the row in hand keeps its id for the caller to name it by.
    if Token.objects.filter(pk=token.pk).delete()[0]:
        said = "Revoked, because whoever made it lost their access."
        events.record(token, "Revoked", said, actor=actor, detail=f"Made by {token.made_by}.")


def of_maker(user: User) -> list[Token]:
    return list(Token.objects.filter(made_by=user).select_related("tenant", "made_by").order_by("name", "pk"))


def seen_by(caller: Caller, rows: QuerySet[Row]) -> QuerySet[Row]:
    """Gives each token, or other row with a `made_by`, a `maker`: that person's login, if the caller may know that."""
    is_hosters = Q(made_by__is_superuser=True) | Q(made_by__staff__isnull=False)
    hidden = [] if caller.sees_fleet else [When(is_hosters, then=Value(THE_HOSTER))]
    return rows.annotate(maker=Case(*hidden, default=F("made_by__username")))


def authenticate(secret: str) -> Token | None:
    now = timezone.now()
    token = Token.objects.select_related("tenant", "made_by").filter(digest=digest(secret)).first()
    if token is None or token.is_expired:
        return None
    if (maker := token.made_by) and not _backs(maker, token):
        # The maker's rights were changed behind `tenants.users`, which would have ended it.
        with _unless_read_only():
            end_with_maker(token, actor=events.SYSTEM)
        return None
    if token.last_used_at is None or now - token.last_used_at > LAST_USE_PRECISION:
        with _unless_read_only():
            Token.objects.filter(pk=token.pk).update(last_used_at=now)
    return token


def _backs(maker: User, token: Token) -> bool:
    """A token lives for as long as its maker could issue it."""
    person = Caller("", user=maker, acting_in=token.tenant_id)
    return person.may("add", Token, token.tenant_id)


@contextmanager
def _unless_read_only() -> Iterator[None]:
    """A read-only database can still answer reads."""
    try:
        yield
    except DatabaseError as error:
        if not database_faults.is_read_only(error):
            raise


def digest(secret: str) -> str:
    # 256 random bits need no salt and no slow hash.
    return hashlib.sha256(secret.encode()).hexdigest()
