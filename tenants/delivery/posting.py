"""One request to an endpoint. This waits for the network, and never touches the database."""

import asyncio
import functools
import socket
import ssl
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from ipaddress import ip_address

import httpx

from tenants.webhooks import guard, urls

# For all of it: the lookup, connecting, sending, and the answer's headers.
DEADLINE_SECONDS = 10.0
# For each address but the last, so that a dead one leaves time for the next.
CONNECT_SECONDS = 3.0


@dataclass(frozen=True)
class Post:
    url: str = field(repr=False)
    headers: Mapping[str, str] = field(repr=False)
    body: bytes = field(repr=False)
    # The networks that it may reach besides public ones. None lets it reach any address.
    networks: Sequence[guard.Network] | None


@dataclass(frozen=True)
class Result:
    """`message` is in our own words: a library's or the receiver's could repeat the URL."""

    message: str
    status_code: int | None = None

    @property
    def is_delivered(self) -> bool:
        return self.status_code is not None and 200 <= self.status_code < 300


async def send(post: Post) -> Result:
    url = httpx.URL(post.url)
    try:
        async with asyncio.timeout(DEADLINE_SECONDS):
            addresses = await resolve(urls.host_of(url))
            if post.networks is not None and not guard.allows(addresses, post.networks):
                return Result(guard.NOT_PUBLIC)
            status = await _post_to_first_that_connects(addresses, url, post)
    except (TimeoutError, httpx.TimeoutException):
        return Result(f"It didn't answer within {DEADLINE_SECONDS:g} seconds.")
    except socket.gaierror:
        return Result("Its host name doesn't resolve.")
    except (httpx.HTTPError, OSError) as error:
        return Result(_explain(error))
    redirect = " Redirects are not followed." if 300 <= status < 400 else ""
    return Result(f"It answered {status}.{redirect}", status)


async def resolve(host: str) -> list[guard.Address]:
    answers = await asyncio.get_running_loop().getaddrinfo(host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(answer[4][0]) for answer in answers))


async def _post_to_first_that_connects(addresses: list[guard.Address], url: httpx.URL, post: Post) -> int:
    for address in addresses[:-1]:
        try:
            return await _post_to(address, url, post, CONNECT_SECONDS)
        except (httpx.ConnectError, httpx.ConnectTimeout):
            continue
    return await _post_to(addresses[-1], url, post, None)


async def _post_to(address: guard.Address, url: httpx.URL, post: Post, connect_seconds: float | None) -> int:
    """Connects to the very address that was judged, where a second lookup could give another."""
    timeout = httpx.Timeout(None, connect=connect_seconds)
    # A proxy from the environment would do its own lookup.
    async with (
        httpx.AsyncClient(verify=_tls(), trust_env=False, timeout=timeout) as client,
        client.stream(
            "POST",
            url.copy_with(host=str(address)),
            headers={**post.headers, "host": url.netloc.decode("ascii")},
            content=post.body,
            extensions={"sni_hostname": urls.host_of(url).rstrip(".")},
        ) as response,
    ):
        # The body is never read, so it can be neither too long nor shown to anyone.
        return response.status_code


@functools.cache
def _tls() -> ssl.SSLContext:
    return ssl.create_default_context()


def _explain(error: BaseException) -> str:
    cause: BaseException | None = error
    while cause:
        if isinstance(cause, ssl.SSLCertVerificationError):
            return f"Its TLS certificate was refused: {cause.verify_message.rstrip('.')}."
        cause = cause.__cause__ or cause.__context__
    if isinstance(error, httpx.ConnectError):
        return "No connection could be made: it was refused, or its TLS handshake failed."
    return "The connection broke, or the answer was not HTTP."
