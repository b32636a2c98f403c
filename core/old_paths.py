"""The Python names that a release offered, or that its migrations import, by the paths they had then.

Nothing in gpuplane uses these paths. They are served by an import hook, which each package installs.
"""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from types import ModuleType
from typing import Any

# For each old module, where its names are now. `old=new` is a name that has changed too.
MOVED: dict[str, dict[str, str]] = {
    "clusters.enrolment": {
        "clusters.enrolment.registration": "OLDEST_VERSION",
    },
    "controlplane.sandbox.programs": {
        "controlplane.processes.programs": "Group GROUPS cache_folder find",
    },
    "gpus.billing": {
        "gpus.billing.summaries": "GROUPS PLACES Total Row total_of window overlapping summarise grand_total month_of",
    },
    "gpus.classes": {
        "gpus.inventory.classes": "FIXED REACH create update delete purge",
    },
    "gpus.devices": {
        "gpus.allocation.devices": "QUEUED order update release forget hold hold_all move destinations expect_machines",
    },
    "gpus.fleet": {
        "gpus.inventory.maintenance": "DrainEffect devices_on cordon uncordon drain_effect drain retire",
    },
    "gpus.ledger": {
        "gpus.allocation.ledger": "KEEP_JOURNAL Edit editing entries_after prune",
        "clusters.locks": "lock=lock_cluster lock_all=lock_all_clusters",
    },
    "gpus.offboarding": {
        "gpus.inventory.cluster_changes": "holds_in update remove",
    },
    "gpus.prices": {
        "gpus.billing.prices": "create update delete changing",
    },
    "gpus.quotas": {
        "gpus.allocation.quotas": "Standing over=applying_to standings lines_of",
        "gpus.allocation.quota_checks": "check",
        "gpus.allocation.entitlement": "refuse_unless_allowed",
    },
    "gpus.tenancy": {
        "tenants.tenancy": "create_tenant update_tenant delete_tenant",
        "gpus.allocation.quotas": "create_quota update_quota",
    },
    "tenants.encryption": {
        "core.encryption": "WrongKey Sealed EncryptedField",
    },
    "tenants.errors": {
        "core.errors": "Refusal Invalid Forbidden Conflict TooLarge",
    },
    "tenants.fields": {
        "core.fields": "DNS_LABEL validate_name new_id name_field Identified",
    },
    "tenants.tokens": {
        "core.fields": "refuse_past",
    },
    "workers.machines.actions": {
        "workers.machines.lifecycle.actions": "Login delete dismiss retry download_key",
    },
    "workers.machines.pools": {
        "workers.machines.pools.editing": "FIXED QUOTED CURES",
        "workers.machines.circuit_breaker": "NO_CAPACITY_PAUSE note_failure note_no_capacity",
    },
    "workers.models.jobs": {
        "core.jobs": "Scheduled",
    },
    "workers.providers.interface": {
        "workers.providers.interface": "Resource=TaggedResource",
    },
}


def install() -> None:
    if _FINDER not in sys.meta_path:
        sys.meta_path.insert(0, _FINDER)


class _Finder(MetaPathFinder):
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name not in MOVED:
            return None
        spec = PathFinder.find_spec(name, path)
        if spec is None or spec.origin is None:
            return ModuleSpec(name, _GoneModule())
        spec.loader = _RemainingModule(name, spec.origin)
        return spec


class _GoneModule(Loader):
    def exec_module(self, module: ModuleType) -> None:
        _forward_moved_names(module)


class _RemainingModule(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _forward_moved_names(module)


def _forward_moved_names(module: ModuleType) -> None:
    """A name's new module is imported on first use, since it may well import this one."""
    homes = {
        entry.partition("=")[0]: (home, entry.rpartition("=")[2])
        for home, entries in MOVED[module.__name__].items()
        for entry in entries.split()
    }
    own = getattr(module, "__all__", [name for name in vars(module) if not name.startswith("_")])

    def find(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {module.__name__!r} has no attribute {name!r}")
        home, new_name = homes[name]
        return getattr(import_module(home), new_name)

    vars(module).update(__getattr__=find, __dir__=lambda: [*{*vars(module), *homes}], __all__=[*own, *homes])


_FINDER = _Finder()
