"""The liveness probe, `python -m controlplane.probe`. It runs every few seconds, so it loads no Django."""

import os
import sys
import time
from collections.abc import Mapping
from pathlib import Path

from controlplane.processes import heartbeat_files


def faults(deadlines: Mapping[str, float], now: float) -> list[str]:
    if not deadlines:
        return ["No process has a heartbeat yet."]
    return [
        f"{name} is stuck: its heartbeat is {now - deadline:.0f} s overdue."
        for name, deadline in sorted(deadlines.items())
        if deadline < now
    ]


def main() -> None:
    if not (folder := os.environ.get("GPUPLANE_HEARTBEAT_DIR", "").strip()):
        sys.exit("Set GPUPLANE_HEARTBEAT_DIR, for this probe and for the process that it checks.")
    now = time.monotonic()
    try:
        deadlines = heartbeat_files.deadlines(Path(folder))
    except OSError as error:
        sys.exit(f"Cannot read {error.filename}: {error.strerror}. Check GPUPLANE_HEARTBEAT_DIR.")
    if found := faults(deadlines, now):
        sys.exit("\n".join(found))
    print("Alive:", *sorted(deadlines))


if __name__ == "__main__":
    main()
