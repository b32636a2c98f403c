"""What the stand-in controllers share: watches that feed a queue of things to look at."""

import logging
import queue
import threading
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import NoReturn

from controlplane.sandbox.kube import UNREACHABLE, Json, Kube, KubeError

logger = logging.getLogger(__name__)

Key = tuple[str, str]
RETRY_SECONDS = 1.0


def timestamp() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def key_of(known: Json) -> Key:
    return known["metadata"]["namespace"], known["metadata"]["name"]


def is_ending(known: Json) -> bool:
    return "deletionTimestamp" in known["metadata"]


def is_final(known: Json) -> bool:
    return known.get("status", {}).get("phase") in ("Succeeded", "Failed")


def if_unchanged(known: Json, patch: Json) -> Json:
    """The patch, made to fail if someone else has written the object since."""
    version = {"resourceVersion": known["metadata"]["resourceVersion"]}
    return patch | {"metadata": patch.get("metadata", {}) | version}


class Controller:
    """Calls `reconcile(namespace, name)` for each key it is told of, never twice at once for one key."""

    def __init__(self, kube: Kube, reconcile: Callable[[str, str], None]) -> None:
        self._kube = kube
        self._reconcile = reconcile
        self._queue: queue.SimpleQueue[Key] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._wanted: set[Key] = set()
        self._busy: set[Key] = set()
        self._delayed: dict[Key, float] = {}

    def look_at(self, key: Key) -> None:
        with self._lock:
            if key not in self._wanted and key not in self._busy:
                self._queue.put(key)
            self._wanted.add(key)

    def look_again(self, key: Key, seconds: float = RETRY_SECONDS) -> None:
        with self._lock:
            self._delayed[key] = time.monotonic() + seconds

    def follow(self, kind: str, notice: Callable[[Json], None], **selectors: str) -> None:
        """Call `notice` with every object of the kind, and again whenever one changes or goes."""
        threading.Thread(target=self._follow, args=(kind, notice, selectors), daemon=True).start()

    def run(self, threads: int = 4) -> NoReturn:
        logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
        for _ in range(threads):
            threading.Thread(target=self._work, daemon=True).start()
        while True:
            time.sleep(0.1)
            with self._lock:
                due = [key for key, moment in self._delayed.items() if moment <= time.monotonic()]
                for key in due:
                    del self._delayed[key]
            for key in due:
                self.look_at(key)

    def _follow(self, kind: str, notice: Callable[[Json], None], selectors: dict[str, str]) -> None:
        while True:
            try:
                listing = self._kube.listing(kind, **selectors)
                version = listing["metadata"]["resourceVersion"]
                for known in listing.pop("items"):
                    notice(known)
                while True:
                    for event in self._kube.watch(kind, version, **selectors):
                        version = event["object"]["metadata"]["resourceVersion"]
                        notice(event["object"])
            except (KubeError, *UNREACHABLE) as error:
                logger.warning("Watching %s: %s", kind, error)
            except Exception:
                logger.exception("Watching %s", kind)
            time.sleep(RETRY_SECONDS)

    def _work(self) -> None:
        while True:
            key = self._queue.get()
            with self._lock:
                self._wanted.remove(key)
                self._busy.add(key)
            try:
                self._reconcile(*key)
            except Exception as error:
                # Losing a race to another writer is routine.
                if not (isinstance(error, KubeError) and error.status in (404, 409)):
                    logger.exception("Reconciling %s/%s", *key)
                self.look_again(key)
            with self._lock:
                self._busy.remove(key)
                if key in self._wanted:
                    self._queue.put(key)
