"""A private Redis: on loopback, behind a password and with nothing on disk, as it carries only nudges."""

from pathlib import Path

from controlplane.processes.ports import LOOPBACK, is_listening
from controlplane.processes.process import Process
from controlplane.processes.secrets import write_private

CONFIG_NAME = "redis.conf"


def private_redis(program: Path, folder: Path, port: int, password: str) -> tuple[Process, str]:
    """The process, not yet started, and its URL."""
    # In a file, because every user can read a command line.
    config = folder / CONFIG_NAME
    write_private(config, f'bind {LOOPBACK}\nport {port}\nrequirepass {password}\nsave ""\nappendonly no\n')
    process = Process(
        "redis",
        [program, config, "--dir", folder],
        log=folder / "logs" / "redis.log",
        is_ready=lambda: is_listening(port),
    )
    return process, f"redis://:{password}@{LOOPBACK}:{port}/0"
