"""A containerd that suits the cluster's version, set up for the kubelet and for GPUs."""

from __future__ import annotations

import re

import host
import nvidia_toolkit
import packages

FIRST_WITH_CDI = (1, 7)
CONFIG = "/etc/containerd/config.toml"


def set_up(kubernetes_minor: int) -> None:
    # Kubernetes 1.36 is the last that supports containerd 1.
    needed = (2, 0) if kubernetes_minor > 36 else FIRST_WITH_CDI if nvidia_toolkit.is_installed() else (1, 6)
    keep_the_images_config()
    if installed() < needed:
        install(max(needed, FIRST_WITH_CDI))
        if installed() < needed:
            raise SystemExit("An older containerd of the image's own hides the one that was installed.")
    host.write(CONFIG, configured(host.run("containerd", "config", "default")))
    if nvidia_toolkit.is_installed():
        host.run("nvidia-ctk", "runtime", "configure", "--runtime=containerd", "--set-as-default")
    host.run("systemctl", "restart", "containerd")


def keep_the_images_config() -> None:
    config, original = host.path(CONFIG), host.path(f"{CONFIG}.original")
    if config.exists() and not original.exists():
        # With its mode, since it may hold a registry's password.
        host.write(f"{CONFIG}.original", config.read_text(), config.stat().st_mode & 0o777)


def installed() -> tuple[int, ...]:
    return version_in(host.run("containerd", "--version")) if host.has("containerd") else ()


def install(least: tuple[int, ...]) -> None:
    packages.refresh()
    for name in ("containerd.io", "containerd"):
        candidate = re.search("Candidate: .*", host.run("apt-cache", "policy", name))
        if candidate and version_in(candidate[0]) >= least:
            packages.install(name)
            return
    docker = f"https://download.docker.com/linux/{host.release('ID')}"
    packages.add_repository(
        "containerd", f"{docker}/gpg", f"{docker} {host.release('VERSION_CODENAME')} stable"
    )
    packages.install("containerd.io")


def version_in(text: str) -> tuple[int, ...]:
    found = re.search(r"(\d+)\.(\d+)", text)
    return tuple(map(int, found.groups())) if found else ()


def configured(default: str) -> str:
    # Some versions leave SystemdCgroup out of their defaults.
    config = re.sub(r" *SystemdCgroup = \w+\n", "", default + "\n")
    config = config.replace(".runc.options]\n", ".runc.options]\nSystemdCgroup = true\n")
    # Debian's build looks in a folder of its own, where no network plugin installs itself.
    config = config.replace("/usr/lib/cni", "/opt/cni/bin")
    return config.replace("enable_cdi = false", "enable_cdi = true")
