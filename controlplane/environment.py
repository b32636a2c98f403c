"""Settings from the environment, and from the files that `gpuplane serve` keeps in the state folder.

A wrong value is refused by name. One that may hold a password is never repeated.
"""

import os
import re
from ipaddress import IPv4Network, IPv6Network, ip_network
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

import environ
from cryptography.fernet import Fernet
from django.core.exceptions import ImproperlyConfigured
from django.core.mail.message import sanitize_address

from core import redis_clients
from tenants.roles import MemberRole

# Every variable that was looked for, so that a misspelt one can be pointed out.
KNOWN: set[str] = set()
MAIL_PORTS = {"smtp": 25, "smtp+tls": 587, "smtps": 587, "smtp+ssl": 465}


def text(name: str, default: str = "") -> str:
    KNOWN.add(name)
    return os.environ.get(name, "").strip() or default


STATE_DIR = Path(text("GPUPLANE_STATE_DIR", "~/.local/share/gpuplane")).expanduser().absolute()


def secret_path(name: str) -> Path:
    return STATE_DIR / "secrets" / name


def secret(name: str) -> str:
    """The variable, or else the file of that name in the state folder's `secrets/`."""
    try:
        return text(name) or secret_path(name).read_text().strip()
    except FileNotFoundError:
        return ""
    except OSError as error:
        raise ImproperlyConfigured(
            f"Cannot read {secret_path(name)}: {error.strerror}. Is GPUPLANE_STATE_DIR this user's folder?"
        ) from None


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


def currency(name: str, default: str) -> str:
    value = text(name, default)
    if not re.fullmatch("[A-Za-z]{3}", value):
        raise ImproperlyConfigured(f"{name} must be a three-letter code such as {default}, not {value!r}.")
    return value.upper()


def node_conditions(name: str, default: str) -> list[tuple[str, str, str]]:
    """Each as its type, status and reason. The word `none` is an empty list."""
    value, found = text(name, default), []
    for word in words(value) if value.lower() != "none" else ():
        if not (match := re.fullmatch(r"([^=:\s]+)=(True|False|Unknown)(?::(\S+))?", word)):
            raise ImproperlyConfigured(
                f"{name} must list TYPE=STATUS or TYPE=STATUS:REASON, such as GpuXidError=True, not {word!r}."
            )
        found.append((match[1], match[2], match[3] or "*"))
    return found


def networks(name: str) -> list[IPv4Network | IPv6Network]:
    try:
        return [ip_network(word) for word in words(text(name))]
    except ValueError as error:
        raise ImproperlyConfigured(
            f"{name} must list networks, such as 10.1.0.0/16,fd00::/8, but {error}."
        ) from None


def origin(name: str, default: str, *schemes: str) -> str:
    """A URL with a host and no path."""
    value = text(name, default).rstrip("/")
    if not (_is_url(value, *schemes) and re.fullmatch(r"[a-z]+://[^/?#@\s]+", value)):
        forms = " or ".join(f"{scheme}://HOST[:PORT]" for scheme in schemes)
        raise ImproperlyConfigured(f"{name} must be {forms}, with no path.")
    return value


def redis_url(name: str) -> str:
    value = secret(name)
    if value and not _is_url(value, "redis", "rediss"):
        raise ImproperlyConfigured(
            f"{name} must look like redis://:PASSWORD@HOST:6379/0, or rediss:// for TLS."
        )
    try:
        redis_clients.verifying(value)
    except ValueError as error:
        raise ImproperlyConfigured(f"In {name}, {error}.") from None
    return value


def database(name: str) -> dict[str, Any]:
    value = secret(name)
    if not value:
        return {"ENGINE": "django.db.backends.sqlite3", "NAME": str(STATE_DIR / "gpuplane.sqlite3")}
    try:
        is_supported = urlsplit(value).scheme in ("postgresql", "postgres", "sqlite")
        if is_supported and (config := environ.Env.db_url_config(value)).get("NAME") not in (
            None,
            "",
            ":memory:",
        ):
            return dict(config)
    except ValueError:
        pass
    raise ImproperlyConfigured(
        f"{name} must look like postgresql://USER:PASSWORD@HOST:5432/NAME or sqlite:////PATH. "
        "Percent-encode any / ? # or @ in the password."
    )


def fernet_keys(name: str) -> list[str]:
    keys = words(secret(name))
    for position, key in enumerate(keys, 1):
        try:
            Fernet(key)
        except ValueError:
            raise ImproperlyConfigured(
                f"Key {position} in {name} is not a Fernet key. With {name} unset, `gpuplane keys new` prints one."
            ) from None
    return keys


def mail_server(name: str) -> dict[str, Any]:
    """Django's mail settings, or none. Mail holds secret links, so the backend that prints it is not offered."""
    value = secret(name)
    if not value:
        return {}
    if _is_url(value, *MAIL_PORTS) or value.startswith("filemail:////"):
        config = {key: found for key, found in environ.Env.email_url_config(value).items() if found}
        return {"EMAIL_PORT": MAIL_PORTS.get(urlsplit(value).scheme)} | config
    raise ImproperlyConfigured(
        f"{name} must look like smtp+tls://USER:PASSWORD@HOST:587, or start with smtp+ssl://, smtp:// or "
        "filemail:////. Percent-encode any / ? # or @ in the user and the password."
    )


def sender(name: str, default: str) -> str:
    if not (value := text(name)):
        return default
    try:
        if "@" in sanitize_address(value, "utf-8"):
            return value
    except ValueError:
        pass
    raise ImproperlyConfigured(f"{name} must be one address, such as GPUs <gpus@example.com>, not {value!r}.")


def issuer(name: str) -> str:
    value = text(name)
    is_local = _is_url(value, "http") and urlsplit(value).hostname in ("localhost", "127.0.0.1", "::1")
    if value and not ((is_local or _is_url(value, "https")) and re.fullmatch(r"[^?#@\s]+", value)):
        raise ImproperlyConfigured(f"{name} must be https://HOST[/PATH]. Only loopback may use http://.")
    if "/.well-known/" in value:
        raise ImproperlyConfigured(
            f"{name} must be the issuer itself: leave out /.well-known/ and what follows."
        )
    return value


def _mapping(name: str, target: str, form: str) -> list[tuple[str, ...]]:
    """Each word is a claim's value, an equals sign, and what the pattern `target` matches."""
    found = []
    for word in words(text(name)):
        if not (match := re.fullmatch(rf"(.+?)\s*=\s*{target}", word)):
            raise ImproperlyConfigured(f"{name} must list {form}, not {word!r}.")
        found.append(match.groups())
    return found


def staff_mapping(name: str) -> list[tuple[str, ...]]:
    return _mapping(name, "([^=:]+)", "VALUE=GROUP, such as gpu-ops=operator")


def member_mapping(name: str) -> list[tuple[str, ...]]:
    form = f"VALUE=TENANT:ROLE, where the role is one of {', '.join(MemberRole)}"
    return _mapping(name, f"([-a-z0-9]+):({'|'.join(MemberRole)})", form)


def all_or_none(values: dict[str, object]) -> None:
    """By name, settings of which none is any use without the others."""
    missing = [name for name, value in values.items() if not value]
    if 0 < len(missing) < len(values):
        given = next(name for name in values if name not in missing)
        raise ImproperlyConfigured(f"{given} is set, so set {' and '.join(missing)} too.")


def _is_url(value: str, *schemes: str) -> bool:
    try:
        url = urlsplit(value)
        return url.scheme in schemes and bool(url.hostname) and url.port != 0
    except ValueError:
        return False
