"""Who is calling, what they may do, and how often."""

import functools
import time
from typing import Any

import redis
from django.conf import settings
from rest_framework.authentication import BaseAuthentication
from rest_framework.exceptions import AuthenticationFailed, PermissionDenied
from rest_framework.permissions import SAFE_METHODS, BasePermission
from rest_framework.request import Request
from rest_framework.throttling import BaseThrottle

from core import redis_clients
from tenants import tokens
from tenants.callers import Caller as Caller

HOSTERS_ONLY = "Only a hoster's token can do this."
# The permission that a token's maker needs for these actions. Any other write needs "change".
VERBS = {"create": "add", "destroy": "delete"}


class BearerAuthentication(BaseAuthentication):
    def authenticate(self, request: Request) -> tuple[None, Caller] | None:
        scheme, _, secret = request.headers.get("Authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return None
        token = tokens.authenticate(secret.strip())
        if token is None:
            raise AuthenticationFailed("This token is unknown, expired or revoked.")
        return None, Caller.with_token(token)

    def authenticate_header(self, request: Request) -> str:
        return "Bearer"


class RolePermission(BasePermission):
    """Reads the view's `tenants_may`, which is "nothing" unless the view says otherwise.

    A token that a person made also needs that person's permission for the view's model.
    """

    def has_permission(self, request: Request, view: Any) -> bool:
        caller = request.auth
        if not isinstance(caller, Caller):
            return False
        writes = request.method not in SAFE_METHODS
        if writes and caller.token and caller.token.read_only:
            raise PermissionDenied("This token is read-only.")
        # An action that makes an object of another kind needs the right to add that instead.
        made = getattr(view, "makes", None)
        allowed = "write" if made else getattr(view, "tenants_may", "nothing")
        if not caller.sees_fleet and (allowed == "nothing" or (writes and allowed != "write")):
            raise PermissionDenied(HOSTERS_ONLY)
        if (rows := getattr(view, "queryset", None)) is not None:
            verb = "add" if made else VERBS.get(view.action, "change") if writes else "view"
            if not caller.has(verb, model := made or rows.model):
                if said := getattr(view, "refusal", ""):
                    raise PermissionDenied(said)
                what = model._meta.verbose_name_plural
                raise PermissionDenied(f"Whoever made this token may not {verb} {what}, so neither may it.")
        return True


class TokenThrottle(BaseThrottle):
    """Counts each token's requests by the minute, across processes. Without Redis, nobody is limited."""

    def allow_request(self, request: Request, view: Any) -> bool:
        caller = request.auth
        if not (settings.REDIS_URL and isinstance(caller, Caller) and caller.token):
            return True
        key = f"gpuplane:requests:{caller.token.pk}:{int(time.time() // 60)}"
        # Racing first requests each make a client, and one that nobody holds closes its connections.
        client = _redis(settings.REDIS_URL)
        try:
            batch = client.pipeline()
            batch.incr(key)
            batch.expire(key, 120)
            count, _ = batch.execute()
        except redis.RedisError:
            return True
        return bool(count <= settings.GPUPLANE_REQUESTS_PER_MINUTE)

    def wait(self) -> float:
        return 60 - time.time() % 60


@functools.cache
def _redis(url: str) -> redis.Redis:
    return redis_clients.client(url, timeout=1)
