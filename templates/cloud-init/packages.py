"""Downloads, and apt's repositories and packages."""

import platform

import host

APT_OPTIONS = ("-y", "-o", "DPkg::Lock::Timeout=300", "-o", "Dpkg::Options::=--force-confold")


def download(url: str, path: str) -> None:
    if not host.has("curl"):
        install("curl", "ca-certificates")
    host.run("curl", "-fsSL", "--create-dirs", "--max-time", "300", "-o", path, url, attempts=5)


def refresh() -> None:
    # A new machine's own updates hold apt's lock for a while.
    host.run("apt-get", "update", attempts=12)


def install(*names: str) -> None:
    if names:
        refresh()
        host.run("apt-get", "install", *APT_OPTIONS, *names, attempts=3)


def add_repository(name: str, key_url: str, source: str) -> None:
    key = f"/etc/apt/keyrings/{name}.asc"
    download(key_url, key)
    host.write(f"/etc/apt/sources.list.d/{name}.list", f"deb [signed-by={key}] {source}\n")


def add_debian_component(component: str) -> None:
    source = f"deb http://deb.debian.org/debian {host.release('VERSION_CODENAME')} {component}\n"
    # It must sort before debian.sources: apt refuses a source without a key after the same one with a key.
    host.write(f"/etc/apt/sources.list.d/component-{component}.list", source)


def need_kernel_module(name: str) -> None:
    if host.run("modinfo", "-n", name, check=False):
        return
    if host.release("ID") != "ubuntu":
        raise SystemExit(f"The kernel {platform.release()} has no {name}. Use an image with a full kernel.")
    install(f"linux-modules-extra-{platform.release()}")
