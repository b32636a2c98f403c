"""Settings from the environment, and from the files that `gpuplane serve` keeps in the state folder."""

import os
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

STATE_DIR = Path(os.environ.get("GPUPLANE_STATE_DIR") or "~/.local/share/gpuplane").expanduser().absolute()


def text(name: str, default: str = "") -> str:
    return os.environ.get(name, "").strip() or default


def secret(name: str) -> str:
    """The variable, or else the file of that name in the state folder's `secrets/`."""
    path = STATE_DIR / "secrets" / name
    return text(name) or (path.read_text().strip() if path.exists() else "")


def words(value: str) -> list[str]:
    return [word.strip() for word in value.split(",") if word.strip()]


def number(name: str, default: int, *, least: int = 0) -> int:
    value = text(name, str(default))
    if not (value.isascii() and value.isdigit() and int(value) >= least):
        raise ImproperlyConfigured(f"{name} must be a whole number of at least {least}, not {value!r}.")
    return int(value)


def address(name: str, default: str) -> tuple[str, int]:
    value = text(name, default)
    host, _, port = value.rpartition(":")
    if not (host and port.isascii() and port.isdigit() and 0 < int(port) < 65536):
        raise ImproperlyConfigured(f"{name} must be HOST:PORT, such as {default}, not {value!r}.")
    return host.strip("[]"), int(port)


def choice(name: str, *options: str) -> str:
    """One of `options`; the first is the default."""
    value = text(name, options[0]).lower()
    if value not in options:
        raise ImproperlyConfigured(f"{name} must be one of {', '.join(options)}, not {value!r}.")
    return value
