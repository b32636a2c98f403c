"""What a release offers that can't be found by looking at it: bring these lists up to date first."""

import ast
import importlib
import inspect
import pkgutil
import re

from django.db.models import Model

from tests.compatibility.probes import ROOT
from tests.compatibility.probes.surface import APPS

# As docs/contributing.md lists them.
SERVICES = (
    *("core.errors", "tenants.tenancy", "tenants.tokens", "clusters.enrolment", "clusters.namespaces"),
    *("gpus.allocation.devices", "gpus.allocation.ledger", "gpus.allocation.quotas"),
    *("gpus.allocation.quota_checks", "gpus.billing.prices", "gpus.billing.summaries"),
    *("gpus.inventory.classes", "gpus.inventory.cluster_changes", "gpus.inventory.maintenance"),
    *("workers.clouds.credentials", "workers.machines.lifecycle.actions", "workers.machines.pools"),
    "workers.pods.pools",
)
PROVIDERS = ("workers.providers", "workers.providers.interface", "workers.providers.errors")
# These run elsewhere than in a program that uses the sandbox.
PROGRAMS = ("__main__", "demo.past", "machine.device_plugin")
THROWAWAY_KEY = "throwaway" + "0" * 33 + "A="
# A value that is not the default, and where it lands if not under its own name. The others take a number.
SAMPLES = {
    "GPUPLANE_SECRET_KEY": ("throwaway", "SECRET_KEY"),
    "GPUPLANE_ENCRYPTION_KEYS": (f"{THROWAWAY_KEY},{THROWAWAY_KEY}",),
    "GPUPLANE_METRICS_TOKEN": ("throwaway",),
    "DATABASE_URL": ("postgresql://user:throwaway@127.0.0.1:5432/other", "DATABASES", "default", "NAME"),
    "REDIS_URL": ("rediss://:throwaway@127.0.0.1:6379/3",),
    "GPUPLANE_BIND": ("[::1]:9000",),
    "GPUPLANE_URL": ("https://gpus.example",),
    "GPUPLANE_ALLOWED_HOSTS": ("a.example,b.example", "ALLOWED_HOSTS"),
    "GPUPLANE_ADMISSION_BIND": ("127.0.0.1:9443",),
    "GPUPLANE_ADMISSION_URL": ("https://admission.gpuplane.svc",),
    "GPUPLANE_CURRENCY": ("eur",),
    "GPUPLANE_OWN_NAMESPACE": ("other",),
    "GPUPLANE_TENANT_PRIORITY_CLASSES": ("low,high",),
    "GPUPLANE_TENANT_TOLERATION_KEYS": ("a,b",),
    "GPUPLANE_MAX_BODY_BYTES": ("4096", "DATA_UPLOAD_MAX_MEMORY_SIZE"),
    "GPUPLANE_STATE_DIR": ("~/other",),
    "GPUPLANE_LOG_FORMAT": ("json",),
    "GPUPLANE_FAULT_CONDITIONS": ("CardFellOff=True",),
    "GPUPLANE_WEBHOOK_NETWORKS": ("192.0.2.0/24,2001:db8::/32",),
    "EMAIL_URL": ("smtp+tls://user:throwaway@mail.example:587", "GPUPLANE_MAIL"),
    "GPUPLANE_MAIL_FROM": ("GPUs <gpus@example.com>", "DEFAULT_FROM_EMAIL"),
    "GPUPLANE_OIDC_ISSUER": ("https://sign-on.example",),
    "GPUPLANE_OIDC_STAFF": ("ops=operator",),
    "GPUPLANE_OIDC_MEMBERS": ("research=acme:member",),
}
# Single sign-on is set whole or not at all.
SIGN_ON = {
    "GPUPLANE_OIDC_ISSUER": "https://other.example",
    "GPUPLANE_OIDC_CLIENT_ID": "gpuplane",
    "GPUPLANE_OIDC_CLIENT_SECRET": "throwaway",
    "GPUPLANE_OIDC_STAFF": "others=operator",
}


def variables():
    documented = re.findall(r"^\| `([A-Z_]+)` \|", (ROOT / "docs/settings.md").read_text(), re.MULTILINE)
    samples = {name: SAMPLES.get(name, ("7",)) for name in documented}
    return {
        name: {"sample": sample, "path": path or [name]} | ({"needs": SIGN_ON} if "OIDC" in name else {})
        for name, (sample, *path) in samples.items()
    }


def names():
    """The public members of each name of each module."""
    sandbox = importlib.import_module("controlplane.sandbox")
    parts = [part.name for part in pkgutil.walk_packages(sandbox.__path__, "controlplane.sandbox.")]
    found = {module: defined_in(module, constants=False) for module in SERVICES}
    found |= {module: defined_in(module) for module in (*PROVIDERS, *parts) if not module.endswith(PROGRAMS)}
    found |= {f"{app}.models": models_of(f"{app}.models") for app in APPS}
    for module, name in named_by_migrations():
        found.setdefault(module, set()).add(name)
    return {
        module: {name: members(getattr(importlib.import_module(module), name)) for name in sorted(offered)}
        for module, offered in sorted(found.items())
        if offered
    }


def defined_in(module, constants=True):
    imported = importlib.import_module(module)
    # A package offers what it gathers from its modules.
    found = set(imported.__all__) if hasattr(imported, "__path__") and not constants else set()
    for node in ast.parse(inspect.getsource(imported)).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            found.add(node.name)
        elif constants and isinstance(node, ast.Assign | ast.AnnAssign):
            targets = node.targets if isinstance(node, ast.Assign) else [node.target]
            found |= {
                each.id for target in targets for each in ast.walk(target) if isinstance(each, ast.Name)
            }
    return {name for name in found if not name.startswith("_") and name not in ("log", "logger")}


def models_of(module):
    classes = inspect.getmembers(importlib.import_module(module), inspect.isclass)
    return {name for name, each in classes if each.__module__.startswith(module)}


def named_by_migrations():
    for path in ROOT.glob("*/migrations/[0-9]*.py"):
        source = path.read_text()
        for module in re.findall(rf"^import ((?:{'|'.join(APPS)})\.[\w.]+)$", source, re.MULTILINE):
            yield from ((module, name) for name in re.findall(rf"\b{re.escape(module)}\.(\w+)[,(\]]", source))


def members(thing):
    if not inspect.isclass(thing):
        return []
    own = {name for base in thing.__mro__ if base.__module__.startswith(APPS) for name in vars(base)}
    # Django adds these to every model.
    added = r"get_(next|previous)_by_.*|Meta" if issubclass(thing, Model) else ""
    return sorted(name for name in own if not re.fullmatch(f"_.*|{added}", name))
