"""AMD's driver, which comes with the kernel."""

import host
import packages


def install() -> None:
    if drives_a_gpu():
        return
    packages.need_kernel_module("amdgpu")
    if host.release("ID") == "ubuntu":
        packages.install("linux-firmware")
    else:
        packages.add_debian_component(
            "non-free" if host.release("VERSION_ID") == "11" else "non-free-firmware"
        )
        packages.install("firmware-amd-graphics")
    # If it was loaded before its firmware was there, it has given the GPUs up.
    host.run("modprobe", "-r", "amdgpu")
    host.run("modprobe", "amdgpu")
    if not drives_a_gpu():
        raise SystemExit("The kernel's amdgpu took no GPU: see dmesg. Use an image with AMD's own driver.")


def drives_a_gpu() -> bool:
    return any(host.path("/sys/bus/pci/drivers/amdgpu").glob("*:*"))
