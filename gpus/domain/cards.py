"""Counting in cards, of which one unit of a class may be only a part."""

import re
from collections.abc import Mapping
from decimal import Decimal
from fractions import Fraction
from typing import TypeVar

from core.money import to_places

MOST_PARTS = 1000
PLACES = 6

# A number of cards. Never a float, in which seven sevenths need not make one.
Cards = int | Fraction
Key = TypeVar("Key")

# No exponent and few digits, so that no input makes a huge number.
_NUMBER = re.compile(r"[0-9]{1,20}/0{0,20}[1-9][0-9]{0,20}|[0-9]{1,20}\.?|[0-9]{0,20}\.[0-9]{1,100}")


def fraction_of(stored: Decimal) -> Fraction:
    """A seventh is stored as 0.142857, and seven of them must make one card."""
    return Fraction(stored).limit_denominator(MOST_PARTS)


def as_stored(fraction: Cards) -> Decimal:
    return to_places(Fraction(fraction), PLACES)


def parse(text: str) -> Decimal:
    """A class's part of a card as it is stored, from a decimal or a fraction. Empty is a whole card."""
    number = "/".join(part.strip() for part in text.split("/")) or "1"
    if not _NUMBER.fullmatch(number):
        raise ValueError("Give a decimal or a fraction, such as 0.25 or 1/7.")
    stored = as_stored(Fraction(number))
    if not Fraction(1, MOST_PARTS) <= stored <= 1:
        raise ValueError(f"A part of a card must be from 1/{MOST_PARTS} to 1.")
    return stored


def written(stored: Decimal) -> str:
    """As a person would write it, such as 1/7 or 0.35. `parse` gives the same value back."""
    fraction = fraction_of(stored)
    is_simple = fraction.numerator < 7 or fraction.denominator < 10
    return str(fraction) if is_simple and as_stored(fraction) == stored else f"{stored.normalize():f}"


def total(units: Mapping[Key, int], fractions: Mapping[Key, Fraction]) -> Cards:
    """Both are by class. One that isn't in `fractions` has whole cards."""
    exact = sum(count * fractions.get(key, 1) for key, count in units.items())
    return exact.numerator if exact.denominator == 1 else exact


def shown(amount: Cards | Decimal) -> int | Decimal:
    """To two places, or to as many more as keep a part from looking like a whole number."""
    if amount != int(amount):
        for places in range(2, PLACES + 1):
            if (near := to_places(Fraction(amount), places)) % 1:
                return near.normalize()
    return round(amount)
