"""The secrets that a first run makes, kept as files that only their owner can read."""

import os
import secrets
from collections.abc import Callable
from pathlib import Path

from cryptography.fernet import Fernet

from controlplane.environment import secret, secret_path

MAKERS: dict[str, Callable[[], str]] = {
    "GPUPLANE_SECRET_KEY": lambda: secrets.token_urlsafe(50),
    "GPUPLANE_ENCRYPTION_KEYS": lambda: Fernet.generate_key().decode(),
    "GPUPLANE_METRICS_TOKEN": lambda: secrets.token_urlsafe(32),
}


def write_private(path: Path, content: str) -> None:
    """Replace the file in one step, with mode 0600 from its first byte."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    with os.fdopen(os.open(draft, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write(content)
        file.flush()
        os.fsync(file.fileno())
    draft.replace(path)


def make_missing_secrets() -> list[str]:
    """Returns the names of those it made."""
    missing = [name for name in MAKERS if not secret(name)]
    for name in missing:
        write_private(secret_path(name), MAKERS[name]() + "\n")
    return missing
