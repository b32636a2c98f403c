"""The processes that make up gpuplane, and the command that runs each."""

from pathlib import Path

from controlplane.processes.process import python_module

ROLES = {
    "web": ("web",),
    "watch": ("watch",),
    "beat": ("beat",),
    "placement": ("worker", "--queue", "placement"),
    "worker": ("worker", "--queue", "default"),
}


def gpuplane_command(*arguments: str | Path) -> list[str | Path]:
    return python_module("controlplane", *arguments)
