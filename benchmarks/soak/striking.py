"""What faults have in common: taking turns at a target, aiming, and undoing themselves."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field

import psycopg

from benchmarks.soak.diary import Diary
from benchmarks.soak.stage import OUTAGES, Stage
from controlplane.processes.process import StartError
from controlplane.sandbox.waiting import wait_for

# The tables in which each kind of worker takes leases.
LEASES = {"placement": ["clusters_passstate"], "worker": ["workers_clusterjob", "workers_machine"]}
AIM_SECONDS = 5
PATIENCE_SECONDS = 90


class Missed(Exception):
    """A fault did nothing, so a soak that went on would prove less than it says."""


@dataclass
class Targets:
    stage: Stage
    diary: Diary
    struck: Counter[str]
    _locks: dict[str, threading.Lock] = field(default_factory=dict)

    def lock(self, target: str) -> threading.Lock:
        return self._locks.setdefault(target, threading.Lock())

    @contextmanager
    def holding(self, *targets: str) -> Iterator[None]:
        """Faults overlap, but never on one target."""
        with ExitStack() as held:
            for target in sorted(targets):
                held.enter_context(self.lock(target))
            yield


def confirm(has_struck: Callable[[], object], what: str) -> None:
    """Waits for the sign that a fault has struck. Another fault may be in its way."""
    try:
        wait_for(has_struck, what, timeout=2 * PATIENCE_SECONDS)
    except TimeoutError as error:
        raise Missed(str(error)) from None


def insist(action: Callable[[], object], what: str = "a fault to be undone") -> None:
    """The API server or the database may be restarting."""

    def went_through() -> bool:
        with suppress(StartError, *OUTAGES):
            action()
            return True
        return False

    wait_for(went_through, what, timeout=2 * PATIENCE_SECONDS)


def connect(database_url: str) -> psycopg.Connection[tuple[object, ...]]:
    return psycopg.connect(database_url, autocommit=True, connect_timeout=30)


def freeze_mid_task(
    database_url: str, role: str, pause: Callable[[], None], resume: Callable[[], None]
) -> bool:
    """Tasks are short, so this waits for one. A new lease that then stands still is the frozen worker's."""
    deadline = time.monotonic() + AIM_SECONDS
    query = " UNION ".join(f"SELECT holder FROM {table} WHERE holder != ''" for table in LEASES[role])
    with suppress(*OUTAGES), connect(database_url) as database:
        old = set(database.execute(query))
        while time.monotonic() < deadline:
            time.sleep(0.02)
            if new := set(database.execute(query)) - old:
                pause()
                time.sleep(1)
                if new & set(database.execute(query)):
                    return True
                resume()
    return False
