"""Invitations and mail, for the tests of members."""

import hashlib
import re
from datetime import timedelta

from django.utils import timezone

from tenants.callers import Caller
from tenants.models import Member

SERVER = Caller("test")


def invited(tenant, email):
    """An invitation that no link matches."""
    digest = hashlib.sha256(f"{tenant}/{email}".encode()).hexdigest()
    soon = timezone.now() + timedelta(days=1)
    return Member.objects.create(tenant=tenant, email=email, role="member", digest=digest, expires_at=soon)


def member_of(user, tenant=None):
    return Member.objects.get(user=user, **({"tenant": tenant} if tenant else {}))


def link_in(text):
    (link,) = re.findall(r"http://[^\s<]+/admin/(?:invitation|reset)/[^\s<]+", text)
    return link


def set_up_mail(settings):
    """Django's test runner keeps what is sent in `mailoutbox`."""
    settings.GPUPLANE_MAIL = {"EMAIL_HOST": "127.0.0.1"}


def break_mail(settings, port):
    set_up_mail(settings)
    settings.EMAIL_BACKEND = "django.core.mail.backends.smtp.EmailBackend"
    settings.EMAIL_HOST, settings.EMAIL_PORT = "127.0.0.1", port
