"""`gpuplane demo`, run as a user runs it."""

import json
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path

import pytest

from controlplane.processes import programs
from controlplane.processes.process import Process
from controlplane.processes.roles import gpuplane_command
from controlplane.sandbox.api import Api
from controlplane.sandbox.installation import clean_environment
from controlplane.sandbox.kube import Kube


class Demo:
    """`summary` is demo.json, and `printed` is what the command wrote."""

    def __init__(self, folder, process):
        self.folder = folder
        self.process = process
        self.summary = json.loads((folder / "demo.json").read_text())
        self.url = self.summary["url"]
        self.api = Api(self.url, self.summary["hoster_token"])
        self.printed = process.log.read_text()

    @cached_property
    def kube(self):
        return Kube(Path(self.summary["kubeconfig"]))

    def tenant(self, name):
        """The API as `acme`, `globex` or `hooli` sees it."""
        return Api(self.url, self.summary["tenant_tokens"][name])


@contextmanager
def running_demo(folder, *options, command=None, env=None, **popen_options):
    # Fetched first, so that a slow download does not count as a slow start.
    for program in ("etcd", "redis-server"):
        programs.find(program)
    process = Process(
        "demo",
        [*(command or gpuplane_command()), "demo", f"--state={folder}", "--port=0", *options],
        env or clean_environment(),
        folder / "logs" / "demo.log",
        is_ready=(folder / "demo.json").exists,
        popen_options=popen_options,
    )
    try:
        process.start()
        yield Demo(folder, process)
    finally:
        process.stop()


@pytest.fixture(scope="session")
def demo(sandbox_folder):
    """The example hoster, shared by every test that uses it: add to it, and leave what is there."""
    with running_demo(sandbox_folder("demo")) as running:
        yield running
