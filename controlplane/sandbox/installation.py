"""gpuplane's real processes, with a Redis and a database of their own, managing a sandbox cluster."""

import os
import subprocess
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

from controlplane.processes import programs
from controlplane.processes.ports import LOOPBACK, is_web_ready
from controlplane.processes.process import Process, StartError, start_all, stop_all
from controlplane.processes.redis import private_redis
from controlplane.processes.roles import ROLES, gpuplane_command
from controlplane.processes.secrets import write_private
from controlplane.sandbox.api import Api
from controlplane.sandbox.cluster import ControlPlane
from controlplane.sandbox.pgbouncer import PgBouncer
from controlplane.sandbox.postgresql import PostgreSQL
from controlplane.sandbox.relay import Relay
from controlplane.sandbox.servers import Servers
from controlplane.sandbox.state import State
from controlplane.sandbox.waiting import wait_for

CLUSTER_NAME = "sandbox"
NOT_INHERITED = ("GPUPLANE_", "DATABASE_URL", "REDIS_URL", "DJANGO_", "CELERY_", "PROMETHEUS_MULTIPROC_DIR")


class CommandFailed(StartError):
    """A `gpuplane` command exited with an error. The message holds its output."""


def clean_environment() -> dict[str, str]:
    """Our environment, without anything that could point at a real installation."""
    return {name: value for name, value in os.environ.items() if not name.startswith(NOT_INHERITED)}


