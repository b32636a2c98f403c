"""Counting in cards, of which one unit of a class may be only a part."""

from decimal import Decimal
from fractions import Fraction

MOST_PARTS = 1000
PLACES = 6


def fraction_of(stored: Decimal) -> Fraction:
    """A seventh is stored as 0.142857, and seven of them must make one card."""
    return Fraction(stored).limit_denominator(MOST_PARTS)


def as_stored(fraction: Fraction) -> Decimal:
    return round(Decimal(fraction.numerator) / fraction.denominator, PLACES)
