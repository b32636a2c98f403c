"""What every route promises. The routes, their filters and their fields come from the router and the schema."""

import re

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from tenants.records import rehearsal
from tests.api import ApiClient, changing_nothing, client_of, refusal, stored
from tests.controlplane.api.routes import (
    EXAMPLES,
    NODE,
    OPERATIONS,
    ROUTES,
    VIEWS,
    Owner,
    furnish,
    operations_of,
    schema,
)
from tests.factories import TenantFactory

pytestmark = pytest.mark.usefixtures("no_network", "catalogue")
every_route = pytest.mark.parametrize("route", ROUTES)

# The other tenant and all its rows have this name, so one probe refers to any of them.
RIVAL = "rival"
_UUID = "[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}"
_TIME = r"\d{4}-\d\d-\d\dT[0-9:.]+Z?"
# What differs between two runs of one request: new ids and secrets, the time, and open usage.
_FRESH = re.compile(
    rf"{_UUID}|{_TIME}|(gpuplane|invitation)_[-\w]{{43}}|\d+\.\d{{6}}|-[0-9a-f]{{8}}(?=-\d+\b)"
    r"|whsec_[+/\w]{43}="
)


def furnish_rival(east, l40s):
    tenant = TenantFactory(name=RIVAL, default_cluster=east, external_id=RIVAL)
    return furnish(Owner(tenant, east, l40s, RIVAL))


def probes(route, own, rivals):
    """Every request to a route that names something of the rival's: in the path, a parameter or a field."""
    ids = [str(rivals[name].pk) for name in ("tenants", "gpu-devices")]
    example = EXAMPLES.get(route)
    for operation in operations_of(route):
        body = example.body if operation.is_create or operation.method == "PUT" else {}
        path = operation.at(own.get(route))
        yield operation.method, path, body or None, {}
        if operation.is_detail and route in rivals:
            for query in ({}, *({name: "true"} for name in operation.parameters)):
                yield operation.method, operation.at(rivals[route]), body or None, query
        for name in operation.parameters:
            for value in (RIVAL, *ids) if operation.method == "GET" else ():
                yield operation.method, path, None, {name: value}
        # Where tenants may not write, the body is never read. A PUT reads it as a PATCH does.
        if route in VIEWS and VIEWS[route].tenants_may == "write" and operation.method != "PUT":
            for name in operation.fields:
                for value in (RIVAL, ids[1:], {"namespace": RIVAL, "name": RIVAL}):
                    yield operation.method, path, body | {name: value}, {}
                if operation.is_create:
                    yield operation.method, path, body | {name: RIVAL}, {"dry_run": "true"}


def observe(client, method, path, body, query, after_a_write=lambda: None):
    """The answer to a request, which is then undone."""
    with rehearsal(), CaptureQueriesContext(connection) as queries:
        response = client.request(method, path, body, query=query)
        if any(re.match("INSERT|UPDATE|DELETE", each["sql"]) for each in queries):
            after_a_write()
        return response.status_code, _FRESH.sub("...", response.getvalue().decode())


def rows_of(tables):
    return [row for rows in tables.values() for row in rows]


def test_every_route_has_an_example_and_is_in_the_schema():
    assert EXAMPLES.keys() == VIEWS.keys()
    assert {(o.method.lower(), f"/api/v1/{o.path}") for o in OPERATIONS} == {
        (method, path) for path, methods in schema()["paths"].items() for method in methods
    }


@pytest.mark.parametrize("operation", [o for o in OPERATIONS if o.is_create], ids=str)
def test_the_example_of_a_create_works(operation, own, hoster, globex):
    """Otherwise the probes below would be refused for another fault, and prove nothing."""
    writer = globex if VIEWS[operation.route].tenants_may == "write" else hoster
    body = EXAMPLES[operation.route].body

    with changing_nothing():
        assert writer.request("POST", operation.path, body, query={"dry_run": "true"}).status_code == 200
        assert refusal(writer.post(operation.path, **body, typo=1)) == (400, "unknown", "typo")
    writer.create(operation.path, **body)


@every_route
def test_a_tenant_cannot_read_change_filter_by_refer_to_or_infer_another(
    route, own, globex, east, l40s, monkeypatch
):
    """It gets the same answers whether or not the other exists, and the other's rows stay as they are."""
    # Open usage would go on costing between two answers.
    now = timezone.now()
    monkeypatch.setattr(timezone, "now", lambda: now)
    globex.read("me")
    with rehearsal():
        before = rows_of(stored())
        rivals = furnish_rival(east, l40s)
        theirs = [row for row in rows_of(stored()) if row not in before]

        def leaves_the_rival_alone():
            rows = rows_of(stored())
            assert [row for row in theirs if row not in rows] == []
            assert [r for r in rows if r.get("tenant_id") == rivals["tenants"].pk and r not in theirs] == []

        requests = list(probes(route, own, rivals))
        beside_a_rival = [observe(globex, *request, leaves_the_rival_alone) for request in requests]

    for request, (status, text) in zip(requests, beside_a_rival, strict=True):
        assert (status, text) == observe(globex, *request), request
        assert status < 500 and NODE not in text, request


@every_route
def test_a_read_only_token_writes_nothing(route, own, hoster, globex):
    readers = [client_of(globex.tenant, read_only=True), client_of(read_only=True)]

    with changing_nothing():
        for operation in operations_of(route):
            path, body = operation.at(own.get(route)), EXAMPLES[route].body if route in EXAMPLES else None
            for reader, writer in zip(readers, (globex, hoster), strict=True):
                status = reader.request(operation.method, path, body).status_code
                assert status == (writer.get(path).status_code if operation.method == "GET" else 403), (
                    operation
                )


@every_route
def test_nothing_answers_without_a_token(route, own):
    for operation in operations_of(route):
        response = ApiClient().request(operation.method, operation.at(own.get(route)))

        assert refusal(response) == (401, "not_authenticated", None), operation
        assert response["WWW-Authenticate"] == "Bearer"


def test_tenants_write_only_to_these_routes(own, globex):
    writes = [operation for operation in OPERATIONS if operation.method != "GET"]
    allowed = {o.route for o in writes if observe(globex, o.method, o.at(own[o.route]), None, {})[0] != 403}

    assert allowed == {
        *("members", "tokens", "gpu-devices", "reservations", "worker-pools"),
        *("vms", "ssh-keys", "namespaces", "kubeconfigs", "webhooks", "budgets"),
    }


@pytest.mark.parametrize("route", VIEWS)
def test_a_list_filters_by_its_references_name_and_phase(route):
    serializer = VIEWS[route](action="list").get_serializer_class()()
    references = {name for name, field in serializer.fields.items() if hasattr(field, "slug_field")}
    promised = references | {"name", "phase", "tenant", "cluster", "gpu_class"} & serializer.fields.keys()

    assert promised <= VIEWS[route].filters.keys()
