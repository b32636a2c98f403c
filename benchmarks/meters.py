"""What the sandbox's processes use, read from Linux's /proc. Each counts with its children."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

from benchmarks import figures
from controlplane.processes.process import Process


def cpu_seconds(processes: Mapping[str, Process]) -> dict[str, float]:
    def ticks(stat: str) -> int:
        # User and system time, its own and that of the children that have ended.
        return sum(map(int, stat.rpartition(")")[2].split()[11:15]))

    return {
        name: sum(map(ticks, _family_files(process.pid, "stat"))) / os.sysconf("SC_CLK_TCK")
        for name, process in processes.items()
        if process.pid
    }


@contextmanager
def profiled(what: str, processes: Mapping[str, Process]) -> Iterator[None]:
    """Tells how much CPU each process took meanwhile."""
    before = cpu_seconds(processes)
    yield
    cpu = {name: used - before[name] for name, used in cpu_seconds(processes).items()}
    spent = ", ".join(f"{name} {used:.1f}" for name, used in cpu.items() if used >= 0.1)
    figures.progress(f"{what}, CPU seconds: {spent}")


def peak_mib(process: Process) -> float:
    assert process.pid
    return peak_mib_of(process.pid)


def peak_mib_of(pid: int) -> float:
    """The most that it, or any one of its children, has had resident."""
    peaks = re.findall(r"VmHWM:\s*(\d+) kB", "".join(_family_files(pid, "status")))
    return max(map(int, peaks)) / 1024


def family(pid: int) -> Iterator[int]:
    """The process and all its descendants, each before its children."""
    yield pid
    with suppress(FileNotFoundError, ProcessLookupError):
        for children in Path(f"/proc/{pid}/task").glob("*/children"):
            for child in children.read_text().split():
                yield from family(int(child))


def _family_files(pid: int, name: str) -> Iterator[str]:
    for member in family(pid):
        with suppress(FileNotFoundError, ProcessLookupError):
            yield Path(f"/proc/{member}/{name}").read_text()
