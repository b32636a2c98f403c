"""A child process that can be stopped and started again, and that never outlives its parent."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

START_SECONDS = 180
STOP_SECONDS = 20


class StartError(Exception):
    """Something could not be started. The message is for the user."""


def python_module(module: str, *arguments: str | Path) -> list[str | Path]:
    # -P keeps a folder in the working directory from shadowing one of our packages.
    return [sys.executable, "-P", "-m", module, *arguments]


def output_of(*command: str | Path, timeout: float = 300) -> str:
    """Runs a program to its end. If it fails, the error has the end of what it printed."""
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        raise StartError(f"{Path(command[0]).name} failed:\n{done.stdout[-4000:]}{done.stderr[-4000:]}")
    return done.stdout


class Tether:
    """Signals a process, or with a negative id its group, when this process ends, even by SIGKILL.

    A shell waits on a pipe that only we hold. Linux's parent-death signal would reach no grandchildren,
    and would fire when the starting thread ends.
    """

    def __init__(self, pid: int, signal_name: str) -> None:
        self._shell = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _; kill -s "$0" -- "$1"', signal_name, str(pid)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def cut(self) -> None:
        self._shell.kill()
        self._shell.communicate()


@dataclass
class Process:
    """Runs in a process group of its own. Without `log`, it shares our output."""

    name: str
    command: Sequence[str | Path]
    env: Mapping[str, str] | None = None
    log: Path | None = None
    is_ready: Callable[[], bool] = lambda: True
    stop_signal: signal.Signals = signal.SIGTERM
    popen_options: Mapping[str, Any] = field(default_factory=dict)
    _child: subprocess.Popen[bytes] | None = field(default=None, init=False)
    _tether: Tether | None = field(default=None, init=False)

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def pid(self) -> int | None:
        return self._child.pid if self._child else None

    @property
    def exit_code(self) -> int | None:
        return self._child.poll() if self._child else None

    def launch(self) -> None:
        """Start it unless it runs, without waiting for it to be ready."""
        if self.running:
            return
        self.kill()
        with ExitStack() as files:
            output = None
            if self.log:
                self.log.parent.mkdir(parents=True, exist_ok=True)
                output = files.enter_context(self.log.open("ab"))
            self._child = subprocess.Popen(
                self.command,
                env=self.env,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
                **self.popen_options,
            )
        self._tether = Tether(-self._child.pid, "KILL")

    def start(self) -> None:
        self.launch()
        self.wait_until_ready()

    def wait_until_ready(self) -> None:
        deadline = time.monotonic() + START_SECONDS
        while self.running and time.monotonic() < deadline:
            if self.is_ready():
                return
            time.sleep(0.1)
        fault = (
            f"was not ready after {START_SECONDS} s" if self.running else f"exited with code {self.exit_code}"
        )
        ending = f" The end of {self.log}:\n{self.last_lines()}" if self.log else ""
        raise StartError(f"{self.name} {fault}.{ending}")

    def stop(self) -> None:
        stop_all([self])

    def ask_to_stop(self) -> None:
        if self._child:
            self._child.send_signal(self.stop_signal)
            self.resume()

    def wait(self, seconds: float) -> None:
        if self._child:
            with suppress(subprocess.TimeoutExpired):
                self._child.wait(seconds)

    def kill(self) -> None:
        self._signal_group(signal.SIGKILL)
        if self._tether:
            self._tether.cut()
        if self._child:
            self._child.wait()
        self._child = self._tether = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def pause(self) -> None:
        self._signal_group(signal.SIGSTOP)

    def resume(self) -> None:
        self._signal_group(signal.SIGCONT)

    def last_lines(self, count: int = 20) -> str:
        if not (self.log and self.log.exists()):
            return ""
        return "\n".join(self.log.read_text(errors="replace").splitlines()[-count:])

    def _signal_group(self, number: signal.Signals) -> None:
        if self._child:
            # macOS answers PermissionError for a group that holds only zombies.
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._child.pid, number)


def start_all(processes: Iterable[Process]) -> None:
    """Start them side by side, and wait until each is ready."""
    processes = list(processes)
    for process in processes:
        process.launch()
    for process in processes:
        process.wait_until_ready()


def stop_all(processes: Iterable[Process]) -> None:
    """Ask them all to stop, and kill what is left after STOP_SECONDS."""
    processes = list(processes)
    for process in processes:
        process.ask_to_stop()
    deadline = time.monotonic() + STOP_SECONDS
    for process in processes:
        process.wait(max(0, deadline - time.monotonic()))
        process.kill()
