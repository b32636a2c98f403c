"""A real PostgreSQL on loopback, with its default limits, for the length of one run."""

import os
import pwd
import secrets
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import psycopg
from psycopg import sql

from controlplane.processes import programs
from controlplane.processes.ports import LOOPBACK, free_port
from controlplane.processes.process import Process, StartError
from controlplane.sandbox.servers import Servers


def give_away(*paths: Path) -> pwd.struct_passwd | None:
    """PostgreSQL and PgBouncer refuse to run as root. So root gives their files to a user, whom this returns."""
    if os.geteuid() != 0:
        return None
    nobody = pwd.getpwnam("nobody")
    for path in paths:
        os.chown(path, nobody.pw_uid, nobody.pw_gid)
    return nobody


class PostgreSQL(Servers):
    """Its data is in a temporary folder: it survives `process.restart()`, and goes with `stop()`."""

    def __init__(self, log: Path) -> None:
        server = programs.find("postgres")
        self.port = free_port()
        self._password = secrets.token_hex(16)
        self._folder = Path(tempfile.mkdtemp(prefix="gpuplane-postgresql-"))
        self._as_owner: dict[str, Any] = {"cwd": self._folder}
        if owner := give_away(self._folder):
            self._as_owner |= {"user": owner.pw_uid, "group": owner.pw_gid, "extra_groups": []}
        options = {
            "listen_addresses": LOOPBACK,
            "port": self.port,
            "unix_socket_directories": "",
            "fsync": "off",
        }
        self.process = Process(
            "postgresql",
            [server, "-D", self._folder / "data", *(f"--{name}={value}" for name, value in options.items())],
            log=log,
            is_ready=self._accepts_connections,
            stop_signal=signal.SIGINT,
            popen_options=self._as_owner,
        )

    def start(self) -> None:
        if not (self._folder / "data").exists():
            self._initialise()
        self.process.start()

    def stop(self) -> None:
        self.process.stop()
        shutil.rmtree(self._folder, ignore_errors=True)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://gpuplane:{self._password}@{LOOPBACK}:{self.port}/{database}"

    def create_database(self, name: str) -> str:
        """Returns its URL."""
        with psycopg.connect(self.url(), autocommit=True, connect_timeout=30) as connection:
            connection.execute(sql.SQL("CREATE DATABASE {}").format(sql.Identifier(name)))
        return self.url(name)

    def _initialise(self) -> None:
        password_file = self._folder / "password"
        password_file.write_text(self._password)
        password_file.chmod(0o644)  # The folder keeps others out.
        flags = ["--username=gpuplane", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C", "--no-sync"]
        done = subprocess.run(
            [programs.find("initdb"), *flags, f"--pwfile={password_file}", self._folder / "data"],
            capture_output=True,
            text=True,
            timeout=120,
            **self._as_owner,
        )
        if done.returncode:
            raise StartError(f"PostgreSQL's initdb failed:\n{done.stderr}")

    def _accepts_connections(self) -> bool:
        try:
            psycopg.connect(self.url(), connect_timeout=5).close()
        except psycopg.OperationalError:
            return False
        return True
