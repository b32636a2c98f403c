"""What a person hands out lasts only for as long as they could hand it out again."""

from django.contrib.auth.models import User
from django.db.models import QuerySet
from django.dispatch import Signal
from django.utils import timezone

from tenants import events, tokens
from tenants.callers import Caller
from tenants.models import Member, Token

# Sent with `user`, inside the transaction that may have taken rights from them. Scripts' own writes don't send it.
rights_changed = Signal()


def end_unbacked(user: User, *, actor: str) -> list[Token]:
    """Ends the tokens and invitations that the user could not make now. Returns the tokens."""
    ended = tokens.end_unbacked(user, actor=actor)
    made = Member.objects.filter(invited_by=user).select_related("invited_by", "invited_with")
    void(made.filter(pk__in=[each.pk for each in made if not is_backed(each)]), actor=actor)
    rights_changed.send(User, user=user)
    return ended


def is_backed(invitation: Member) -> bool:
    token = invitation.invited_with
    if token and token.is_expired:
        return False
    # A token has its maker's rights over members, so the person answers for it.
    person = invitation.invited_by
    inviter = Caller.in_tenant(person, invitation.tenant_id) if person else Caller("")
    return inviter.may("add", Member, invitation.tenant_id) and inviter.has_all_of(invitation.role)


def void(invitations: QuerySet[Member], *, actor: str) -> None:
    """They stay in the list as expired, to be sent again by someone who may."""
    now = timezone.now()
    for invitation in invitations.filter(user=None, expires_at__gt=now):
        if Member.objects.filter(pk=invitation.pk, digest=invitation.digest).update(expires_at=now):
            said = "The invitation ended, because whoever made it may no longer invite."
            events.record(invitation, "Expired", said, actor=actor)
