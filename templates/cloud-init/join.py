"""Runs once on a new machine, as root: mounts its volumes, readies its GPUs and joins the cluster.

This file is the same for every machine. All that differs is data in machine.json, and no
shell ever reads it.
"""

import json
import os
import platform
import shutil
import subprocess
import time
from pathlib import Path

ROOT = Path("/")
SETTINGS = "etc/gpuplane/machine.json"
NVIDIA_REPOSITORY = "https://developer.download.nvidia.com/compute/cuda/repos"
# NVIDIA's open kernel modules start with the Turing generation.
BEFORE_TURING = ("K80", "M60", "V100")


def run(*command: str, attempts: int = 1, **environment: str) -> str:
    print("gpuplane:", *command, flush=True)
    env = {**os.environ, "DEBIAN_FRONTEND": "noninteractive", **environment}
    for remaining in reversed(range(attempts)):
        result = subprocess.run(command, env=env, stdout=subprocess.PIPE, text=True, check=not remaining)
        if result.returncode == 0:
            break
        time.sleep(10)
    return result.stdout.strip()


def write(path: str, text: str, mode: int = 0o644) -> None:
    target = ROOT / path
    target.parent.mkdir(parents=True, exist_ok=True)
    target.touch(mode)
    target.write_text(text)


def download(url: str, path: str) -> None:
    run("curl", "-fsSL", "--create-dirs", "--max-time", "300", "-o", path, url, attempts=5)


def install(*packages: str) -> None:
    # A new machine's own updates hold apt's lock for a while.
    run("apt-get", "update", attempts=12)
    run("apt-get", "install", "-y", "-o", "DPkg::Lock::Timeout=300", *packages, attempts=3)


def find_disk(device: str) -> str:
    """EC2 shows /dev/sdf as /dev/xvdf, or as an NVMe disk that has "sdf" in its vendor data."""
    for _ in range(120):
        for path in (device, device.replace("/dev/sd", "/dev/xvd")):
            if (ROOT / path.lstrip("/")).exists():
                return path
        for disk in ROOT.glob("dev/nvme*n1") if device.startswith("/dev/sd") else ():
            if not shutil.which("nvme"):
                install("nvme-cli")
            identity = subprocess.check_output(["nvme", "id-ctrl", "-b", f"/dev/{disk.name}"])
            if identity[3072:3104].strip(b" \0").split(b"/")[-1] == Path(device).name.encode():
                return f"/dev/{disk.name}"
        time.sleep(5)
    raise SystemExit(f"The volume {device} was never attached.")


def mount(volume: dict) -> None:
    disk, filesystem = find_disk(volume["device"]), volume["filesystem"]
    if not shutil.which(f"mkfs.{filesystem}"):
        install({"ext4": "e2fsprogs", "xfs": "xfsprogs"}[filesystem])
    if not run("lsblk", "-no", "FSTYPE", disk):
        run(f"mkfs.{filesystem}", disk)
    uuid = run("blkid", "-s", "UUID", "-o", "value", disk)
    with (ROOT / "etc/fstab").open("a") as fstab:
        fstab.write(f"UUID={uuid} {volume['mount_path']} {filesystem} defaults,nofail 0 2\n")
    run("mkdir", "-p", volume["mount_path"])
    run("mount", volume["mount_path"])


def install_nvidia(machine: dict) -> None:
    driver = "cuda-drivers" if machine["gpu_model"] in BEFORE_TURING else "nvidia-open"
    packages = [] if shutil.which("nvidia-smi") else [f"linux-headers-{platform.release()}", driver]
    if not shutil.which("nvidia-ctk"):
        packages.append("nvidia-container-toolkit")
    if packages:
        lines = (ROOT / "etc/os-release").read_text().splitlines()
        release = dict(line.replace('"', "").split("=", 1) for line in lines if "=" in line)
        if machine["distribution"] == "debian":
            source = f"deb http://deb.debian.org/debian {release['VERSION_CODENAME']} contrib\n"
            write("etc/apt/sources.list.d/contrib.list", source)
        system = machine["distribution"] + release["VERSION_ID"].replace(".", "")
        cpu = "sbsa" if platform.machine() == "aarch64" else "x86_64"
        download(f"{NVIDIA_REPOSITORY}/{system}/{cpu}/cuda-keyring_1.1-1_all.deb", "/run/cuda-keyring.deb")
        install("/run/cuda-keyring.deb")
        install(*packages)
    if driver in packages and (ROOT / "sys/module/nouveau").exists():
        run("modprobe", "-r", "nouveau")
    run("nvidia-smi", attempts=6)


