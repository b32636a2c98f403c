"""Real programs, fetched from conda-forge into the user's cache when they are first needed."""

import asyncio
import fcntl
import os
import shutil
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from controlplane.processes.process import StartError


@dataclass(frozen=True)
class Group:
    """Programs that are installed together, in a prefix of their own."""

    name: str
    packages: tuple[str, ...]
    programs: tuple[str, ...]


GROUPS = (
    Group(
        "kubernetes-1.34",
        ("kubernetes-server 1.34.*", "kubernetes-client 1.34.*", "etcd"),
        (
            "etcd",
            "kube-apiserver",
            "kube-scheduler",
            "kube-controller-manager",
            "kubectl",
            "kubeadm",
            "kubelet",
        ),
    ),
    Group("redis", ("redis-server",), ("redis-server", "redis-cli")),
    Group("postgresql", ("postgresql",), ("postgres", "initdb", "pg_dump", "pg_restore", "psql")),
    Group("prometheus", ("prometheus",), ("prometheus",)),
    Group("helm", ("kubernetes-helm",), ("helm",)),
)


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "gpuplane"


def find(program: str) -> Path:
    """The program's path, after fetching it if it is not in the cache."""
    group = next(group for group in GROUPS if program in group.programs)
    # PostgreSQL refuses to run as root, and no other user can enter root's home.
    shared = group.name == "postgresql" and os.geteuid() == 0
    prefix = (Path("/var/cache/gpuplane") if shared else cache_folder()) / group.name
    return fetched_once(prefix, lambda folder: asyncio.run(_fetch(group, folder))) / "bin" / program


def fetched_once(prefix: Path, fetch: Callable[[Path], None]) -> Path:
    """Returns `prefix`, which `fetch` fills unless this or another process has done so."""
    complete = prefix / ".complete"
    if not complete.exists():
        prefix.parent.mkdir(parents=True, exist_ok=True)
        with (prefix.parent / f"{prefix.name}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not complete.exists():
                fetch(prefix)
                complete.touch()
    return prefix


async def _fetch(group: Group, prefix: Path) -> None:
    try:
        import rattler
    except ImportError:
        raise StartError(
            f"Fetching {group.name} needs gpuplane's `demo` extra: install gpuplane again with [demo]."
        ) from None
    print(f"Fetching {group.name} from conda-forge into {prefix} (only this once)", file=sys.stderr)
    downloads = prefix.with_name(f"{group.name}.downloads")
    for leftover in (prefix, downloads):
        shutil.rmtree(leftover, ignore_errors=True)
    try:
        records = await rattler.solve(
            ["conda-forge"],
            group.packages,
            gateway=rattler.Gateway(cache_dir=cache_folder() / "repodata"),
            virtual_packages=rattler.VirtualPackage.detect(),
        )
        megabytes = sum(record.size or 0 for record in records) / 1e6
        print(f"  {len(records)} packages, {megabytes:.0f} MB", file=sys.stderr)
        await rattler.install(records, prefix, cache_dir=downloads, show_progress=sys.stderr.isatty())
    except Exception as error:  # rattler's errors share no base class.
        raise StartError(f"Could not fetch {group.name} from conda-forge: {error}") from error
    finally:
        shutil.rmtree(downloads, ignore_errors=True)
