"""A real PgBouncer on loopback, in transaction mode and with its default settings otherwise."""

import os
import shutil
import signal
import tempfile
from pathlib import Path
from urllib.parse import urlsplit

from controlplane.processes import programs
from controlplane.processes.ports import LOOPBACK, free_port, is_listening
from controlplane.processes.process import Process, StartError, output_of
from controlplane.processes.secrets import write_private
from controlplane.sandbox.postgresql import PostgreSQL, give_away
from controlplane.sandbox.servers import Servers

CONFIG = """\
[databases]
* = host={server.hostname} port={server.port}
[pgbouncer]
pool_mode = transaction
listen_addr = {host}
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
"""


class PgBouncer(Servers):
    """It passes every database of `postgresql` on."""

    def __init__(self, postgresql: PostgreSQL, log: Path) -> None:
        program, libraries = _find()
        self._server = urlsplit(postgresql.url())
        self.port = free_port(avoid=[postgresql.port])
        self._folder = Path(tempfile.mkdtemp(prefix="gpuplane-pgbouncer-"))
        config = CONFIG.format(server=self._server, host=LOOPBACK, port=self.port)
        write_private(self._folder / "pgbouncer.ini", config)
        write_private(self._folder / "users.txt", f'"{self._server.username}" "{self._server.password}"\n')
        owner = give_away(self._folder, *self._folder.iterdir())
        self.process = Process(
            "pgbouncer",
            # It changes user by itself, after it was loaded from a cache that only root may enter.
            [program, *([f"--user={owner.pw_name}"] if owner else []), "pgbouncer.ini"],
            env={"LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries))} if libraries else {},
            log=log,
            is_ready=lambda: is_listening(self.port),
            # Since 1.23, SIGTERM waits for every client to leave.
            stop_signal=signal.SIGKILL,
            popen_options={"cwd": self._folder},
        )

    def start(self) -> None:
        self.process.start()

    def stop(self) -> None:
        self.process.stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def url(self, database: str = "postgres") -> str:
        return (
            f"postgresql://{self._server.username}:{self._server.password}@{LOOPBACK}:{self.port}/{database}"
        )


def _find() -> tuple[Path, list[Path]]:
    """The program, and the folders of the libraries that were fetched with it."""
    if installed := shutil.which("pgbouncer"):
        return Path(installed), []
    prefix = programs.fetched_once(programs.cache_folder() / "pgbouncer", _unpack_package)
    libraries = [*prefix.glob("usr/lib/*-linux-*"), *prefix.glob("lib/*-linux-*")]
    return prefix / "usr" / "sbin" / "pgbouncer", libraries


def _unpack_package(prefix: Path) -> None:
    """The distribution's package, and whatever this machine lacks for it. apt's own state is left alone."""
    if not shutil.which("apt-get"):
        raise StartError("Without apt-get, PgBouncer can't be fetched. Install it, and put it on PATH.")
    shutil.rmtree(prefix, ignore_errors=True)
    with tempfile.TemporaryDirectory(prefix="gpuplane-apt-") as name:
        folder = Path(name)
        for part in ("lists", "archives"):
            (folder / part / "partial").mkdir(parents=True)
        # The machine's own settings give its proxy, but their hooks would clean the machine's cache.
        (folder / "apt.conf").write_text(
            f'Dir::State::lists "{folder}/lists"; Dir::Cache "{folder}"; Debug::NoLocking "true";\n'
            "#clear APT::Update::Pre-Invoke;\n#clear APT::Update::Post-Invoke;\n"
            "#clear APT::Update::Post-Invoke-Success;\n"
        )
        apt = ["apt-get", f"--config-file={folder}/apt.conf", "--yes"]
        output_of(*apt, "update")
        output_of(*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", "pgbouncer")
        for package in folder.glob("archives/*.deb"):
            output_of("dpkg-deb", "--extract", package, prefix)
