"""Debian root file systems, made with mmdebstrap and kept in the user's cache."""

import hashlib
import subprocess
from collections.abc import Sequence
from pathlib import Path

from controlplane.processes import programs
from controlplane.processes.process import StartError


def run(*command: str | Path, timeout: float = 1800) -> str:
    done = subprocess.run(command, capture_output=True, text=True, timeout=timeout)
    if done.returncode:
        raise StartError(f"{Path(command[0]).name} failed:\n{done.stdout[-2000:]}{done.stderr[-4000:]}")
    return done.stdout


def root_archive(release: str, packages: Sequence[str]) -> Path:
    """A tar file of a minimal system with these packages."""
    recipe = ["--variant=minbase", f"--include={','.join(packages)}", release]
    digest = hashlib.sha256(" ".join(recipe).encode()).hexdigest()[:12]
    archive = programs.cache_folder() / "debian" / f"{release}-{digest}.tar"
    if not archive.exists():
        archive.parent.mkdir(parents=True, exist_ok=True)
        draft = archive.with_suffix(".draft")
        run("mmdebstrap", "--format=tar", *recipe, draft)
        draft.replace(archive)
    return archive
