"""How a list shows its rows, and narrows them."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from django.contrib.admin import SimpleListFilter
from django.contrib.admin.options import IncorrectLookupParameters
from django.core.exceptions import ValidationError
from django.db.models import Model, Q, QuerySet
from django.http import HttpRequest
from django.utils.text import capfirst

from clusters.models import Cluster
from controlplane.console.viewer import Viewer
from gpus.models import GPUClass

Choices = Callable[[Viewer], Iterable[Any]]


@dataclass(frozen=True)
class Column:
    """`value` is a field, which may be a dotted path, or a function of the row."""

    title: str
    value: str | Callable[[Any], Any]
    order: str = ""
    # The column tells of nodes or of other tenants.
    fleet_only: bool = False
    # What panels leave it out by. A column that repeats a filter has that filter's parameter.
    key: str = ""
    # A row's own page says this in its heading or its notices, so not among its facts.
    list_only: bool = False
    # It applies to few rows, so a row's own page leaves it out when it is empty.
    optional: bool = False
    # A row's own page shows it in its heading.
    is_status: bool = False
    # The stock list reads these three.

    @property
    def __name__(self) -> str:
        return self.key

    @property
    def short_description(self) -> str:
        return self.title

    @property
    def admin_order_field(self) -> str | None:
        return self.order or None

    def __call__(self, row: Any) -> Any:
        if callable(self.value):
            return self.value(row)
        for name in self.value.split("."):
            row = getattr(row, name, None)
        return row


def itself(title: str = "Name", order: str = "name") -> Column:
    return Column(title, lambda row: row, order)


def sortable(title: str, field: str) -> Column:
    return Column(title, field, field, key=field)


def status_column(value: Callable[[Any], Any], order: str = "") -> Column:
    return Column("Status", value, order, list_only=True, is_status=True)


def why_column(value: str | Callable[[Any], Any], order: str = "") -> Column:
    return Column("Why", value, order, list_only=True)


TENANT = Column("Tenant", "tenant", "tenant__name", key="tenant")
CLUSTER = Column("Cluster", "cluster", "cluster__name", key="cluster")
GPU_CLASS = Column("Class", "gpu_class", "gpu_class__name", key="class")


class Filter(SimpleListFilter):
    """Made by `by`. Without choices it has no menu, and only links set it."""

    match: Callable[[str], Q]
    offered: Choices
    fleet_only: bool

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        choices = type(self).offered(Viewer.of(request))
        return [choice if isinstance(choice, tuple) else (str(choice), str(choice)) for choice in choices]

    def has_output(self) -> bool:
        # The stock filter is skipped when it has no choices, which would show every row.
        return True

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (value := self.value()):
            return queryset
        if not value.isprintable():
            raise IncorrectLookupParameters
        try:
            return queryset.filter(type(self).match(value))
        except (ValidationError, KeyError, ValueError, OverflowError) as error:
            raise IncorrectLookupParameters from error

    @property
    def chosen(self) -> object:
        return {str(key): label for key, label in self.lookup_choices}.get(self.value() or "", self.value())


def by(
    parameter: str,
    match: str | Callable[[str], Q],
    choices: Choices | Iterable[Any] = (),
    fleet_only: bool = False,
) -> type[Filter]:
    """`parameter` is what links and panels set, so it is the part that must not change."""
    listed = None if callable(choices) and not isinstance(choices, type) else list(choices)  # type: ignore[arg-type]
    attributes = {
        "title": capfirst(parameter),
        "parameter_name": parameter,
        "match": match if callable(match) else lambda value: Q(**{match: value}),
        "offered": choices if listed is None else lambda _: listed,
        "fleet_only": fleet_only,
    }
    return type(f"By{capfirst(parameter)}", (Filter,), attributes)


def by_case(parameter: str, cases: dict[str, Q]) -> type[Filter]:
    return by(parameter, cases.__getitem__, list(cases))


def names_of(model: type[Model]) -> Choices:
    return lambda viewer: viewer.may_name(model._default_manager.order_by("name")).values_list(
        "name", flat=True
    )


BY_TENANT = by("tenant", "tenant__name", lambda viewer: viewer.tenants.values_list("name", flat=True))
BY_CLUSTER = by("cluster", "cluster__name", names_of(Cluster))
BY_CLASS = by("class", "gpu_class__name", names_of(GPUClass))
