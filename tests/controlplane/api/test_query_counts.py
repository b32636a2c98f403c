import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from tests.controlplane.api.routes import EXAMPLES, VIEWS, Owner, operations_of
from tests.factories import GPUClassFactory

QUERIES = {
    **{path: {} for path in ("usage/export/", "statements/export/", "statements/preview/")},
    "reservations/slots/": {"gpu_class": "l40s", "nodes": 1, "gpus_per_node": 1, "hours": 1},
}


def queries_of(client, path):
    with CaptureQueriesContext(connection) as queries:
        response = client.get(path, **QUERIES.get(path, {"page_size": 1000}))
        response.getvalue()
    assert response.status_code in (200, 403), response.content
    return len(queries)


@pytest.mark.parametrize("route", VIEWS)
def test_a_list_runs_as_many_queries_for_500_rows_as_for_one(route, hoster, globex, east, l40s):
    def add(numbers):
        for number in numbers:
            # A tenant has one quota and one price for each class.
            gpu_class = GPUClassFactory() if route in ("quotas", "prices") else l40s
            EXAMPLES[route].row(Owner(globex.tenant, east, gpu_class, f"row-{number}"))

    def counts():
        return {(role, path): queries_of(client, path) for role, client in clients.items() for path in paths}

    clients = {"hoster": hoster, "tenant": globex}
    paths = ["me/", *(o.path for o in operations_of(route) if o.method == "GET" and not o.is_detail)]
    add(range(1))
    # A token's first use is recorded.
    counts()
    for_one = counts()

    add(range(1, 500))

    assert counts() == for_one
    assert len(hoster.list(route, page_size=1000)) >= 500
