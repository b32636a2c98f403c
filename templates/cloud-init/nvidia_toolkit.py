"""Keeps NVIDIA's container runtime from giving GPUs to a container that the device plugin gave none."""

import host

SETTINGS = (
    # CUDA images set this variable to "all". With SYS_ADMIN it still works, which the device plugin needs.
    "accept-nvidia-visible-devices-envvar-when-unprivileged=false",
    # Only a mount of the host's /dev/null counts, and without hostPath only the device plugin can ask for one.
    "accept-nvidia-visible-devices-as-volume-mounts=true",
)


def is_installed() -> bool:
    return host.has("nvidia-ctk") or host.has("nvidia-container-runtime")


def restrict() -> None:
    if not is_installed():
        return
    if not host.has("nvidia-ctk"):
        raise SystemExit("This image's NVIDIA container toolkit is too old to be made safe.")
    for setting in SETTINGS:
        host.run("nvidia-ctk", "config", "--in-place", "--set", setting)
