"""The stand-in's HTTP side: the token, rate limits, injected faults and the saved state."""

import hmac
import json
import logging
import threading
import time
from bisect import bisect_right
from collections.abc import Callable
from email.utils import formatdate
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self

import httpx
import msgspec

from controlplane.sandbox.digitalocean import routes
from controlplane.sandbox.digitalocean.account import Account, Refused, State
from controlplane.sandbox.digitalocean.catalog import JSON
from controlplane.sandbox.digitalocean.faults import Faults
from controlplane.sandbox.digitalocean.nodes import Nodes

logger = logging.getLogger(__name__)

PER_HOUR, PER_MINUTE, KEY_LISTINGS_PER_MINUTE = 5000, 250, 10

Reply = tuple[int, JSON | None, dict[str, str]]


class StandIn:
    """Serves on loopback while it is entered. Droplets change only when `tick` is called."""

    def __init__(
        self,
        token: str,
        *,
        port: int = 0,
        folder: Path | None = None,
        nodes: Nodes | None = None,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self.token = token
        self._file = folder / "digitalocean.json" if folder else None
        self._saved = self._file.read_bytes() if self._file and self._file.exists() else b"{}"
        self.account = Account(msgspec.json.decode(self._saved, type=State), clock, nodes)
        # How many requests went over a rate limit; injected 429s are not counted.
        self.over_limit = 0
        self._served: list[float] = []
        self._key_listings: list[float] = []
        self._lock = threading.Lock()
        self._http = ThreadingHTTPServer(("127.0.0.1", port), type("Handler", (_Handler,), {"cloud": self}))
        self.endpoint = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self) -> Self:
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._http.shutdown()
        self._http.server_close()

    def tick(self) -> None:
        with self._lock:
            try:
                self.account.tick()
            except httpx.HTTPError as error:
                logger.warning("A droplet could not reach the cluster: %s", error)
            self._save()

    def handle(self, method: str, target: str, authorization: str, body: bytes) -> Reply | None:
        """The reply, or None to hang up without one."""
        url = httpx.URL(self.endpoint + target)
        if not hmac.compare_digest(authorization.encode(), f"Bearer {self.token}".encode()):
            return *_refusal(401, "Unable to authenticate you."), {}
        with self._lock:
            if (method, url.path) == ("PUT", "/faults"):
                return *self._set_faults(body), {}
            request = f"{method} {url.path}"
            effect = self.account.faults.strike(request)
            if wait := (5 if effect == "throttle" else self._seconds_over_limit(request)):
                headers = self._limit_headers() | {"retry-after": str(wait)}
                return *_refusal(429, "API rate limit exceeded."), headers
            answer = None if effect == "error" else self._answer(method, url, body)
            self._save()
            if effect == "lost_reply":
                return None
            if answer is None or effect == "error_after":
                answer = _refusal(500, "Unexpected server-side error")
            return *answer, self._limit_headers()

    def _answer(self, method: str, url: httpx.URL, body: bytes) -> routes.Answer:
        try:
            return routes.answer(self.account, method, url, json.loads(body or "{}"))
        except Refused as refused:
            return _refusal(refused.status, refused.message)
        except (LookupError, TypeError, ValueError) as error:
            return _refusal(422, f"The request is malformed: {error!r}")

    def _set_faults(self, body: bytes) -> routes.Answer:
        try:
            self.account.faults = msgspec.json.decode(body, type=Faults)
        except msgspec.DecodeError as error:
            return _refusal(422, str(error))
        return 204, None

    def _seconds_over_limit(self, request: str) -> int:
        now = self.account.clock()
        del self._served[: bisect_right(self._served, now - 3600)]
        del self._key_listings[: bisect_right(self._key_listings, now - 60)]
        lists_keys = request == "GET /v2/account/keys"
        limits = [(self._served, PER_HOUR, 3600), (self._served, PER_MINUTE, 60)]
        limits += [(self._key_listings, KEY_LISTINGS_PER_MINUTE, 60)] * lists_keys
        for times, limit, window in limits:
            if len(times) >= limit and times[-limit] > now - window:
                self.over_limit += 1
                return int(times[-limit] + window - now) + 1
        self._served.append(now)
        self._key_listings += [now] * lists_keys
        return 0

    def _limit_headers(self) -> dict[str, str]:
        oldest = self._served[0] if self._served else self.account.clock()
        return {
            "ratelimit-limit": str(PER_HOUR),
            "ratelimit-remaining": str(PER_HOUR - len(self._served)),
            "ratelimit-reset": str(int(oldest) + 3600),
        }

    def _save(self) -> None:
        if self._file and (encoded := msgspec.json.encode(self.account.state)) != self._saved:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            draft = self._file.with_suffix(".draft")
            # User data holds bootstrap tokens.
            draft.touch(0o600)
            draft.write_bytes(encoded)
            draft.replace(self._file)
            self._saved = encoded


def _refusal(status: int, message: str) -> routes.Answer:
    return status, {"id": HTTPStatus(status).name.lower(), "message": message}


class _Handler(BaseHTTPRequestHandler):
    cloud: StandIn
    timeout = 30

    def _serve(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        reply = self.cloud.handle(self.command, self.path, self.headers.get("Authorization", ""), body)
        if reply is None:
            return
        status, content, headers = reply
        encoded = b"" if content is None else msgspec.json.encode(content)
        self.send_response(status)
        for name, value in {**headers, "Content-Type": "application/json"}.items():
            self.send_header(name, value)
        self.send_header("Content-Length", str(len(encoded)))
        self.end_headers()
        self.wfile.write(encoded)

    do_GET = do_POST = do_PUT = do_DELETE = _serve

    def date_time_string(self, timestamp: float | None = None) -> str:
        return formatdate(self.cloud.account.clock(), usegmt=True)

    def log_message(self, format: str, *args: Any) -> None:
        logger.debug(format, *args)
