"""Admission's last TLS context, so that a handshake needs no database, and admission can say that it is down."""

import ssl
import threading
from collections.abc import Callable
from contextlib import suppress

from django.db import DatabaseError, connection

PATIENCE_SECONDS = 2


class Certificate:
    def __init__(self, load: Callable[[], ssl.SSLContext]) -> None:
        self._load = load
        self._last: ssl.SSLContext | None = None
        self._lock = threading.Lock()
        self._renewal: threading.Thread | None = None

    def preload(self) -> None:
        # A failure is logged by each handshake that meets it again.
        with suppress(Exception):
            self.context()

    def context(self) -> ssl.SSLContext:
        if self._last is None:
            return self._fetch()
        # In a thread of its own, since a database that hangs never fails.
        with self._lock:
            if not (self._renewal and self._renewal.is_alive()):
                self._renewal = threading.Thread(target=self._renew, name="certificate", daemon=True)
                self._renewal.start()
            renewal = self._renewal
        renewal.join(PATIENCE_SECONDS)
        return self._last

    def _renew(self) -> None:
        with suppress(DatabaseError):
            self._fetch()

    def _fetch(self) -> ssl.SSLContext:
        try:
            self._last = self._load()
        finally:
            # These threads come and go, and must not each leave a connection to SQLite.
            if connection.vendor == "sqlite":
                connection.close()
        return self._last
