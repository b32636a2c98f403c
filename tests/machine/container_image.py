"""Builds deploy/Dockerfile with buildah and runs it with podman, with no registry and in a storage of their own."""

import ast
import json
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from controlplane.processes.process import output_of
from controlplane.sandbox.machine import debian
from tests.deploy.chart import DEPLOY

BASE, IMAGE = "localhost/base", "localhost/gpuplane"
# crun refuses a host that has both versions of cgroups.
RUNTIME = "--runtime=runc"
# Both tools' own are above what some hosts allow, even to root.
LIMITS = ("--ulimit=nofile=1024:1024", "--ulimit=nproc=4096:4096")
PIP_SETTINGS = ("index-url", "cert", "proxy", "trusted-host", "timeout", "default-timeout", "retries")


def hosts_pip_settings():
    lines = output_of(sys.executable, "-m", "pip", "config", "list").splitlines()
    found = dict(line.split("=", 1) for line in lines)
    return {
        name: ast.literal_eval(found[f"{section}.{name}"])
        for section in ("global", "install", ":env:")
        for name in PIP_SETTINGS
        if f"{section}.{name}" in found
    }


def pip_secrets(folder):
    """The files for the Dockerfile's secrets, so that its pip reaches the index that this host's does."""
    secrets, settings = {"pip.conf": folder / "pip.conf"}, hosts_pip_settings()
    if "cert" in settings:
        secrets["ca.pem"], settings["cert"] = Path(settings["cert"]).expanduser(), "/run/secrets/ca.pem"
    lines = ["[global]", *(f"{name} = {value}" for name, value in settings.items())]
    secrets["pip.conf"].write_text("\n".join(lines))
    return secrets


class Engine:
    def __init__(self, folder):
        self.folder = folder
        self._storage = [f"--root={folder}/storage", f"--runroot={folder}/run", "--storage-driver=overlay"]
        self.command = [
            *("podman", *self._storage, f"--tmpdir={folder}/podman", RUNTIME),
            *("--cgroup-manager=cgroupfs", "--events-backend=none"),
        ]

    def podman(self, *arguments):
        return output_of(*self.command, *arguments)

    def build(self):
        root = debian.root_archive("bookworm", ["python3", "python3-venv", "ca-certificates"])
        self.podman("import", "--change=ENV PATH=/usr/sbin:/usr/bin:/sbin:/bin", root, BASE)
        output_of(
            *("buildah", *self._storage, "build", RUNTIME, *LIMITS, "--network=host", "--pull-never"),
            *(f"--secret=id={name},src={path}" for name, path in pip_secrets(self.folder).items()),
            *(f"--build-arg=BASE={BASE}", f"--file={DEPLOY / 'Dockerfile'}", f"--tag={IMAGE}", DEPLOY.parent),
            timeout=1800,
        )

    def start(self, arguments, env, *options):
        """On a read-only root with no capabilities, and with only the mounts in `options`."""
        confined = ["--read-only", "--read-only-tmpfs=false", "--cap-drop=ALL"]
        confined.append("--security-opt=no-new-privileges")
        started = self.podman(
            *("run", "--detach", "--pull=never", "--network=host", "--log-driver=k8s-file"),
            *(*LIMITS, *confined, *options),
            *(f"--env={name}={value}" for name, value in env.items()),
            *(IMAGE, *arguments),
        )
        return Container(self, started.strip())

    def remove_containers(self):
        self.podman("rm", "--all", "--force", "--time=0")


@dataclass
class Container:
    engine: Engine
    id: str

    def run(self, *command):
        return subprocess.run(
            [*self.engine.command, "exec", self.id, *command], capture_output=True, text=True, timeout=300
        )

    def output_of(self, *command):
        return self.engine.podman("exec", self.id, *command)

    @property
    def state(self):
        return json.loads(self.engine.podman("inspect", "--format={{json .State}}", self.id))

    @property
    def log(self):
        command = [*self.engine.command, "logs", self.id]
        return subprocess.check_output(command, stderr=subprocess.STDOUT, text=True, timeout=300)

    def signal(self, name):
        self.engine.podman("kill", f"--signal={name}", self.id)

    def exit_code(self):
        """Waits for it."""
        return int(self.engine.podman("wait", self.id))
