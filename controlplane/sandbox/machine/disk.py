"""The image that guests boot: Debian with what a machine would otherwise download, since a guest can't."""

import hashlib
import json
import shutil
from dataclasses import dataclass
from pathlib import Path

from controlplane.processes import programs
from controlplane.processes.process import output_of
from controlplane.sandbox import manifests
from controlplane.sandbox.machine import debian
from core.archives import tar_of

RELEASE = "trixie"
PACKAGES = (
    *("linux-image-cloud-amd64", "systemd-sysv", "udev", "dbus", "kmod", "procps", "iproute2", "e2fsprogs"),
    *("cloud-init", "curl", "ca-certificates", "qemu-guest-agent"),
    *("containerd", "runc", "containernetworking-plugins", "conntrack", "iptables"),
    *("busybox-static", "python3-grpcio"),
)
# Copied over the root as they are.
OWN_FILES = Path(__file__).with_name("root")
UNITS = ("systemd-networkd", "kubelet", "import-images", "stand-in-device-plugin")
# A process 1 gets only the signals that it handles.
UNTIL_SIGTERM = ["sh", "-c", "trap 'exit 143' TERM; sleep 86400 & wait"]


@dataclass(frozen=True)
class Disk:
    image: Path
    kernel: Path
    initrd: Path


def build(folder: Path) -> Disk:
    root, disk = folder / "root", Disk(folder / "root.ext4", folder / "vmlinuz", folder / "initrd.img")
    root.mkdir(parents=True)
    output_of("tar", "--extract", "--file", debian.root_archive(RELEASE, PACKAGES), "--directory", root)
    shutil.copytree(OWN_FILES, root, dirs_exist_ok=True)
    for program in ("kubeadm", "kubelet"):
        shutil.copy(programs.find(program), root / "usr/bin")
    shutil.copy(Path(__file__).with_name("device_plugin.py"), root / "opt")
    # Where a cluster's network plugin would install them, which is not where Debian does.
    (root / "opt/cni").mkdir()
    (root / "usr/lib/cni").rename(root / "opt/cni/bin")
    (root / "opt/workload.tar").write_bytes(_container_image((root / "usr/bin/busybox").read_bytes()))
    output_of("chroot", root, "systemctl", "enable", *UNITS)
    for part in (disk.kernel, disk.initrd):
        shutil.copy(root / part.name, part)
    output_of("mkfs.ext4", "-q", "-d", root, disk.image, "8G")
    shutil.rmtree(root)
    return disk


def _container_image(busybox: bytes) -> bytes:
    """The image that the sandbox's manifests name, in the format of `docker save`."""
    layer = tar_of({"bin/sh": busybox}, mode=0o755)
    configuration = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Entrypoint": UNTIL_SIGTERM, "Env": ["PATH=/bin"]},
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [manifests.IMAGE], "Layers": ["layer.tar"]}]
    documents = {"config.json": configuration, "manifest.json": manifest}
    return tar_of(
        {"layer.tar": layer} | {name: json.dumps(body).encode() for name, body in documents.items()}
    )