class Installation(Servers):
    """Everything is kept in `folder`. On SQLite, a new Installation on the same folder resumes.

    `processes` has web, watch, beat, placement, worker, redis and perhaps postgresql. With
    `replicas={"placement": 2}` it also has placement-2. Each web replica has ports of its own, listed
    in `urls`, and the cluster calls the first. With a `cluster`, that is enrolled in `mode` as `sandbox`.
    With `pgbouncer`, the database is PostgreSQL behind a PgBouncer. With `relayed`, gpuplane and its cluster
    call each other through `relays`, which are named after whom they lead to: apiserver and admission.
    """

    def __init__(
        self,
        folder: Path,
        cluster: ControlPlane | None = None,
        *,
        mode: str = "enforce",
        postgresql: bool = False,
        pgbouncer: bool = False,
        relayed: bool = False,
        env: Mapping[str, str] | None = None,
        replicas: Mapping[str, int] | None = None,
        port: int | None = None,
    ) -> None:
        self.folder = folder.absolute()
        self.state_dir = self.folder / "gpuplane"
        self.cluster = cluster
        self._mode = mode
        self._state = State(self.folder)
        replicas = dict.fromkeys(ROLES, 1) | dict(replicas or {})
        self._ports = {
            name: (
                port if port and name == "web" else self._state.port(name),
                self._state.port(f"{name} admission"),
            )
            for name in _replica_names("web", max(replicas["web"], 1))
        }
        self.urls = [f"http://{LOOPBACK}:{web}" for web, _ in self._ports.values()]
        self.url = self.urls[0]
        admission = self._ports["web"][1]
        self.relays: dict[str, Relay] = {}
        if cluster and relayed:
            for name, target in {"apiserver": urlsplit(cluster.url).port, "admission": admission}.items():
                assert target
                self.relays[name] = Relay(self._state.port(f"relay to {name}"), target)
            admission = self.relays["admission"].port
        redis, redis_url = private_redis(
            programs.find("redis-server"),
            self.folder,
            self._state.port("redis"),
            self._state.password("redis"),
        )
        self.postgresql = PostgreSQL(self._log("postgresql")) if postgresql or pgbouncer else None
        self.pgbouncer = (
            PgBouncer(self.postgresql, self._log("pgbouncer")) if self.postgresql and pgbouncer else None
        )
        self._databases = [server for server in (self.postgresql, self.pgbouncer) if server]
        self._stores = [redis, *(server.process for server in self._databases)]
        self.env = {
            **clean_environment(),
            "GPUPLANE_STATE_DIR": str(self.state_dir),
            "GPUPLANE_URL": self.url,
            "GPUPLANE_ADMISSION_URL": f"https://{LOOPBACK}:{admission}",
            "GPUPLANE_WEB_WORKERS": "1",
            "REDIS_URL": redis_url,
            **self._binds("web"),
            **({"DATABASE_URL": self._databases[-1].url()} if self._databases else {}),
            **(env or {}),
        }
        self.roles = [
            self._role(role, name) for role, count in replicas.items() for name in _replica_names(role, count)
        ]
        self.processes = {process.name: process for process in (*self._stores, *self.roles)}

    def start(self) -> None:
        """Start whatever is not running, and on the first run enrol the cluster."""
        for server in (*self._databases, *self.relays.values()):
            server.start()
        start_all(self._stores)
        self.manage("init")
        for process in self.roles:
            process.launch()
        token = self._state.keep("hoster token", lambda: self.manage("token", "sandbox").strip())
        self.api = Api(self.url, token)
        start_all(self.roles)
        if self.cluster and not self._state.get("enrolled"):
            self.enrol(self.cluster, CLUSTER_NAME, self._mode)
            self._state.set("enrolled", True)

    def stop(self) -> None:
        stop_all(self.roles)
        stop_all(self._stores)
        for server in (*self._databases, *self.relays.values()):
            server.stop()

    def enrol(self, cluster: ControlPlane, name: str, mode: str = "enforce") -> None:
        self.manage("cluster", "add", name, "--kubeconfig", self._kubeconfig_for(cluster), "--mode", mode)
        if mode == "enforce":
            wait_for(
                lambda: cluster.kube.get("ValidatingAdmissionPolicyBinding", "gpuplane-binding"),
                "the policies",
            )

    def run(
        self, *arguments: str | Path, stdin: str = "", env: Mapping[str, str] | None = None
    ) -> subprocess.CompletedProcess[str]:
        """Run `gpuplane ARGUMENTS` with this installation's settings."""
        return subprocess.run(
            gpuplane_command(*arguments),
            env={**self.env, **(env or {})},
            input=stdin,
            capture_output=True,
            text=True,
            timeout=300,
        )

    def manage(self, *arguments: str | Path, stdin: str = "", env: Mapping[str, str] | None = None) -> str:
        """Like `run`, but returns what the command printed, and raises if it failed."""
        done = self.run(*arguments, stdin=stdin, env=env)
        if done.returncode:
            raise CommandFailed(f"`gpuplane {arguments[0]}` failed:\n{done.stdout}{done.stderr}")
        return done.stdout

    def serve(self) -> tuple[Process, str]:
        """`gpuplane serve` on the same state and stores, not yet started, and its URL. The caller stops it."""
        web, _ = self._ports["serve"] = self._state.port("serve"), self._state.port("serve admission")
        process = Process(
            "serve", gpuplane_command("serve"), self.env | self._binds("serve"), self._log("serve")
        )
        process.is_ready = partial(self._is_web_ready, "serve")
        return process, f"http://{LOOPBACK}:{web}"

    def client(self, token: str) -> Api:
        return Api(self.url, token)

    @property
    def metrics_token(self) -> str:
        name = "GPUPLANE_METRICS_TOKEN"
        return self.env.get(name) or (self.state_dir / "secrets" / name).read_text().strip()

    def _kubeconfig_for(self, cluster: ControlPlane) -> Path:
        if not (self.relays and cluster is self.cluster):
            return cluster.kubeconfig
        path, url = self.folder / "relayed.kubeconfig", f"https://{LOOPBACK}:{self.relays['apiserver'].port}"
        write_private(path, cluster.kubeconfig.read_text().replace(cluster.url, url))
        return path

    def _log(self, name: str) -> Path:
        return self.folder / "logs" / f"{name}.log"

    def _binds(self, name: str) -> dict[str, str]:
        web, admission = self._ports[name]
        return {"GPUPLANE_BIND": f"{LOOPBACK}:{web}", "GPUPLANE_ADMISSION_BIND": f"{LOOPBACK}:{admission}"}

    def _is_web_ready(self, name: str) -> bool:
        web, admission = self._ports[name]
        return is_web_ready((LOOPBACK, web), (LOOPBACK, admission))

    def _role(self, role: str, name: str) -> Process:
        process = Process(name, gpuplane_command(*ROLES[role]), self.env, self._log(name))
        if role == "web":
            process.is_ready = partial(self._is_web_ready, name)
            if name != role:
                process.env = self.env | self._binds(name)
        return process


def _replica_names(role: str, count: int) -> list[str]:
    return [role if number == 1 else f"{role}-{number}" for number in range(1, count + 1)]
