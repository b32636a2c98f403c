from operator import attrgetter

import pytest

from tests.compatibility.releases import RELEASES


@pytest.fixture(scope="module", params=RELEASES, ids=attrgetter("name"))
def any_release(request):
    return request.param


@pytest.fixture(scope="module", params=[each for each in RELEASES if each.has_data], ids=attrgetter("name"))
def release(request):
    return request.param


def pytest_assertrepr_compare(op, left, right):
    """A list of losses is shown one to a line."""
    if op == "==" and right == [] and isinstance(left, list):
        return [f"{len(left)} were found:", *map(str, left)]
    return None
