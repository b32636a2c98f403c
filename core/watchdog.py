"""Telling a thread that is stuck from one that works, or that waits for another system.

A thread is watched while it has work. It makes progress when it calls `feed`, or is seen to wait for another system.
"""

import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType

# A thread inside one of these waits for the database, Redis, a cluster, a cloud or a mail server. No restart would
# end that wait, however long it is. kombu's two are where Celery sleeps between its tries to reach Redis.
CLIENTS = (
    *("django.db.backends", "psycopg"),
    *("redis", "kombu.connection", "kombu.resource"),
    *("urllib3", "httpcore", "smtplib"),
)
_PREFIXES = tuple(f"{client}." for client in CLIENTS)


@dataclass
class Work:
    what: str
    # On the monotonic clock.
    progressed_at: float


@dataclass(frozen=True)
class Sighting:
    what: str
    progressed_at: float
    frame: FrameType

    @property
    def stack(self) -> str:
        return "".join(traceback.format_stack(self.frame)).rstrip()


_by_thread: dict[int, Work] = {}


@contextmanager
def watching(what: str) -> Iterator[None]:
    """Watches this thread for the length of the block. Inside another such block, it takes that one's place."""
    thread = threading.get_ident()
    outer = _by_thread.get(thread)
    _by_thread[thread] = Work(what, time.monotonic())
    try:
        yield
    finally:
        if outer:
            _by_thread[thread] = Work(outer.what, time.monotonic())
        else:
            del _by_thread[thread]


def feed() -> None:
    """This thread has made progress. Does nothing unless it is watched."""
    if work := _by_thread.get(threading.get_ident()):
        work.progressed_at = time.monotonic()


def look() -> list[Sighting]:
    """Every watched thread. Looking is what notices a wait, so look often."""
    watched, frames = _by_thread.copy(), sys._current_frames()
    sightings = []
    for thread in watched.keys() & frames.keys():
        work, frame = watched[thread], frames[thread]
        if _waits_for_another_system(frame):
            work.progressed_at = time.monotonic()
        sightings.append(Sighting(work.what, work.progressed_at, frame))
    return sightings


def _waits_for_another_system(frame: FrameType) -> bool:
    modules = (each.f_globals.get("__name__") for each, _ in traceback.walk_stack(frame))
    return any(f"{module}.".startswith(_PREFIXES) for module in modules)
