"""Wrong clocks for chosen Python processes. The machine's own clock is never touched."""

import json
import os
import time
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

HOOK = Path(__file__).parent / "hook"


def environment(folder: Path) -> dict[str, str]:
    """A process that starts with this takes its clock's error from the folder, and so do its children."""
    (folder / "clocks").mkdir(exist_ok=True)
    set_errors(folder, {})
    path = os.pathsep.join(filter(None, (str(HOOK), os.environ.get("PYTHONPATH"))))
    return {"PYTHONPATH": path, "SOAK_CLOCKS": str(folder / "clocks")}


def set_errors(folder: Path, seconds: Mapping[int, float]) -> None:
    """By process group. Every other group's clock is right."""
    (draft := folder / "clocks" / "draft").write_text(json.dumps(seconds))
    draft.replace(draft.with_name("errors"))


def forget_readings(folder: Path) -> None:
    """A new process may get the id of one that was killed while its clock was wrong."""
    for reading in (folder / "clocks").glob("[0-9]*"):
        reading.unlink()


def measured_error(folder: Path, pid: int) -> float:
    """How far the process's clock is ahead of ours, by the time that it read after its last step."""
    with suppress(FileNotFoundError, ValueError):
        return float((folder / "clocks" / str(pid)).read_text()) - (time.time() - time.monotonic())
    return 0
