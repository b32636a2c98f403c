"""Model fields for GPU counts, prices and choices."""

import unicodedata
from decimal import Decimal
from enum import StrEnum
from typing import Any

from django.core.exceptions import ValidationError
from django.core.validators import MaxValueValidator, MinValueValidator
from django.db import models

from gpus.domain.offers import MAX_COUNT

# The same on every database; the defaults differ.
AT_MOST_INT32 = MaxValueValidator(2**31 - 1)
GPU_COUNT = [MinValueValidator(1), MaxValueValidator(MAX_COUNT)]
LARGEST_AMOUNT = Decimal(10**11 - 1)


def choices(terms: type[StrEnum]) -> list[tuple[str, str]]:
    return [(term.value, term.value.replace("_", " ")) for term in terms]


def price_field(**options: Any) -> "models.DecimalField[Any, Any]":
    return models.DecimalField(max_digits=14, decimal_places=6, validators=[MinValueValidator(0)], **options)


def amount_field(**options: Any) -> "models.DecimalField[Any, Any]":
    """SQLite keeps 15 digits, and no currency has more than four places."""
    return models.DecimalField(max_digits=15, decimal_places=4, **options)


def validate_one_line(text: str) -> None:
    if any(unicodedata.category(character) in ("Cc", "Zl", "Zp") for character in text):
        raise ValidationError("Give one line of text, without control characters.")


def lend_field() -> "models.BooleanField[bool, bool]":
    return models.BooleanField(
        default=False,
        db_default=False,
        help_text="Spot work may use its idle GPUs, for a credit. Yours then starts up to the notice later, "
        "and GPU memory isn't wiped in between.",
    )


def share_field(**options: Any) -> "models.DecimalField[Any, Any]":
    bounds = [MinValueValidator(0), MaxValueValidator(1)]
    return models.DecimalField(max_digits=5, decimal_places=4, validators=bounds, **options)
