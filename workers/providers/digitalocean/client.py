"""DigitalOcean's HTTP API: one attempt a request, whole listings, typed errors."""

from email.utils import parsedate_to_datetime
from functools import cache
from typing import Any, TypeVar

import httpx
import msgspec

from workers.providers import errors
from workers.providers.interface import Access

ENDPOINT = "https://api.digitalocean.com"
PAGE_SIZE = 200
TIMEOUT = httpx.Timeout(20, connect=5)

# A 422 is told apart only by its wording.
NO_CAPACITY_WORDS = ("not available in", "capacity", "droplet limit", "exceed your")
BUSY_WORDS = ("pending event", "already in use", "already exists")

T = TypeVar("T")


@cache
def _connections() -> httpx.Client:
    return httpx.Client(timeout=TIMEOUT)


class Client:
    def __init__(self, access: Access) -> None:
        self._access = access
        self._base = (access.endpoint or ENDPOINT).rstrip("/").removesuffix("/v2")

    def request(self, method: str, path: str, body: Any = None, **query: Any) -> dict[str, Any]:
        self._access.meter()
        try:
            response = _connections().request(
                method,
                f"{self._base}/v2/{path}",
                params=query,
                json=body,
                headers={"Authorization": f"Bearer {self._access.secrets['token']}"},
            )
        except httpx.HTTPError as error:
            # The text of some of these quotes the request's headers.
            raise errors.Unavailable(f"DigitalOcean did not answer ({type(error).__name__}).") from None
        if not response.is_success:
            raise _error(response)
        return _json(response) if response.content else {}

    def one(self, shape: type[T], key: str, method: str, path: str, body: Any = None) -> T:
        return _read(self.request(method, path, body).get(key), shape)

    def all(self, shape: type[T], key: str, path: str, **query: Any) -> list[T]:
        items: list[Any] = []
        page, total = 1, 0
        while True:
            answer = self.request("GET", path, page=page, per_page=PAGE_SIZE, **query)
            found = _read(answer.get(key) or [], list)
            before, total = total, _read(answer.get("meta"), _Meta).total
            if total < before:
                raise errors.Unavailable(f"DigitalOcean's {key} moved between pages while they were listed.")
            items += found
            if len(items) >= total:
                return [_read(item, shape) for item in items]
            if not found:
                raise errors.Unavailable(f"DigitalOcean listed {len(items)} of {total} {key}.")
            page += 1


class _Meta(msgspec.Struct):
    total: int


def _read(value: Any, shape: type[T]) -> T:
    try:
        return msgspec.convert(value, shape)
    except msgspec.ValidationError as error:
        raise errors.Unavailable(f"DigitalOcean's answer is not as its API describes: {error}.") from None


def _json(response: httpx.Response) -> dict[str, Any]:
    try:
        return msgspec.json.decode(response.content, type=dict[str, Any])
    except msgspec.DecodeError:
        raise errors.Unavailable(f"DigitalOcean answered {response.status_code} without JSON.") from None


def _error(response: httpx.Response) -> errors.ProviderError:
    status = response.status_code
    if status == 429:
        return errors.Throttled("DigitalOcean's rate limit is reached.", _retry_after(response.headers))
    # Only the API's own JSON is believed: a proxy's 404 page doesn't mean that a droplet is gone.
    said = str(_json(response).get("message", ""))[:300]
    message = f"DigitalOcean answered {status}: {said}"
    if not response.is_client_error or status == 408:
        return errors.Unavailable(message)
    if status in (401, 403):
        return errors.Unauthorized(message)
    if status == 404:
        return errors.NotFound(message)
    if status == 409 or any(words in said.lower() for words in BUSY_WORDS):
        return errors.Busy(message)
    if any(words in said.lower() for words in NO_CAPACITY_WORDS):
        return errors.NoCapacity(message)
    return errors.Rejected(message)


def _retry_after(headers: httpx.Headers) -> float:
    try:
        if "retry-after" in headers:
            return min(max(int(headers["retry-after"]), 1), 3600)
        if headers["ratelimit-remaining"] == "0":
            # Measured on the server's clock, which may differ from ours.
            wait = int(headers["ratelimit-reset"]) - parsedate_to_datetime(headers["date"]).timestamp()
            return min(max(wait, 1), 3600)
    except (KeyError, ValueError):
        pass
    return 60
