"""Debian root file systems, made with mmdebstrap and kept in the user's cache."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from controlplane.processes import programs
from controlplane.processes.process import output_of


def root_archive(release: str, packages: Sequence[str]) -> Path:
    """A tar file of a minimal system with these packages."""
    recipe = ["--variant=minbase", f"--include={','.join(packages)}", release]

    def make(folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        output_of("mmdebstrap", *recipe, folder / "root.tar", timeout=1800)

    digest = hashlib.sha256(" ".join(recipe).encode()).hexdigest()[:12]
    return (
        programs.fetched_once(programs.cache_folder() / "debian" / f"{release}-{digest}", make) / "root.tar"
    )
