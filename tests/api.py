"""The API inside the test process, as each role sees it.

The fixtures make one small hoster: the cluster `east`, the class `l40s`, and the tenants `acme` and `globex`.
"""

import json
from contextlib import contextmanager, nullcontext
from decimal import Decimal

import pytest
from django.apps import apps
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.test import Client

from tenants import tokens
from tenants.models import Membership
from tests.factories import ClusterFactory, GPUClassFactory, NamespaceFactory, TenantFactory


class ApiClient:
    """Paths are under /api/v1/. Keywords are the query of a GET or DELETE, and the body of the others."""

    def __init__(self, secret=None, token=None):
        self.secret = secret
        self.token = token
        self.tenant = token and token.tenant
        self.http = Client(headers={"Authorization": f"Bearer {secret}"} if secret else {})

    def request(self, method, path, body=None, *, query=None, headers=None):
        text = (
            body if isinstance(body, str | bytes) else "" if body is None else json.dumps(body, default=str)
        )
        url = f"/api/v1/{path.strip('/')}/"
        # A refusal can roll back the transaction around it, which must not be the test's own.
        with transaction.atomic() if connection.in_atomic_block else nullcontext():
            return self.http.generic(
                method, url, text, "application/json", query_params=query, headers=headers
            )

    def get(self, path, /, **query):
        return self.request("GET", path, query=query)

    def delete(self, path, /, **query):
        return self.request("DELETE", path, query=query)

    def post(self, path, /, **body):
        return self.request("POST", path, body)

    def patch(self, path, /, **body):
        return self.request("PATCH", path, body)

    def read(self, path, /, **query):
        return answer(self.get(path, **query))

    def list(self, path, /, **query):
        return self.read(path, **query)["results"]

    def names(self, path, /, **query):
        return [row["name"] for row in self.list(path, **query)]

    def create(self, path, /, **body):
        return answer(self.post(path, **body), 201)

    def change(self, path, /, **body):
        return answer(self.patch(path, **body))


def client_of(tenant=None, name="ci", **fields):
    """Signed in with a new token: the tenant's, or without one a hoster's."""
    role = "tenant" if tenant else "hoster"
    token, secret = tokens.issue(name, role=role, tenant=tenant, actor="test", **fields)
    return ApiClient(secret, token)


def person(tenant, role, name=None, password=None):
    """A user with this role in the tenant."""
    email = f"{name or role}@{tenant}.example"
    user = User.objects.create_user(email, email, password, is_staff=True)
    Membership.objects.create(user=user, tenant=tenant, role=role)
    return user


def answer(response, status=200):
    assert response.status_code == status, response.content
    return response.json()


def refusal(response):
    """The status, code and field of an answer that holds one error."""
    assert response.status_code >= 400, response.content
    (error,) = response.json()["errors"]
    return response.status_code, error["code"], error["attr"]


def detail(response):
    return response.json()["errors"][0]["detail"]


def stored():
    """Every row of gpuplane's. Reading changes a token's last use and a cloud's budget, so those are left out."""
    return {
        model.__name__: [
            row | {"last_used_at": None, "budget_whole_at": None}
            for row in model._base_manager.order_by("pk").values()
        ]
        for label in ("tenants", "clusters", "gpus", "workers")
        for model in apps.get_app_config(label).get_models()
    }


@contextmanager
def changing_nothing(but=None):
    ignored = {but.__name__: None} if but else {}
    before = stored() | ignored
    yield
    assert stored() | ignored == before


def customer(name, cluster, **fields):
    """A client of a new tenant, which has a namespace of its own name."""
    tenant = TenantFactory(name=name, default_cluster=cluster, **fields)
    NamespaceFactory(tenant=tenant, cluster=cluster, name=name)
    return client_of(tenant)


@pytest.fixture
def east(db):
    return ClusterFactory(name="east")


@pytest.fixture
def l40s(db):
    return GPUClassFactory(name="l40s", price_per_gpu_hour=Decimal(2))


@pytest.fixture
def hoster(db):
    return client_of()


@pytest.fixture
def acme(east):
    return customer("acme", east)


@pytest.fixture
def globex(east):
    return customer("globex", east)
