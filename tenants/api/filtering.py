import functools
from typing import Any

from django.db.models import Model
from django_filters.rest_framework import CharFilter, DjangoFilterBackend, Filter, FilterSet


class Filters(DjangoFilterBackend):
    """Builds the filter set from a view's `filters`: a parameter, and its lookup or `Filter`.

    References are compared as text and never looked up, so a filter can't reveal that a name exists.
    """

    def get_filterset_class(self, view: Any, queryset: Any = None) -> type[FilterSet] | None:
        filters = getattr(view, "filters", None)
        return _filter_set(queryset.model, tuple(filters.items())) if filters else None


@functools.cache
def _filter_set(model: type[Model], filters: tuple[tuple[str, str | Filter], ...]) -> type[FilterSet]:
    declared = {name: CharFilter(how) if isinstance(how, str) else how for name, how in filters}
    meta = type("Meta", (), {"model": model, "fields": []})
    return type(f"{model.__name__}Filters", (FilterSet,), {**declared, "Meta": meta})
