"""Every client of Redis gets its address here, so that all of them verify the same things."""

import inspect
from urllib.parse import parse_qsl, urlencode, urlsplit

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

# kombu takes only "false" for no.
_NO = ("false", "f", "no", "n", "0", "off")
_TLS_OPTIONS = [name for name in inspect.signature(redis.SSLConnection).parameters if name.startswith("ssl_")]


def verifying(url: str) -> str:
    """The URL with its TLS checks spelt out, in words that both kombu and redis-py read.

    Left to itself, kombu checks no certificate. Raises ValueError for options that can't be followed.
    """
    parts = urlsplit(url)
    options = dict(parse_qsl(parts.query))
    if parts.scheme != "rediss":
        if any(name.startswith("ssl_") for name in options):
            raise ValueError("it has TLS options, so it must start with rediss://")
        return url
    if unknown := [name for name in options if name.startswith("ssl_") and name not in _TLS_OPTIONS]:
        raise ValueError(f"{unknown[0]} is no TLS option. Those are {', '.join(_TLS_OPTIONS)}")
    certificate = options.get("ssl_cert_reqs", "required").lower().removeprefix("cert_")
    if certificate not in ("required", "optional", "none"):
        raise ValueError("ssl_cert_reqs must be required, or none to check no certificate")
    checks_name = certificate != "none" and options.get("ssl_check_hostname", "true").lower() not in _NO
    options |= {"ssl_cert_reqs": certificate, "ssl_check_hostname": str(checks_name).lower()}
    return parts._replace(query=urlencode(options)).geturl()


def client(url: str, *, timeout: float) -> redis.Redis:
    """It tries once: nothing needs Redis so badly that it should wait."""
    return redis.Redis.from_url(
        verifying(url), socket_timeout=timeout, socket_connect_timeout=timeout, retry=Retry(NoBackoff(), 0)
    )
