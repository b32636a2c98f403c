"""Mailing the events that need action. Those of one tenant and reason that wait together share a mail."""

from datetime import timedelta
from uuid import UUID, uuid4

from django.conf import settings
from django.contrib.auth.models import User
from django.db.models import F, Max, QuerySet
from django.urls import reverse
from django.utils import timezone

from tenants import events, mail, outbox
from tenants.delivery import backoff
from tenants.models import Event, Notice, Tenant
from tenants.roles import MemberRole

# For each tenant and reason, so that a flood of one reason can't hold back a suspension.
MAILS_PER_HOUR = 4
MOST_LISTED = 20
# If the worker dies, its notices are due again after this.
CLAIMED_FOR = timedelta(minutes=2)
LONGEST_WAIT = timedelta(hours=1)


def send_next() -> bool:
    """False if no mail was due."""
    now = timezone.now()
    due = Notice.objects.filter(due_at__lte=now)
    if (first := due.order_by("due_at").first()) is None:
        return False
    claim = uuid4()
    if due.filter(audience=first.audience, reason=first.reason).update(claim=claim, due_at=now + CLAIMED_FOR):
        _send(Notice.objects.filter(claim=claim), first.audience, first.reason)
    return True


def _send(notices: QuerySet[Notice], audience: UUID | None, reason: str) -> None:
    about = Event.objects.filter(pk__in=notices.values("event")).select_related("tenant").order_by("-pk")
    listed, recipients = list(about[:MOST_LISTED]), _recipients(audience)
    if not (listed and recipients):
        notices.delete()
        return
    failures = notices.aggregate(most=Max("attempts"))["most"] or 0
    # Only the hoster causes these, each replaces the one before it, and none can wait for the next hour.
    is_about_the_account = listed[0].kind == events.kind_of(Tenant)
    # A retry has had its allowance.
    if not (failures or is_about_the_account) and not mail.take_allowance(
        f"notice of {reason} to {audience}", MAILS_PER_HOUR
    ):
        notices.update(due_at=mail.next_allowance_at())
        return
    context = {
        "subject": outbox.MAILED[listed[0].kind, reason],
        "tenant": listed[0].tenant,
        "events": listed[:1] if is_about_the_account else listed,
        "more": 0 if is_about_the_account else about.count() - len(listed),
        "url": settings.GPUPLANE_URL + reverse("admin:index"),
        "support": settings.GPUPLANE_SUPPORT,
    }
    if mail.send(mail.compose("notice", recipients, context)) == mail.Delivery.SENT:
        notices.delete()
    else:
        wait = min(backoff.wait_after(failures + 1) or LONGEST_WAIT, LONGEST_WAIT)
        notices.update(attempts=F("attempts") + 1, due_at=timezone.now() + wait)


def _recipients(audience: UUID | None) -> list[str]:
    people = User.objects.filter(is_active=True).exclude(email="")
    if audience:
        people = people.filter(memberships__tenant=audience, memberships__role=MemberRole.OWNER)
    else:
        people = people.filter(is_superuser=True)
    return sorted(set(people.values_list("email", flat=True)))
