"""The serializer and the fields that routes are built from."""

import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any, TypeVar

from django.db.models import DateTimeField, DecimalField, QuerySet
from rest_framework import serializers
from rest_framework.validators import UniqueValidator

from core import money
from core.errors import Invalid
from tenants.api import warnings
from tenants.api.access import Caller
from tenants.models import Tenant

T = TypeVar("T")


class Reference(serializers.SlugRelatedField[Any]):
    """Another object, by name. To a tenant, other tenants and what is hidden from it don't exist."""

    default_error_messages = {"does_not_exist": "Nothing is named {value}.", "invalid": "Give a name."}

    def __init__(self, **options: Any) -> None:
        options["slug_field"] = "name"
        super().__init__(**options)

    def get_queryset(self) -> QuerySet[Any]:
        queryset = super().get_queryset()
        assert queryset is not None
        caller = self.context.get("caller")
        if queryset.model is Tenant and caller and caller.tenant:
            return queryset.filter(pk=caller.tenant.pk)
        if hasattr(queryset, "known_to") and caller and caller.tenant:
            return queryset.known_to([caller.tenant.pk])
        return queryset

    def to_internal_value(self, data: Any) -> Any:
        if not isinstance(data, str):
            self.fail("invalid")
        return super().to_internal_value(data)


class Money(serializers.DecimalField):
    def __init__(
        self, max_digits: int | None = None, decimal_places: int | None = None, **options: Any
    ) -> None:
        super().__init__(max_digits, decimal_places, **options)

    def to_representation(self, value: Decimal) -> str:
        return money.exact(value)


class Moment(serializers.DateTimeField):
    default_error_messages = {
        "invalid": "Give a date or a time, such as 2026-01-31 or 2026-01-31T09:30:00Z.",
    }

    def to_internal_value(self, value: Any) -> Any:
        if isinstance(value, str):
            # In a URL, the plus sign of an offset arrives as a space.
            value = re.sub(r"(:[0-9.]+) ([0-9]{2}:?[0-9]{2})\Z", r"\1+\2", value.strip())
        return super().to_internal_value(value)


class Choice(serializers.ChoiceField):
    """Takes a choice in any case, and lists the choices when it is none of them."""

    def to_internal_value(self, data: Any) -> Any:
        if data == "" and self.allow_blank:
            return ""
        for choice in self.choices:
            if isinstance(data, str) and data.strip().lower() == str(choice).lower():
                return choice
        listed = ", ".join(map(str, self.choices))
        raise serializers.ValidationError(f"{data!r} is not one of {listed}.", "invalid_choice")


class Strict(serializers.Serializer[Any]):
    """Refuses a field it doesn't know: a typo must not be dropped in silence."""

    def to_internal_value(self, data: Any) -> Any:
        # An answer can be sent back as it was read.
        known = {*self.fields, warnings.FIELD} if isinstance(self, RowSerializer) else self.fields
        if isinstance(data, Mapping) and (unknown := [name for name in data if name not in known]):
            raise serializers.ValidationError(
                {name: ["There is no such field."] for name in unknown}, "unknown"
            )
        return super().to_internal_value(data)


class RowSerializer(Strict, serializers.ModelSerializer[Any]):
    """A model in the API. `create` and `update` hand over to a service function.

    It needs `context["caller"]`. Fields in `Meta.hoster_fields` don't exist for tenants.
    """

    serializer_related_field = Reference
    serializer_choice_field = Choice
    serializer_field_mapping = {
        **serializers.ModelSerializer.serializer_field_mapping,
        DecimalField: Money,
        DateTimeField: Moment,
    }

    @property
    def caller(self) -> Caller:
        return self.context["caller"]

    def get_fields(self) -> dict[str, Any]:
        fields = super().get_fields()
        if getattr(self.context.get("caller"), "tenant", None):
            for name in getattr(self.Meta, "hoster_fields", ()):
                del fields[name]
        for field in fields.values():
            field.validators = [check for check in field.validators if not isinstance(check, UniqueValidator)]
        return fields

    # Uniqueness is the database's to judge: a check here would race, and would answer 400 for a 409.
    def get_unique_together_validators(self) -> list[Any]:
        return []

    def get_uniqueness_extra_kwargs(self, field_names: Any, declared_fields: Any, extra_kwargs: Any) -> Any:
        return extra_kwargs, {}

    def listed_with(self, row: Any) -> list[Any]:
        """All the rows of the answer that this row is in."""
        return list(getattr(self.parent, "instance", None) or [row])

    def worked_out(self, what: str, row: Any, of_rows: Callable[[list[Any]], Mapping[Any, T]]) -> T:
        """The row's part of what is worked out once for a whole list. `of_rows` gives that by each row's id."""
        known: dict[Any, T] = self.context.setdefault(what, {})
        if row.pk not in known:
            known |= of_rows(self.listed_with(row))
        return known[row.pk]

    def pop_tenant(self, values: dict[str, Any]) -> Tenant:
        """The tenant that was named, or else the one the token implies."""
        tenant = values.pop("tenant", None) or self.caller.tenant
        if tenant is None:
            raise Invalid("tenant", "A hoster's token must say which tenant this is for.", "required")
        return tenant