def install_amd(machine: dict) -> None:
    if (ROOT / "dev/kfd").exists():
        return
    if machine["distribution"] == "ubuntu":
        install(f"linux-modules-extra-{platform.release()}", "linux-firmware")
    else:
        install("firmware-amd-graphics")
    run("modprobe", "amdgpu")


def join_with_kubeadm(machine: dict, kubelet: dict) -> None:
    minor = int(machine["version"].split(".")[1])
    if not shutil.which("kubeadm"):
        repository, key = f"https://pkgs.k8s.io/core:/stable:/v1.{minor}/deb/", "/etc/apt/keyrings/k8s.asc"
        download(f"{repository}Release.key", key)
        write("etc/apt/sources.list.d/kubernetes.list", f"deb [signed-by={key}] {repository} /\n")
        install("kubelet", "kubeadm", *([] if shutil.which("containerd") else ["containerd"]))
        run("apt-mark", "hold", "kubelet", "kubeadm")
    write("etc/modules-load.d/kubernetes.conf", "overlay\nbr_netfilter\n")
    write("etc/sysctl.d/kubernetes.conf", "net.ipv4.ip_forward=1\nnet.bridge.bridge-nf-call-iptables=1\n")
    run("modprobe", "-a", "overlay", "br_netfilter")
    run("sysctl", "--system")
    run("swapoff", "-a")
    runtime = run("containerd", "config", "default")
    write("etc/containerd/config.toml", runtime.replace("SystemdCgroup = false", "SystemdCgroup = true"))
    if shutil.which("nvidia-ctk"):
        run("nvidia-ctk", "runtime", "configure", "--runtime=containerd", "--set-as-default")
    run("systemctl", "restart", "containerd")
    listed = [{"name": name, "value": value} for name, value in kubelet.items()]
    configuration = {
        "apiVersion": "kubeadm.k8s.io/v1beta4" if minor >= 31 else "kubeadm.k8s.io/v1beta3",
        "kind": "JoinConfiguration",
        "discovery": {
            "bootstrapToken": {
                "apiServerEndpoint": machine["server"],
                "token": machine["token"],
                "caCertHashes": [f"sha256:{machine['ca_hash']}"],
            }
        },
        "nodeRegistration": {
            "name": machine["name"],
            "criSocket": "unix:///run/containerd/containerd.sock",
            "taints": machine["taints"],
            "kubeletExtraArgs": listed if minor >= 31 else kubelet,
        },
    }
    write("etc/gpuplane/kubeadm.json", json.dumps(configuration), 0o600)
    run("kubeadm", "join", "--config", "/etc/gpuplane/kubeadm.json")


def join_with_k3s(machine: dict, kubelet: dict) -> None:
    configuration = {
        "server": f"https://{machine['server']}",
        "token": f"K10{machine['ca_hash']}::{machine['token']}",
        "node-name": machine["name"],
        "node-label": kubelet["node-labels"].split(","),
        "node-taint": [f"{t['key']}={t.get('value', '')}:{t['effect']}" for t in machine["taints"]],
        "kubelet-arg": [f"provider-id={kubelet['provider-id']}"],
    }
    if shutil.which("nvidia-ctk"):
        configuration["default-runtime"] = "nvidia"
    write("etc/rancher/k3s/config.yaml", json.dumps(configuration), 0o600)
    download("https://get.k3s.io", "/run/install-k3s.sh")
    run("sh", "/run/install-k3s.sh", "agent", attempts=3, INSTALL_K3S_VERSION=machine["version"])


def main() -> None:
    machine = json.loads((ROOT / SETTINGS).read_text())
    if not shutil.which("curl"):
        install("curl", "ca-certificates")
    for volume in machine["volumes"]:
        mount(volume)
    if machine["driver"]:
        {"nvidia": install_nvidia, "amd": install_amd}[machine["driver"]](machine)
    instance = json.loads((ROOT / "run/cloud-init/instance-data.json").read_text())["v1"]
    kubelet = {
        "provider-id": machine["provider_id_format"].format(
            instance_id=instance["instance_id"], zone=instance.get("availability_zone")
        ),
        "node-labels": ",".join(f"{key}={value}" for key, value in machine["labels"].items()),
    }
    {"kubeadm": join_with_kubeadm, "k3s": join_with_k3s}[machine["method"]](machine, kubelet)


if __name__ == "__main__":
    main()
