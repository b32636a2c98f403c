"""The fields of statements, adjustments and budgets."""

from decimal import Decimal
from fractions import Fraction
from typing import Any

from django.conf import settings
from django_filters import CharFilter
from rest_framework import serializers

from core import money
from gpus.domain.months import Month


class Amount(serializers.DecimalField):
    """It is shown with the places that it has."""

    def __init__(self, **options: Any) -> None:
        super().__init__(None, None, **options)

    def to_representation(self, value: Decimal) -> str:
        return f"{value:f}"


class InMinorUnits(serializers.DecimalField):
    """In its row's currency, or else today's."""

    def __init__(self, **options: Any) -> None:
        super().__init__(15, 4, **options)

    def get_attribute(self, instance: Any) -> Decimal:
        amount: Any = super().get_attribute(instance)
        return money.rounded(Fraction(amount), getattr(instance, "currency", settings.GPUPLANE_CURRENCY))

    def to_representation(self, value: Decimal) -> str:
        return f"{value:f}"


class MonthField(serializers.CharField):
    def run_validation(self, data: Any = serializers.empty) -> Any:
        text = super().run_validation(data)
        return text and Month.parse(text)


def month_filter() -> CharFilter:
    return CharFilter(method=lambda rows, _, text: rows.filter(month=str(Month.parse(text))))
