"""Python runs this as it starts, if the folder is on PYTHONPATH. It keeps the wall clock as wrong as a file says.

The monotonic clock goes on as it does when a real clock is stepped.
"""

import json
import os
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

LOOK_SECONDS = 0.2


class Clock:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._error = self._reported = 0.0
        self._traveller: Any = None

    def follow(self) -> None:
        threading.Thread(target=self._keep_looking, name="clock", daemon=True).start()

    def _keep_looking(self) -> None:
        while True:
            # The disk may be full.
            with suppress(OSError):
                self._step(json.loads((self._folder / "errors").read_text()).get(str(os.getpgrp()), 0))
                self._report()
            time.sleep(LOOK_SECONDS)

    def _step(self, error: float) -> None:
        if error == self._error:
            return
        if self._traveller is None:
            # Not sooner, since most processes never need it.
            import time_machine

            self._traveller = time_machine.travel(time.time(), tick=True).start()
            # It ticks from its first reading.
            time.time()
        self._traveller.shift(error - self._error)
        self._error = error

    def _report(self) -> None:
        if self._reported != self._error:
            reading = datetime.now(UTC).timestamp() - time.monotonic()
            (self._folder / str(os.getpid())).write_text(str(reading))
            self._reported = self._error


if folder := os.environ.get("SOAK_CLOCKS"):
    clock = Clock(Path(folder))
    clock.follow()
    os.register_at_fork(after_in_child=clock.follow)
