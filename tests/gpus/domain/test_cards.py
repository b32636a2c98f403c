from decimal import Decimal
from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpus.domain import cards


@given(st.fractions(Fraction(1, cards.MOST_PARTS), 1, max_denominator=cards.MOST_PARTS))
def test_a_fraction_is_the_same_after_it_was_stored(fraction):
    assert cards.fraction_of(cards.parse(str(fraction))) == fraction


@given(st.decimals("0.001", "1", places=cards.PLACES))
def test_what_is_written_parses_to_what_was_stored(stored):
    assert cards.parse(cards.written(stored)) == stored


@pytest.mark.parametrize(
    ("stored", "text"),
    [("0.142857", "1/7"), ("0.25", "1/4"), ("0.35", "0.35"), ("0.143", "0.143"), ("1", "1")],
)
def test_a_simple_fraction_is_written_as_one(stored, text):
    assert cards.written(Decimal(stored)) == text


@pytest.mark.parametrize(
    ("amount", "text"),
    [(10, "10"), (Fraction(70, 7), "10"), (Fraction(13, 7), "1.86"), (Fraction(2001, 1000), "2.001")],
)
def test_a_part_never_shows_as_a_whole_number(amount, text):
    assert str(cards.shown(amount)) == text
