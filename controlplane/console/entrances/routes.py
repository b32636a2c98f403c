from typing import Any

from django.urls import URLPattern, path
from django.views.decorators.cache import never_cache

from controlplane.console.entrances import invitation, password, sso


def patterns() -> list[URLPattern]:
    """These open without a login. controlplane/logs.py hides the secrets in their addresses."""
    views: list[tuple[str, Any, str]] = [
        ("invitation/", invitation.respond, "invitation"),
        ("reset/", password.Reset.as_view(), "reset"),
        ("reset/<uidb64>/<token>/", password.ConfirmReset.as_view(), "reset_confirm"),
        ("sso/", sso.start, "sso"),
        ("sso/callback/", sso.finish, "sso_callback"),
    ]
    return [path(route, never_cache(view), name=name) for route, view, name in views]
