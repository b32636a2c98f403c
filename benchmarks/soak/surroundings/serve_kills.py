"""`gpuplane serve` joins in as a third set of processes, is killed at work, and starts again on the same state."""

import os
import random
import signal
import sys
import time
from collections.abc import Iterable
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from benchmarks import meters
from benchmarks.soak.striking import Targets, confirm, freeze_mid_task, insist
from controlplane.processes.process import Process
from controlplane.processes.roles import ROLES
from controlplane.sandbox.api import Api
from controlplane.sandbox.waiting import wait_for

ORPHAN_SECONDS = 30


def kill(targets: Targets, chance: random.Random) -> None:
    product = targets.stage.product
    with targets.holding("serve"):
        serve, url = product.serve()
        try:
            _start(serve)
            placement = _roles_of(serve).get("placement")
            if placement and freeze_mid_task(
                targets.stage.database_url,
                "placement",
                partial(_signal, [placement], signal.SIGSTOP),
                partial(_signal, [placement], signal.SIGCONT),
            ):
                targets.struck["serve killed while holding a lease"] += 1
            family, orphans = kill_and_find_orphans(serve, ORPHAN_SECONDS)
            targets.struck["processes that ended with serve"] += len(family) - len(orphans)
            targets.diary.held_up += [f"`{orphan}` outlived serve." for orphan in orphans]
            time.sleep(chance.uniform(0, 3))
            _start(serve)
            with closing((api := Api(url, product.api.token)).http):
                insist(partial(api.list, "tenants"), "serve to know the hoster's token")
        finally:
            serve.stop()


def kill_and_find_orphans(parent: Process, seconds: float) -> tuple[list[str], list[str]]:
    """The commands of its descendants, and of those that were still there after `seconds`. Those are killed."""
    assert parent.pid
    _, *descendants = meters.family(parent.pid)
    commands = {pid: command for pid in descendants if (command := _command_of(pid))}
    # The process alone, and not its group.
    os.kill(parent.pid, signal.SIGKILL)

    def survivors() -> list[int]:
        return [pid for pid, command in commands.items() if _command_of(pid) == command]

    with suppress(TimeoutError):
        wait_for(lambda: not survivors(), timeout=seconds)
    _signal(orphans := survivors(), signal.SIGKILL)
    parent.kill()
    return list(commands.values()), [commands[pid] for pid in orphans]


def _start(serve: Process) -> None:
    """Until it has announced itself, it exits if another fault has taken the database or Redis away."""

    def announcements() -> int:
        return serve.last_lines(sys.maxsize).count("gpuplane is serving")

    def is_serving() -> bool:
        serve.launch()
        return announcements() > earlier and len(_roles_of(serve)) == len(ROLES)

    earlier = announcements()
    confirm(is_serving, "serve to run every role")


def _roles_of(serve: Process) -> dict[str, int]:
    found: dict[str, int] = {}
    for pid in meters.family(serve.pid) if serve.pid else ():
        for role, arguments in ROLES.items():
            if _command_of(pid).endswith(" ".join(("controlplane", *arguments))):
                found.setdefault(role, pid)
    return found


def _command_of(pid: int) -> str:
    """Empty once it has ended, even if nobody has reaped it."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ").strip()
    return ""


def _signal(pids: Iterable[int], number: signal.Signals) -> None:
    for pid in pids:
        with suppress(ProcessLookupError):
            os.kill(pid, number)
