"""The reasons that an endpoint asks for."""

import difflib
import re
from typing import Any

from core.errors import Invalid
from tenants import outbox
from tenants.models import Event, Webhook

MOST = 100
RECENT_EVENTS = 10_000
_REASON = re.compile("[A-Za-z][A-Za-z0-9]{0,59}")


def clean(reasons: Any) -> list[str]:
    if not (isinstance(reasons, list) and all(isinstance(r, str) and _REASON.fullmatch(r) for r in reasons)):
        raise Invalid(
            "reasons", "Give a list of events' reasons, each one word, such as Placed or Suspended."
        )
    if len(reasons) > MOST:
        raise Invalid("reasons", f"Give at most {MOST} reasons, or none to get every event.")
    return list(dict.fromkeys(reasons))


def warnings_about(webhook: Webhook) -> list[str]:
    """An unknown reason can't be refused: there is no closed list, since Kubernetes supplies some of them."""
    if not webhook.reasons:
        return []
    readable = Event.objects.filter(tenant=webhook.tenant_id) if webhook.tenant_id else Event.objects.all()
    known = set(readable.order_by("-pk").values_list("reason", flat=True)[:RECENT_EVENTS])
    known |= {reason for _, reason in outbox.MAILED} | {outbox.WEBHOOK_TEST, "Created", "Updated", "Deleted"}
    by_lower_case = {reason.lower(): reason for reason in sorted(known)}
    said = []
    for reason in webhook.reasons:
        if reason not in known:
            near = difflib.get_close_matches(reason.lower(), by_lower_case, n=1, cutoff=0.8)
            advice = (
                f"Did you mean {by_lower_case[near[0]]}?"
                if near
                else "It may only be rare: docs/events.md lists them."
            )
            said.append(f"No recent event has the reason {reason}. {advice}")
    return said
