"""An endpoint's URL. It may hold a secret, so no refusal repeats it."""

import re
from collections.abc import Sequence
from ipaddress import ip_address

import httpx

from core.errors import Invalid
from tenants.webhooks import guard

LONGEST = 2000
_HOST_NAME = re.compile(r"(?=.{1,253}\Z)[-\w]{1,63}(\.[-\w]{1,63})*\.?", re.ASCII)
_FORM = "Give a URL such as https://example.com/hooks/gpuplane."


def parse(text: str) -> httpx.URL:
    """With the parser that sending uses, so that the two can't disagree about the host."""
    if len(text) > LONGEST:
        raise Invalid("url", f"Give a URL of at most {LONGEST} characters.")
    if not text.isprintable() or " " in text:
        raise Invalid("url", "Percent-encode the spaces and control characters in the URL.")
    try:
        url = httpx.URL(text)
        has_host = bool(url.host and (_literal(url) or _HOST_NAME.fullmatch(host_of(url))))
    except (httpx.InvalidURL, ValueError):
        raise Invalid("url", _FORM) from None
    if url.scheme not in ("https", "http") or not has_host:
        raise Invalid("url", _FORM)
    if url.port is not None and not 0 < url.port < 65536:
        raise Invalid("url", "Give a port from 1 to 65535.")
    return url


def refuse_if_plainly_private(url: httpx.URL, networks: Sequence[guard.Network]) -> None:
    """Says early what needs no lookup. The check that counts is made at each connection."""
    is_local = f".{host_of(url)}".rstrip(".").endswith(".localhost")
    address = ip_address("127.0.0.1") if is_local else _literal(url)
    if address and not guard.allows([address], networks):
        raise Invalid("url", guard.NOT_PUBLIC, "not_public")


def host_of(url: httpx.URL) -> str:
    """As DNS and TLS spell it."""
    return url.raw_host.decode("ascii")


def origin_of(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode('ascii')}"


def _literal(url: httpx.URL) -> guard.Address | None:
    try:
        # A zone would name one of our own interfaces.
        return None if "%" in url.host else ip_address(url.host)
    except ValueError:
        return None
