"""Mail to people. Sending waits for the network, so no transaction may be open."""

import hashlib
import logging
from collections.abc import Mapping
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any

from django.conf import settings
from django.core.mail import EmailMessage
from django.db.models import F
from django.template.loader import render_to_string
from django.utils import timezone

from tenants.models import MailCount

logger = logging.getLogger(__name__)


class Delivery(StrEnum):
    SENT = "sent"
    NOT_SET_UP = "not_set_up"
    LIMITED = "limited"
    FAILED = "failed"


def is_set_up() -> bool:
    return bool(settings.GPUPLANE_MAIL)


def compose(template: str, to: str | list[str], context: Mapping[str, Any]) -> EmailMessage:
    """The first line of `templates/mail/TEMPLATE.txt` is the subject."""
    subject, _, body = render_to_string(f"mail/{template}.txt", context).partition("\n")
    return EmailMessage(subject.strip(), body.lstrip(), to=[to] if isinstance(to, str) else to)


def send(message: EmailMessage) -> Delivery:
    try:
        message.send()
    except (OSError, ValueError) as error:
        # A server's answer may quote the message, and so its link.
        code = getattr(error, "smtp_code", None) or getattr(error, "strerror", None) or "no detail"
        logger.warning("The server in EMAIL_URL did not take a mail: %s (%s).", type(error).__name__, code)
        return Delivery.FAILED
    return Delivery.SENT


def take_allowance(purpose: str, most: int) -> bool:
    """True for the first `most` calls with this purpose in a clock hour, across processes."""
    count: dict[str, Any] = {"key": hashlib.sha256(purpose.encode()).hexdigest(), "hour": _this_hour()}
    MailCount.objects.get_or_create(**count)
    return bool(MailCount.objects.filter(**count, sent__lt=most).update(sent=F("sent") + 1))


def next_allowance_at() -> datetime:
    return _this_hour() + timedelta(hours=1)


def prune() -> None:
    MailCount.objects.filter(hour__lt=_this_hour()).delete()


def _this_hour() -> datetime:
    return timezone.now().replace(minute=0, second=0, microsecond=0)
