"""The DigitalOcean stand-in, as a process whose droplets join a sandbox cluster."""

from pathlib import Path

from controlplane.processes.ports import LOOPBACK, is_listening
from controlplane.processes.process import Process, python_module
from controlplane.sandbox.cluster import ControlPlane
from controlplane.sandbox.installation import clean_environment
from controlplane.sandbox.state import State


def cloud_stand_in(cluster: ControlPlane, folder: Path) -> tuple[Process, dict[str, str]]:
    """The process, not yet started, and the fields of a cloud credential for it. It resumes from `folder`."""
    state = State(folder / "cloud")
    port, token = state.port("cloud"), state.password("cloud")
    options = [f"--port={port}", f"--state={folder / 'cloud'}", f"--kubeconfig={cluster.kubeconfig}"]
    process = Process(
        "cloud",
        python_module("controlplane.sandbox.digitalocean", *options),
        clean_environment() | {"STAND_IN_TOKEN": token},
        folder / "logs" / "cloud.log",
        is_ready=lambda: is_listening(port),
    )
    return process, {"provider": "digitalocean", "endpoint": f"http://{LOOPBACK}:{port}", "token": token}
