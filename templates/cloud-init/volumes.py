"""Finding, formatting and mounting a data volume."""

import subprocess
import time

import host
import packages


def mount(volume: dict) -> None:
    disk, filesystem = find_disk(volume["device"]), volume["filesystem"]
    if not host.has(f"mkfs.{filesystem}"):
        packages.install({"ext4": "e2fsprogs", "xfs": "xfsprogs"}[filesystem])
    if not host.run("lsblk", "-no", "FSTYPE", disk):
        host.run(f"mkfs.{filesystem}", disk)
    uuid = host.run("blkid", "-s", "UUID", "-o", "value", disk)
    with host.path("/etc/fstab").open("a") as fstab:
        fstab.write(f"UUID={uuid} {volume['mount_path']} {filesystem} defaults,nofail 0 2\n")
    host.run("mkdir", "-p", volume["mount_path"])
    host.run("mount", volume["mount_path"])


def find_disk(device: str) -> str:
    """EC2 shows /dev/sdf as /dev/xvdf, or as an NVMe disk that has "sdf" in its vendor data."""
    for _ in range(120):
        for path in (device, device.replace("/dev/sd", "/dev/xvd")):
            if host.path(path).exists():
                return path
        for disk in host.path("/dev").glob("nvme*n1") if device.startswith("/dev/sd") else ():
            if not host.has("nvme"):
                packages.install("nvme-cli")
            identity = subprocess.check_output(["nvme", "id-ctrl", "-b", f"/dev/{disk.name}"])
            if identity[3072:3104].strip(b" \0").split(b"/")[-1] == device.split("/")[-1].encode():
                return f"/dev/{disk.name}"
        time.sleep(5)
    raise SystemExit(f"The volume {device} was never attached.")
