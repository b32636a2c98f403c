"""A file for each process, which says by when the process will next have shown that it works.

That deadline is the file's modification time, so a full disk can't keep it from being moved. It is on the monotonic
clock, which all processes share and which never steps. The probe imports this, so it imports nothing slow.
"""

import fcntl
import os
from contextlib import suppress
from pathlib import Path


class HeartbeatFile:
    """Counts for as long as this process lives: the lock ends with it, and no child inherits it."""

    def __init__(self, folder: Path, name: str, deadline: float) -> None:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._descriptor = os.open(folder / f"{name}.{os.getpid()}", os.O_RDWR | os.O_CREAT, 0o600)
        self.promise(deadline)
        fcntl.lockf(self._descriptor, fcntl.LOCK_EX)

    def promise(self, deadline: float) -> None:
        os.utime(self._descriptor, (deadline, deadline))


def deadlines(folder: Path) -> dict[str, float]:
    """Of the other processes that live, by NAME.PID. A restarted container finds the files of the last one."""
    found = {}
    for path in folder.iterdir() if folder.exists() else ():
        with suppress(FileNotFoundError), path.open() as file:
            try:
                fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
            except BlockingIOError:
                found[path.name] = path.stat().st_mtime
    return found
