import pytest

from clusters.objects.reading import device_selectors

DRIVER, PRODUCT = "device.driver == 'd.io'", "device.attributes['d.io'].product"


def read(*expressions):
    return device_selectors.read([{"cel": {"expression": each}} for each in expressions])


@pytest.mark.parametrize(
    "expression",
    [
        f"{DRIVER} && {PRODUCT} == 'A && B'",
        f'({DRIVER})&&\n  ("A && B" == device.attributes["d.io"]["product"])\n',
        f"(({DRIVER} && string({PRODUCT}) == 'A && B'))",
    ],
)
def test_equalities_are_read_however_they_are_written(expression):
    assert read(expression) == ({"driver": "d.io", "d.io/product": "A && B"}, True)


def test_several_selectors_add_up_and_numbers_and_booleans_are_text():
    found = read(DRIVER, "device.attributes['d.io'].index == 0 && device.attributes['d.io'].fast == true")

    assert found == ({"driver": "d.io", "d.io/index": "0", "d.io/fast": "true"}, True)


@pytest.mark.parametrize(
    ("term", "texts"),
    [
        (".lowerAscii().matches('^.*a100.*$')", ("a100",)),
        (".contains('A100')", ("a100",)),
        (" in ['A, B', \"C\"]", ("a, b", "c")),
        (".matches('a100|h100')", None),
        (".matches('a?')", None),
        (".contains('A100') == false", None),
    ],
)
def test_the_usual_ways_to_ask_for_a_product_say_what_its_name_contains(term, texts):
    found = device_selectors.likenesses([{"cel": {"expression": f"{DRIVER} && {PRODUCT}{term}"}}])

    assert found.get("d.io/product") == texts


def test_a_term_that_is_not_understood_leaves_the_others_standing():
    other = "device.capacity['d.io'].memory.compareTo(quantity('10Gi')) >= 0"

    assert read(f"{DRIVER} && {other}") == ({"driver": "d.io"}, False)


@pytest.mark.parametrize(
    "expression",
    [
        f"{DRIVER} || true",
        f"true || false && {DRIVER}",
        f"true ? true : false && {DRIVER}",
        f"!(true && {DRIVER} && true)",
        f"(true) == (false && {DRIVER} && true)",
        f"true // && {DRIVER}",
        f'"" != """ && {DRIVER} && """',
        f'"" != "\\" && {DRIVER} && \\""',
        f"[1].all(x, true && {DRIVER} && true) == false",
        f"{DRIVER} == false",
        "device.driver != 'd.io'",
        "(" * 5000 + DRIVER + ")" * 5000,
    ],
    ids=lambda expression: expression[:40],
)
def test_nothing_is_taken_as_required_that_might_not_be(expression):
    assert read(expression) == ({}, False)
