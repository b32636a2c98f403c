"""What a file can hold. A section is named after its API route, and has that route's written fields."""

import functools
import json
from dataclasses import dataclass
from typing import Any

from django.db.models import QuerySet
from rest_framework.serializers import Field

from controlplane.api.router import ROUTES
from tenants.api.access import Caller

Values = dict[str, Any]
Key = tuple[str | None, ...]


@dataclass(frozen=True)
class Section:
    name: str
    # The fields that say which object an entry is.
    identity: tuple[str, ...] = ("name",)
    # Applied, and never printed.
    secret: tuple[str, ...] = ()
    # Only the objects with these values are configuration.
    only: tuple[tuple[str, Any], ...] = ()

    @property
    def view(self) -> Any:
        return ROUTES[self.name]

    @functools.cached_property
    def fields(self) -> dict[str, "Field[Any, Any, Any, Any]"]:
        fields = self.view.serializer_class().fields
        return {name: field for name, field in fields.items() if not field.read_only}

    def key_of(self, values: Values) -> Key:
        parts = (values.get(field) for field in self.identity)
        return tuple(None if part in (None, "") else str(part).strip() for part in parts)

    def label(self, key: Key) -> str:
        return "/".join([self.name, *filter(None, key)])

    def find(self, key: Key) -> Any:
        lookups = {self.view.filters[field]: part for field, part in zip(self.identity, key, strict=True)}
        return self.view.queryset.filter(*self.only, **lookups).first()

    def stored(self) -> dict[Key, Values]:
        """Every object that is not on its way out, as plain data."""
        serializer = self.view.serializer_class(context={"caller": Caller("")})
        for name in serializer.fields.keys() - self.fields.keys():
            del serializer.fields[name]
        rows = json.loads(json.dumps([serializer.to_representation(row) for row in self._live()]))
        by_key = {self.key_of(row): row for row in rows}
        return {key: by_key[key] for key in sorted(by_key, key=self.label)}

    def _live(self) -> QuerySet[Any]:
        rows = self.view.queryset.prefetch_related(None).filter(*self.only)
        if "gpu_class" in self.identity:
            # A quota or a price goes with its class.
            return rows.filter(gpu_class__deleted_at=None)
        return rows.filter(deleted_at=None) if hasattr(rows.model, "deleted_at") else rows


CLASSES = Section("gpu-classes")
TENANTS = Section("tenants")
NAMESPACES = Section("namespaces", ("cluster", "name"))
QUOTAS = Section("quotas", ("tenant", "gpu_class"))
PRICES = Section("prices", ("tenant", "gpu_class"))
# A prepaid total is money that was paid, and applying an older file must not take a top-up back.
BUDGETS = Section("budgets", ("tenant", "action"), only=(("period", "month"), ("set_by_tenant", False)))
WORKER_POOLS = Section("worker-pools", ("cluster", "namespace", "name"), secret=("env",))
MACHINE_POOLS = Section("machine-pools")
VM_IMAGES = Section("vm-images")
SECTIONS = (CLASSES, VM_IMAGES, TENANTS, NAMESPACES, QUOTAS, PRICES, BUDGETS, WORKER_POOLS, MACHINE_POOLS)
# Here a section refers only to those before it.
IN_APPLYING_ORDER = (TENANTS, *(section for section in SECTIONS if section is not TENANTS))

Snapshot = dict[Section, dict[Key, Values]]


def snapshot() -> Snapshot:
    return {section: section.stored() for section in SECTIONS}


def sizes_itself(section: Section, values: Values) -> bool:
    """Such a pool's `replicas` is its state, not its configuration."""
    return section is MACHINE_POOLS and None not in (values.get("gpu_class"), values.get("max_replicas"))
