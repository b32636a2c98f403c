"""Single sign-on by OpenID Connect: the authorization code flow, with state, a nonce and PKCE."""

import logging
from collections.abc import Callable
from functools import wraps
from typing import Any

import requests
from authlib.common.errors import AuthlibBaseError
from authlib.integrations.base_client import MismatchingStateError
from authlib.integrations.django_client import OAuth
from django.conf import settings
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils.http import url_has_allowed_host_and_scheme
from joserfc.errors import JoseError

from controlplane.console.entrances import dead_end
from controlplane.console.entrances.password import log_in
from core.errors import Forbidden, Refusal
from tenants import identities

logger = logging.getLogger(__name__)

TIMEOUT_SECONDS = 5
# Rights follow the claim only at a sign-in, so one is needed every day.
SESSION_SECONDS = 12 * 3600
NEXT = "after_sso"

DOWN = "The sign-on provider can't be reached. Try again later, or log in with a password if you have one."
STALE = "This sign-in was started elsewhere, or too long ago. Start again."
UNTRUSTED = "The sign-on provider's answer could not be verified. The cause is in the hoster's log."

View = Callable[[HttpRequest], HttpResponse]


def _explained(view: View) -> View:
    @wraps(view)
    def explained(request: HttpRequest) -> HttpResponse:
        if not settings.GPUPLANE_OIDC_ISSUER:
            raise Http404
        try:
            return view(request)
        except Refusal as refusal:
            said, status = refusal.message, refusal.status
        except MismatchingStateError:
            said, status = STALE, 400
        except requests.RequestException as error:
            logger.warning("The OIDC provider can't be reached: %r", str(error))
            said, status = DOWN, 503
        # The last four are what the library raises for a document that lacks a part or has the wrong shape.
        except (AuthlibBaseError, JoseError, LookupError, ValueError, TypeError, RuntimeError) as error:
            logger.warning("The OIDC provider's answer was refused: %s: %r", type(error).__name__, str(error))
            said, status = UNTRUSTED, 502
        return dead_end.show(request, "You are not signed in", said, status)

    return explained


@_explained
def start(request: HttpRequest) -> HttpResponse:
    wanted = request.GET.get("next", "")
    request.session[NEXT] = (
        wanted if url_has_allowed_host_and_scheme(wanted, None) and wanted[0] == "/" else ""
    )
    return _provider().authorize_redirect(request, settings.GPUPLANE_URL + reverse("admin:sso_callback"))


@_explained
def finish(request: HttpRequest) -> HttpResponse:
    if "error" in request.GET:
        # Anyone can write this address, so its words are not shown.
        logger.warning("The OIDC provider refused a sign-in: %r", request.GET["error"][:100])
        raise Forbidden("denied", "The sign-on provider refused the sign-in, or you cancelled it.")
    user = identities.sign_in(_claims(request))
    destination = request.session.pop(NEXT, "") or reverse("admin:index")
    log_in(request, user)
    request.session.set_expiry(SESSION_SECONDS)
    return redirect(destination)


def _claims(request: HttpRequest) -> dict[str, Any]:
    provider = _provider()
    required = {
        "iss": {"essential": True, "value": provider.server_metadata["issuer"]},
        "aud": {"essential": True, "value": settings.GPUPLANE_OIDC_CLIENT_ID},
    }
    token = provider.authorize_access_token(request, claims_options=required)
    if "id_token" not in token:
        raise ValueError("It sent no ID token.")
    claims = dict(token["userinfo"])
    is_whole = "email_verified" in claims and identities.values_of(claims)
    if is_whole or "userinfo_endpoint" not in provider.server_metadata:
        return claims
    # Some providers keep the ID token small.
    more = dict(provider.userinfo(token=token))
    if more["sub"] != claims["sub"]:
        raise ValueError("Its user info is about someone else than its ID token.")
    return claims | more | {"iss": claims["iss"]}


def _provider() -> Any:
    """Discovered anew each time, so that new keys are known and an outage shows before the browser leaves."""
    issuer = settings.GPUPLANE_OIDC_ISSUER.rstrip("/")
    provider = OAuth().register(
        "sso",
        client_id=settings.GPUPLANE_OIDC_CLIENT_ID,
        client_secret=settings.GPUPLANE_OIDC_CLIENT_SECRET,
        server_metadata_url=f"{issuer}/.well-known/openid-configuration",
        client_kwargs={
            "scope": " ".join(dict.fromkeys(["openid", *settings.GPUPLANE_OIDC_SCOPES])),
            "code_challenge_method": "S256",
            "default_timeout": TIMEOUT_SECONDS,
        },
    )
    if str(named := provider.load_server_metadata()["issuer"]).rstrip("/") != issuer:
        raise ValueError(f"It calls itself {named}, which is not GPUPLANE_OIDC_ISSUER.")
    return provider
