"""Logins that failed, and lifting the lock that they lead to."""

from axes.models import AccessAttempt
from django.conf import settings
from django.db.models import Q
from django.utils import timezone

from controlplane.console import widgets
from controlplane.console.actions import Delete
from controlplane.console.columns import Column, by_case, sortable, status_column
from controlplane.console.page import Page
from controlplane.console.widgets import badge


class Unlock(Delete[AccessAttempt]):
    label, done = "Unlock", "They may try again."
    consequence = "Forgets these failures, so that they can log in from that address at once."
    is_dangerous, in_bulk = False, True


def status_of(attempt: AccessAttempt) -> str:
    is_recent = timezone.now() - attempt.attempt_time < settings.AXES_COOLOFF_TIME
    return badge(
        "Locked" if is_recent and attempt.failures_since_start >= settings.AXES_FAILURE_LIMIT else "Open"
    )


class FailedLogins(Page[AccessAttempt]):
    icon, heading = "warning", "Failed logins"
    about = "Five wrong passwords lock a username out from that address for 15 minutes."
    ordering = ("-attempt_time",)
    has_timeline = False
    columns = (
        Column("Username", lambda a: widgets.link(a.username or "(none)", widgets.url_of(a)), "username"),
        status_column(status_of),
        sortable("Address", "ip_address"),
        sortable("Failures", "failures_since_start"),
        sortable("Last attempt", "attempt_time"),
    )
    filters = (
        by_case("failures", {"At the limit": Q(failures_since_start__gte=settings.AXES_FAILURE_LIMIT)}),
    )
    search_fields = ("username", "ip_address")
    verbs = (Unlock,)

    def name_of(self, row: AccessAttempt) -> str:
        return f"{row.username} ({row.ip_address})"
