"""Inviting a tenant's members, changing their roles and removing them."""

import secrets
from dataclasses import dataclass
from datetime import timedelta

from django.conf import settings
from django.contrib.auth.models import User
from django.db import transaction
from django.db.models import Q, QuerySet
from django.urls import reverse
from django.utils import timezone

from core.errors import Conflict, Forbidden, Invalid
from tenants import addresses, events, family, mail, records, revocation, tokens, users
from tenants.callers import Caller
from tenants.mail import Delivery
from tenants.models import Member, Tenant, Token
from tenants.roles import PURPOSES, MemberRole

# controlplane/logs.py hides what starts so.
KEY_PREFIX = "invitation_"
MOST_INVITATIONS = 100
MAILS_PER_TENANT_HOUR, MAILS_PER_ADDRESS_HOUR = 30, 3
EXPIRED_KEPT_FOR = timedelta(days=30)

_MAIL_REPORTS = {
    Delivery.SENT: "The mail server has taken a mail with the link for {email}.",
    Delivery.NOT_SET_UP: "No mail was sent, as none is set up. Send the link to {email} yourself.",
    Delivery.LIMITED: "No mail was sent, as too many were in this hour. Send the link to {email} yourself.",
    Delivery.FAILED: "The mail could not be sent. The link works: send it to {email} yourself.",
    None: "No mail has been sent to {email} yet.",
}


@dataclass
class Invitation:
    member: Member
    # It can't be had again.
    url: str
    # None until the transaction that made the invitation has committed: only then is it mailed.
    mail: Delivery | None = None

    @property
    def mail_report(self) -> str:
        return _MAIL_REPORTS[self.mail].format(email=self.member.email)


@transaction.atomic
def invite(tenant: Tenant, email: str, role: str, *, by: Caller) -> Invitation:
    """An expired invitation of the same address is renewed, with this role."""
    email = addresses.clean(email)
    family.lock(tenant.pk)
    _require(by, "add", tenant, role)
    roster = Member.objects.filter(tenant=tenant)
    if seen_by(by, roster).filter(user__in=addresses.accounts_of(email)).exists():
        raise Conflict("name_taken", f"{email} is a member of {tenant} already.", "email")
    member = roster.filter(user=None, email=email).first()
    if member and not member.is_expired:
        raise Conflict(
            "name_taken", f"{email} is invited already. Invite them again for a new link.", "email"
        )
    if not member and roster.filter(user=None).count() >= MOST_INVITATIONS:
        said = f"{tenant} has {MOST_INVITATIONS} invitations that nobody has accepted. Remove some first."
        raise Conflict("too_many", said)
    member = member or Member(tenant=tenant, email=email)
    member.role = role
    return _issue(member, by)


@transaction.atomic
def invite_again(member: Member, *, by: Caller) -> Invitation:
    """The earlier link stops working."""
    member = _locked(member)
    _require(by, "add", member.tenant, member.role or None)
    if member.user:
        raise Conflict("accepted", f"{member} is a member already, and needs no invitation.")
    return _issue(member, by)


@transaction.atomic
def set_role(member: Member, role: str, *, by: Caller) -> list[Token]:
    """Returns the tokens that ended with the old role."""
    member = _locked(member)
    _require(by, "change", member.tenant, role)
    if role == member.role:
        return []
    if member.from_sso:
        raise Conflict(
            "managed", f"Single sign-on sets the role of {member}. Change it at the provider.", "role"
        )
    _keep_an_owner(member, by)
    # Before the change too: what a script's direct write has cut off must not come back with new rights.
    ended = _end_unbacked(member.user, by)
    records.update(member, {"role": str(role)}, actor=by.actor)
    return ended + _end_unbacked(member.user, by)


