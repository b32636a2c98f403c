import pytest

from controlplane.sandbox.digitalocean.server import StandIn
from tests.controlplane.console import one_of_everything, signed_in


@pytest.fixture(scope="module")
def cloud():
    with StandIn("stand-in-token") as stand_in:
        yield stand_in


@pytest.fixture
def rows(db, cloud):
    return one_of_everything("acme", cloud.endpoint)


@pytest.fixture
def operator(db):
    return signed_in("operator")


@pytest.fixture
def superuser(db):
    return signed_in("superuser")
