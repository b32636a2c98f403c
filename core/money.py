"""Amounts of money: a currency's minor unit, and amounts as text."""

from decimal import Decimal
from fractions import Fraction

from iso4217 import Currency

from core.errors import Invalid

_PLACES = {each.code: each.exponent for each in Currency if each.exponent is not None}


def places(currency: str) -> int:
    """Of its minor unit. A code that ISO 4217 doesn't have, such as a hoster's own credits, has two."""
    return _PLACES.get(currency, 2)


def to_places(amount: Fraction | Decimal, digits: int) -> Decimal:
    """Halves go to even."""
    return Decimal(f"{round(Fraction(amount) * 10**digits)}e-{digits}")


def rounded(amount: Fraction | Decimal, currency: str) -> Decimal:
    return to_places(amount, places(currency))


def refuse_fractions(amount: Decimal, currency: str, attr: str = "amount") -> None:
    if amount != rounded(amount, currency):
        raise Invalid(attr, f"An amount in {currency} has at most {places(currency)} decimal places.")


def worded(amount: Fraction | Decimal, currency: str) -> str:
    return f"{rounded(amount, currency):,f} {currency}"


def exact(amount: Decimal, separator: str = "") -> str:
    """Every digit that matters, and at least cents: 1.10, 0.0125."""
    whole, _, fraction = f"{amount:{separator}f}".partition(".")
    return f"{whole}.{fraction.rstrip('0'):0<2}"