@transaction.atomic
def remove(member: Member, *, by: Caller) -> list[Token]:
    """Also withdraws an invitation, and lets a person leave. Returns the tokens that ended."""
    member = _locked(member)
    is_leaving = by.token is None and by.user is not None and by.user == member.user
    if not is_leaving:
        _require(by, "delete", member.tenant)
    _keep_an_owner(member, by)
    records.delete(member, actor=by.actor, reason="Left" if is_leaving else "Removed")
    return _end_unbacked(member.user, by)


def seen_by(caller: Caller, rows: QuerySet[Member]) -> QuerySet[Member]:
    """A superuser is one of the hoster's staff, whatever their memberships, so tenants don't see them."""
    return rows if caller.sees_fleet else rows.exclude(user__is_superuser=True)


def with_email(email: str) -> Q:
    email = email.strip()
    return Q(user=None, email__iexact=email) | Q(user__email__iexact=email)


def prune() -> None:
    Member.objects.filter(user=None, expires_at__lt=timezone.now() - EXPIRED_KEPT_FOR).delete()


def _locked(member: Member) -> Member:
    """The row as it is now. Changes to a tenant's members take turns, so that two can't each remove an owner."""
    family.lock(member.tenant_id)
    rows = Member.objects.filter(pk=member.pk).select_related("tenant", "user")
    if (found := rows.first()) and found.user:
        users.lock(found.user)
        found = rows.first()
    if found is None:
        raise Conflict("gone", f"{member} was removed meanwhile.")
    return found


def _require(by: Caller, verb: str, tenant: Tenant, role: str | None = None) -> None:
    """Call it under the lock: the caller may have lost their role while they waited for it."""
    if role is not None and role not in list(MemberRole):
        raise Invalid("role", f"Choose one of {', '.join(MemberRole)}.", "invalid_choice")
    by = by.afresh()
    if not by.may(verb, Member, tenant.pk):
        raise Forbidden("permission_denied", "Only the tenant's owners and its hoster manage its members.")
    if role and not by.has_all_of(role):
        raise Forbidden("permission_denied", f"The role {role} has rights that you don't have.", "role")


def _keep_an_owner(member: Member, by: Caller) -> None:
    """The hoster may leave a tenant without one, since the hoster can invite the next."""
    owners = Member.objects.filter(tenant=member.tenant, role=MemberRole.OWNER, user__is_active=True)
    if not by.sees_fleet and list(owners[:2]) == [member]:
        said = f"{member} is the last owner of {member.tenant}. Make someone else an owner first."
        raise Conflict("last_owner", said)


def _end_unbacked(user: User | None, by: Caller) -> list[Token]:
    return revocation.end_unbacked(user, actor=by.actor) if user else []


def _issue(member: Member, by: Caller) -> Invitation:
    key = KEY_PREFIX + secrets.token_urlsafe(32)
    member.digest, member.invited_by, member.invited_with = tokens.digest(key), by.user, by.token
    member.expires_at = timezone.now() + timedelta(seconds=settings.GPUPLANE_INVITATION_SECONDS)
    member.save()
    events.record(member, "Invited", f"Invited as {member.role}.", actor=by.actor)
    invitation = Invitation(member, f"{settings.GPUPLANE_URL}{reverse('admin:invitation')}?key={key}")
    if mail.is_set_up():
        transaction.on_commit(lambda: _mail(invitation))
    else:
        invitation.mail = Delivery.NOT_SET_UP
    return invitation


def _mail(invitation: Invitation) -> None:
    member = invitation.member
    purpose = f"invitation to {member.tenant_id}"
    if mail.take_allowance(f"{purpose} of {member.email}", MAILS_PER_ADDRESS_HOUR) and mail.take_allowance(
        purpose, MAILS_PER_TENANT_HOUR
    ):
        context = {"member": member, "url": invitation.url, "purpose": PURPOSES[MemberRole(member.role)]}
        invitation.mail = mail.send(mail.compose("invitation", member.email, context))
    else:
        invitation.mail = Delivery.LIMITED
