"""An operator's kubeconfig. It is used once, to make gpuplane's own account, and never stored."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, load_kube_config, load_kube_config_from_dict

from clusters.kube import Kube
from clusters.matching import Json
from tenants.errors import Invalid

# Anything else could run a program or read a file on the server.
_SAFE_FIELDS = {
    "cluster": {"server", "certificate-authority-data", "insecure-skip-tls-verify", "tls-server-name"},
    "user": {"token", "client-certificate-data", "client-key-data"},
}
_IGNORED_FIELDS = {"extensions", "disable-compression"}
_UNREADABLE = (ConfigException, yaml.YAMLError, OSError, ValueError, TypeError, AttributeError, LookupError)


@contextmanager
def from_file(path: str | None, context: str | None = None) -> Iterator[Kube]:
    """The operator's own file, trusted as kubectl trusts it: exec plugins run."""
    configuration = Configuration()
    try:
        load_kube_config(path, context, configuration, persist_config=False)
    except _UNREADABLE as error:
        # A YAML error quotes the line, which may hold a token.
        cause = "it is not valid YAML" if isinstance(error, yaml.YAMLError) else error
        raise Invalid("kubeconfig", f"Can't use {path or 'the default kubeconfig'}: {cause}") from None
    yield Kube(configuration)


@contextmanager
def from_text(text: str) -> Iterator[Kube]:
    """A kubeconfig that came over HTTP. Only embedded credentials are accepted."""
    config = _current(_parse(text))
    configuration = Configuration()
    with tempfile.TemporaryDirectory() as folder:
        try:
            load_kube_config_from_dict(
                config, None, configuration, persist_config=False, temp_file_path=folder
            )
        except _UNREADABLE:
            raise Invalid("kubeconfig", "Its certificate or key data is not valid base64.") from None
        yield Kube(configuration)


def _parse(text: str) -> Json:
    try:
        config = yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError):
        raise Invalid("kubeconfig", "This is not valid YAML.") from None
    if not isinstance(config, dict):
        raise Invalid("kubeconfig", "This is not a kubeconfig.")
    return config


def _current(config: Json) -> Json:
    """A new kubeconfig that holds the current context's safe fields and nothing else."""
    context = _entry(config, "context", config.get("current-context"))
    parts = {kind: _safe(kind, _entry(config, kind, context.get(kind))) for kind in _SAFE_FIELDS}
    cluster, user = parts["cluster"], parts["user"]
    if not cluster.get("server", "").startswith("https://"):
        raise Invalid("kubeconfig", "Its cluster needs a server that starts with https://.")
    if not user or not user.get("token", "").isprintable():
        raise Invalid("kubeconfig", "Its user needs a token on one line, or an embedded client certificate.")
    cluster["insecure-skip-tls-verify"] = cluster.get("insecure-skip-tls-verify", "").lower() == "true"
    parts["context"] = {"cluster": "only", "user": "only"}
    return {"current-context": "only"} | {f"{k}s": [{"name": "only", k: part}] for k, part in parts.items()}


def _entry(config: Json, kind: str, name: Any) -> Json:
    entries = config.get(f"{kind}s")
    entries = [e for e in entries if isinstance(e, dict)] if isinstance(entries, list) else []
    found = [entry for entry in entries if not name or entry.get("name") == name]
    if len(found) != 1 or not isinstance(found[0].get(kind), dict):
        wanted = f"the {kind} {name!r}" if name else f"which {kind} to use"
        raise Invalid("kubeconfig", f"Can't find {wanted}. Paste `kubectl config view --minify --flatten`.")
    return dict(found[0][kind])


def _safe(kind: str, entry: Json) -> Json:
    fields = {field: value for field, value in entry.items() if field not in _IGNORED_FIELDS}
    for field, value in fields.items():
        if field not in _SAFE_FIELDS[kind]:
            raise Invalid(
                "kubeconfig",
                f"Its {kind} uses {field!r}, which a pasted kubeconfig may not. Paste the output of "
                "`kubectl config view --minify --flatten`, or run `gpuplane cluster add` with the file.",
            )
        if not isinstance(value, str):
            raise Invalid("kubeconfig", f"Its {kind}'s {field} must be text.")
    return {field: value.strip() for field, value in fields.items()}
