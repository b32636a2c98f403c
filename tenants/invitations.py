"""Accepting an invitation.

Whoever invites sees the link, so holding it proves nothing about the address. It can make a new account, or add
a tenant to the account that is logged in, and never touches any other.
"""

from django.contrib.auth.models import User
from django.db import IntegrityError, transaction

from core.errors import Conflict, Forbidden
from tenants import addresses, events, family, revocation, users
from tenants.callers import USER_PREFIX, Reach
from tenants.models import Member, UnprovenEmail

# One sentence for every cause, so that an old link tells nothing of the tenant.
UNUSABLE = (
    "This invitation has been used, has expired or was withdrawn. Ask whoever invited you for a new link."
)


def find(digest: str) -> Member:
    rows = Member.objects.select_related("tenant", "invited_by", "invited_with")
    invitation = rows.filter(digest=digest, user=None).first()
    if invitation is None or invitation.is_expired or not revocation.is_backed(invitation):
        raise Conflict("gone", UNUSABLE)
    return invitation


def has_account(invitation: Member) -> bool:
    return addresses.accounts_of(invitation.email).exists()


def refuse_unless_for(user: User, invitation: Member) -> None:
    if not addresses.accounts_of(invitation.email).filter(pk=user.pk).exists():
        raise Forbidden(
            "permission_denied", f"You are logged in as {user}, and this invitation is someone else's."
        )
    reach = Reach.of(user)
    if reach.whole_fleet:
        # A membership would end their being staff.
        raise Forbidden(
            "permission_denied", "You are one of the hoster's staff, who can't be a tenant's member."
        )
    if reach.covers(invitation.tenant_id):
        raise Conflict("name_taken", f"You are a member of {invitation.tenant} already.")


@transaction.atomic
def accept_as(user: User, digest: str) -> Member:
    invitation = _locked(digest)
    users.lock(user)
    refuse_unless_for(user, invitation)
    # Tokens that a script's direct write has cut off must not come back with the membership.
    revocation.end_unbacked(user, actor=events.SYSTEM)
    return _join(invitation, user)


@transaction.atomic
def accept_with_new_account(digest: str, password: str) -> Member:
    invitation = _locked(digest)
    taken = Conflict("name_taken", f"{invitation.email} has an account by now. Log in to accept.")
    if has_account(invitation):
        raise taken
    try:
        user = users.create_without_rights(invitation.email, invitation.email, password)
    except IntegrityError:
        # Another tenant's invitation of the same address was accepted at the same time.
        raise taken from None
    UnprovenEmail.objects.create(user_id=user.pk)
    return _join(invitation, user)


def _locked(digest: str) -> Member:
    family.lock(find(digest).tenant_id)
    return find(digest)


def _join(member: Member, user: User) -> Member:
    member.user = user
    member.digest = member.expires_at = member.invited_by = member.invited_with = None
    member.save()
    said = f"Joined as {member.role}, with the login {user}."
    if UnprovenEmail.objects.filter(user=user).exists():
        said += " That account has not shown that it receives mail at this address."
    events.record(member, "Joined", said, actor=f"{USER_PREFIX}{user}")
    return member
