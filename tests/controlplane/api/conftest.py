import socket

import pytest

from clusters import enrolment
from core.errors import Invalid
from tests.api import client_of, person
from tests.controlplane.api.routes import Owner, furnish
from tests.factories import GPUClassFactory
from workers.clouds.accounts import Account, OverBudget


@pytest.fixture
def no_network(monkeypatch):
    """Clusters and clouds are unreachable without being tried. Any attempt to connect fails the test."""
    attempts = []

    def no_cluster(cluster, operator):
        raise Invalid("kubeconfig", "The cluster can't be reached.")

    def no_cloud(account):
        # The one provider error that is not counted in the database.
        raise OverBudget("The provider was not asked.", 1)

    monkeypatch.setattr(enrolment.registration, "_authenticate", no_cluster)
    monkeypatch.setattr(Account, "provider", property(no_cloud))

    def refuse(*address):
        attempts.append(address)
        raise OSError("This test has no network.")

    for owner, name in ((socket.socket, "connect"), (socket.socket, "connect_ex"), (socket, "getaddrinfo")):
        monkeypatch.setattr(owner, name, lambda *args, **_: refuse(*args))
    yield
    assert attempts == []


@pytest.fixture
def globex(globex):
    """An owner's token has every right that a tenant can have, so the probes reach every route."""
    return client_of(globex.tenant, made_by=person(globex.tenant, "owner"))


@pytest.fixture
def catalogue(l40s):
    """The classes that the bodies in `routes.EXAMPLES` name."""
    return [l40s, GPUClassFactory(name="a100-vm", mode="passthrough")]


@pytest.fixture
def own(globex, east, l40s, catalogue):
    """By route, a row that globex has or may see."""
    owner = Owner(globex.tenant, east, l40s, "own")
    return furnish(owner) | furnish(owner, public=True) | {"tenants": globex.tenant}
