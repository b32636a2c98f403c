import functools
from typing import Any

from django import forms
from django.db.models import BooleanField, Model
from django_filters.rest_framework import (
    CharFilter,
    ChoiceFilter,
    DjangoFilterBackend,
    Filter,
    FilterSet,
    IsoDateTimeFilter,
    TypedChoiceFilter,
)
from rest_framework.exceptions import ValidationError

from tenants.api.serializers import Moment


class Filters(DjangoFilterBackend):
    """Builds the filter set from a view's `filters`: a parameter, and its lookup or `Filter`.

    References are compared as text and never looked up, so a filter can't reveal that a name exists.
    """

    def get_filterset_class(self, view: Any, queryset: Any = None) -> type[FilterSet] | None:
        filters = getattr(view, "filters", None)
        return _filter_set(queryset.model, tuple(filters.items())) if filters else None


class _MomentField(forms.Field):
    def to_python(self, value: Any) -> Any:
        try:
            return Moment().to_internal_value(value) if value else None
        except ValidationError as error:
            raise forms.ValidationError(str(error.args[0]), "invalid") from None


class MomentFilter(IsoDateTimeFilter):
    """Reads a time as a body's field does."""

    field_class = _MomentField


@functools.cache
def _filter_set(model: type[Model], filters: tuple[tuple[str, str | Filter], ...]) -> type[FilterSet]:
    declared = {name: _equal_to(model, how) if isinstance(how, str) else how for name, how in filters}
    meta = type("Meta", (), {"model": model, "fields": []})
    return type(f"{model.__name__}Filters", (FilterSet,), {**declared, "Meta": meta})


def _equal_to(model: type[Model], lookup: str) -> Filter:
    field = next((field for field in model._meta.fields if field.name == lookup), None)
    if isinstance(field, BooleanField):
        truths = [("true", "true"), ("false", "false")]
        messages = {"invalid_choice": "Use true or false."}
        return TypedChoiceFilter(lookup, choices=truths, coerce="true".__eq__, error_messages=messages)
    if not (choices := field and field.choices):
        return CharFilter(lookup)
    message = f"Use one of {', '.join(value for value, _ in choices)}."
    return ChoiceFilter(lookup, choices=choices, error_messages={"invalid_choice": message})
