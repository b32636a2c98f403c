"""A process's side of the liveness probe: it keeps moving its deadline, but never beyond its slowest thread's."""

import logging
import threading
import time
from pathlib import Path
from typing import NoReturn

from django.conf import settings

from controlplane.processes.heartbeat_files import HeartbeatFile
from core import watchdog

log = logging.getLogger(__name__)

BEAT_SECONDS = 1


class Heartbeat:
    """A process that forks calls `beat` from its own loop, since forking is unsafe beside another thread."""

    def __init__(self, name: str) -> None:
        self._patience: int = settings.GPUPLANE_STUCK_SECONDS
        self._reported: set[tuple[str, float]] = set()
        self.file: HeartbeatFile | None = None
        if folder := settings.GPUPLANE_HEARTBEAT_DIR:
            try:
                self.file = HeartbeatFile(Path(folder), name, time.monotonic() + self._patience)
            except OSError as error:
                # The image sets the folder, also for those who run it with no probe and nowhere to write.
                log.warning(
                    "Cannot write in GPUPLANE_HEARTBEAT_DIR (%s): %s. No probe will see %s.",
                    *(folder, error.strerror, name),
                )

    def beat(self) -> None:
        if self.file is None:
            return
        now, sightings = time.monotonic(), watchdog.look()
        stuck = {
            (each.what, each.progressed_at): each
            for each in sightings
            if now - each.progressed_at > self._patience
        }
        for key in stuck.keys() - self._reported:
            log.error("No progress for %d s in %s:\n%s", self._patience, stuck[key].what, stuck[key].stack)
        self._reported = set(stuck)
        self.file.promise(min((each.progressed_at for each in sightings), default=now) + self._patience)


def start_heartbeat(name: str) -> None:
    """Beats in a thread of its own for the rest of this process's life."""
    heartbeat = Heartbeat(name)

    def keep_beating() -> NoReturn:
        while True:
            time.sleep(BEAT_SECONDS)
            heartbeat.beat()

    if heartbeat.file:
        threading.Thread(target=keep_beating, name="heartbeat", daemon=True).start()
