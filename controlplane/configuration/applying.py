"""Making the database agree with a file's entries: all of them, or none."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from django.db import transaction
from drf_standardized_errors.formatter import flatten_errors
from rest_framework.exceptions import ValidationError

from clusters import locks
from controlplane.configuration import sections
from controlplane.configuration.reading import Entry, Problem, Rejected
from controlplane.configuration.sections import CLASSES, TENANTS, Key, Section, Snapshot, Values
from core.errors import Conflict, Invalid, Refusal
from tenants import default_cluster, family
from tenants.api.access import Caller
from tenants.models import Tenant
from workers.models import CloudCredential
from workers.providers import options

_REFERENCES = {
    "tenant": TENANTS,
    "tenants": TENANTS,
    "parent": TENANTS,
    "gpu_class": CLASSES,
    "namespace": sections.NAMESPACES,
}


@transaction.atomic
def apply(entries: list[Entry], *, actor: str, dry_run: bool = False) -> tuple[Snapshot, Snapshot]:
    """Returns the configuration before and after. What the entries leave out stays as it is."""
    # In the order that every other writer takes them, whatever order the entries need them in.
    family.lock_all()
    locks.lock_all_clusters()
    run = _Run(sections.snapshot(), {"caller": Caller(actor), "dry_run": dry_run})
    for entry in _in_order(entries):
        run.apply(entry)
    if run.problems:
        raise Rejected(run.problems)
    for entry in entries:
        if entry.section is TENANTS and entry.values.get("default_cluster", "") is None:
            run.keep_without_default_cluster(entry)
    after = sections.snapshot()
    transaction.set_rollback(dry_run)
    return run.before, after


@dataclass
class _Run:
    before: Snapshot
    context: dict[str, Any]
    seen: dict[tuple[Section, Key], Entry] = field(default_factory=dict)
    failed: set[tuple[Section, str]] = field(default_factory=set)
    problems: list[Problem] = field(default_factory=list)

    def apply(self, entry: Entry) -> None:
        faults: list[tuple[str | None, str]] = []
        try:
            self._write(entry)
            return
        except Refusal as refusal:
            faults = [(refusal.attr, refusal.message)]
        except ValidationError as error:
            faults = [(fault.attr, fault.detail) for fault in flatten_errors(error.detail)]
        # What fails only because an earlier entry did is not worth reporting.
        if self.failed.isdisjoint(_references(entry)):
            self.problems += [entry.problem(attr, message) for attr, message in faults]
        self.failed.add((entry.section, str(entry.values.get("name", ""))))

    def keep_without_default_cluster(self, entry: Entry) -> None:
        """A namespace sets its tenant's default cluster, which the next run would otherwise take back."""
        if tenant := Tenant.objects.exclude(default_cluster=None).filter(name=entry.values["name"]).first():
            self._save(TENANTS, tenant, {"default_cluster": None})

    def _write(self, entry: Entry) -> None:
        section, values = entry.section, _with_default_cluster(entry)
        key = section.key_of(values)
        if (twin := self.seen.setdefault((section, key), entry)) is not entry:
            raise Invalid(None, f"This is already in {twin.file}, line {twin.node.line}.")
        for name, wanted in section.only:
            if values.get(name, wanted) != wanted:
                raise Invalid(
                    name, f"A file can have only {wanted} here. Use the console or the API for others."
                )
        known = self.before[section].get(key, {})
        changes = {n: v for n, v in values.items() if n not in known or _as_text(v) != _as_text(known[n])}
        if known and not changes:
            return
        row = section.find(key)
        if getattr(row, "deleted_at", None):
            raise Conflict("in_use", "It is being deleted. Apply again once it is gone.")
        if row is None and sections.sizes_itself(section, values):
            changes.setdefault("replicas", values.get("min_replicas", 0))
        if "options" in changes:
            changes["options"] = _typed_options(changes["options"], (known | values).get("credential"))
        self._save(section, row, changes)

    def _save(self, section: Section, row: Any, values: Values) -> None:
        serializer = section.view.serializer_class(row, values, partial=bool(row), context=self.context)
        serializer.is_valid(raise_exception=True)
        with transaction.atomic():
            serializer.save()


def _references(entry: Entry) -> Iterator[tuple[Section, str]]:
    for name, to in _REFERENCES.items():
        given = entry.values.get(name)
        yield from ((to, str(each)) for each in (given if isinstance(given, list) else [given]))


def _in_order(entries: list[Entry]) -> list[Entry]:
    """By section, and parents before their children."""
    parents = {
        str(e.values.get("name")): str(e.values.get("parent")) for e in entries if e.section is TENANTS
    }

    def ancestors(name: str) -> Iterator[str]:
        visited = set()
        while name in parents and name not in visited:
            visited.add(name)
            yield (name := parents[name])

    def rank(entry: Entry) -> tuple[int, int]:
        depth = len(list(ancestors(str(entry.values.get("name"))))) if entry.section is TENANTS else 0
        return sections.IN_APPLYING_ORDER.index(entry.section), depth

    return sorted(entries, key=rank)


def _with_default_cluster(entry: Entry) -> Values:
    """The cluster is part of which object an entry is, so it must be known before the serializer runs."""
    if "cluster" not in entry.section.identity or "cluster" in entry.values:
        return entry.values
    # Without such a tenant, the serializer says so.
    tenant = Tenant.objects.filter(name=entry.values.get("tenant")).first()
    return entry.values | ({"cluster": default_cluster.choose(tenant, None).name} if tenant else {})


def _as_text(value: Any) -> Any:
    """A value as a file gives it, where 4 and "4" are the same."""
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    if isinstance(value, bool):
        return str(value).lower()
    return None if value is None else str(value)


def _typed_options(given: Any, credential_name: Any) -> Any:
    credential = CloudCredential.objects.filter(name=credential_name).first()
    return options.from_text(credential.provider_type, given) if credential else given
