"""Request ids, and log lines that carry them and no secret link."""

import json
import logging
import re
import secrets
from collections.abc import Callable
from contextvars import ContextVar
from datetime import UTC, datetime

from django.http import HttpRequest, HttpResponse

HEADER = "X-Request-ID"
_ACCEPTABLE = re.compile(r"[\w.:-]{1,64}", re.ASCII)
# The address of a request that fails is logged: here an invitation's key, a reset's token or a sign-on's code.
_SECRET_IN_LINK = re.compile(
    r"(invitation_(?=[-\w]{40})|/admin/reset/+[^/\s]+/+|/sso/callback/?\?)[-\w%&=.~+]+"
)
_current: ContextVar[str] = ContextVar("request_id", default="")

Handler = Callable[[HttpRequest], HttpResponse]


def request_ids(handle: Handler) -> Handler:
    """Middleware. A proxy's own id is kept, so that one search finds a request in both logs."""

    def with_id(request: HttpRequest) -> HttpResponse:
        given = request.headers.get(HEADER, "")
        request.META["REQUEST_ID"] = given if _ACCEPTABLE.fullmatch(given) else secrets.token_hex(8)
        token = _current.set(request.META["REQUEST_ID"])
        try:
            response = handle(request)
        finally:
            _current.reset(token)
        response[HEADER] = request.META["REQUEST_ID"]
        return response

    return with_id


def _request_id(record: logging.LogRecord) -> str:
    # Django logs a refused request after the middleware has returned.
    return _current.get() or getattr(getattr(record, "request", None), "META", {}).get("REQUEST_ID", "")


def _without_secrets(text: str) -> str:
    return _SECRET_IN_LINK.sub(r"\1...", text)


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _without_secrets(super().format(record))

    def formatMessage(self, record: logging.LogRecord) -> str:
        line = f"{self.formatTime(record)} {record.levelname} {record.name}: {record.message}"
        return f"{line} [{request_id}]" if (request_id := _request_id(record)) else line


class JSONFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname,
            "logger": record.name,
            "message": record.getMessage(),
            "request_id": _request_id(record),
            "exception": self.formatException(record.exc_info) if record.exc_info else "",
        }
        return json.dumps({key: _without_secrets(value) for key, value in line.items() if value})
