"""NVIDIA's driver, and the services without which GPUs behind an NVSwitch can't run CUDA."""

import platform
import re
import time

import host
import packages

REPOSITORIES = "https://developer.download.nvidia.com/compute/cuda/repos"
# The open kernel modules start with Turing, and 580 is the last driver for anything older.
BEFORE_TURING = ("M60", "P4", "P40", "P100", "V100")


def install(gpu_model: str, gpus: int) -> None:
    if not host.has("nvidia-smi"):
        install_driver(gpu_model, gpus)
    if not host.has("nvidia-ctk"):
        install_from_nvidia("nvidia-container-toolkit")
    version = host.run("nvidia-smi", "--query-gpu=driver_version", "--format=csv,noheader", attempts=6)
    is_nvlink5 = has_nvlink5_bridge()
    if is_nvlink5:
        prepare_subnet_manager()
    if is_nvlink5 or any(host.path("/proc/driver/nvidia-nvswitch/devices").glob("*")):
        start_fabric_manager(version.split()[0])
    await_fabric()


def install_driver(gpu_model: str, gpus: int) -> None:
    if gpus == 1 and platform.machine() == "x86_64":
        # One GPU of a bigger board would wait for switches that the machine doesn't have.
        host.write("/etc/modprobe.d/lone-gpu.conf", "options nvidia NVreg_NvLinkDisable=1\n")
    if host.release("ID") == "debian":
        packages.add_debian_component("contrib")
    driver = "nvidia-open"
    if gpu_model in BEFORE_TURING:
        install_from_nvidia("nvidia-driver-pinning-580")
        driver = "cuda-drivers-580"
    install_from_nvidia(f"linux-headers-{platform.release()}", driver)
    if host.path("/sys/module/nouveau").exists():
        host.run("modprobe", "-r", "nouveau")


def install_from_nvidia(*names: str) -> None:
    keyring = "/run/cuda-keyring.deb"
    if not host.path(keyring).exists():
        system = host.release("ID") + host.release("VERSION_ID").replace(".", "")
        cpu = "sbsa" if platform.machine() == "aarch64" else "x86_64"
        packages.download(f"{REPOSITORIES}/{system}/{cpu}/cuda-keyring_1.1-1_all.deb", keyring)
        packages.install(keyring)
    packages.install(*names)


def has_nvlink5_bridge() -> bool:
    """From Blackwell on, the switches are managed through a Mellanox device, which says so in its product data."""
    return any(
        (data.parent / "vendor").read_text().strip() == "0x15b3" and b"SW_MNG" in data.read_bytes()
        for data in host.path("/sys/bus/pci/devices").glob("*/vpd")
    )


def prepare_subnet_manager() -> None:
    packages.need_kernel_module("ib_umad")
    host.write("/etc/modules-load.d/nvlink.conf", "mlx5_ib\nib_umad\n")
    host.run("modprobe", "-a", "mlx5_ib", "ib_umad")
    if not host.path("/opt/nvidia/nvlsm").exists():
        install_from_nvidia("nvlsm", "infiniband-diags")


def start_fabric_manager(driver_version: str) -> None:
    if not host.has("nv-fabricmanager"):
        branch = int(driver_version.split(".")[0])
        name = "nvidia-fabricmanager" if branch >= 580 else f"nvidia-fabricmanager-{branch}"
        # It runs only with the driver of its own version.
        install_from_nvidia(f"{name}={driver_version}-*")
    host.run("systemctl", "enable", "--now", "nvidia-fabricmanager")


def await_fabric() -> None:
    """Until a GPU has registered with its fabric, nvidia-smi works and CUDA fails with error 802."""
    for _ in range(60):
        fabrics = re.findall(r"Fabric\s+State\s*: (.+)\s+Status\s*: (.+)", host.run("nvidia-smi", "-q"))
        unready = [
            f"{state}, {status}"
            for state, status in fabrics
            if state in ("Not Started", "In Progress") or (state == "Completed" and status != "Success")
        ]
        if not unready:
            return
        time.sleep(5)
    raise SystemExit(f"A GPU's NVLink fabric is still {unready[0]}. See journalctl -u nvidia-fabricmanager.")
