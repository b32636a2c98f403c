"""Schemathesis sends valid and invalid requests to every operation, as the hoster and as a tenant."""

import functools
import json
import os

import pytest
import schemathesis
from django.core.wsgi import get_wsgi_application
from django.db import connection
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st
from rest_framework.renderers import JSONRenderer
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from tenants.records import rehearsal
from tests.controlplane.api.routes import EXAMPLES, ROUTES, operations_of, schema

pytestmark = pytest.mark.usefixtures("no_network")

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
# Raise it for a longer search.
EXAMPLES_EACH = int(os.environ.get("FUZZ_EXAMPLES", "5"))


@functools.cache
def api():
    loaded = schemathesis.openapi.from_dict(json.loads(JSONRenderer().render(schema())))
    loaded.app = get_wsgi_application()
    # Or it would draw on the literals in our source, and every edit would change the cases.
    loaded.config.analysis.constants.enabled = False
    loaded.config.generation.with_security_parameters = False
    return loaded


@pytest.fixture(autouse=True)
def one_connection(monkeypatch):
    """A real request ends by closing a connection that is in a transaction, as the test's is."""
    monkeypatch.setattr(connection, "close_if_unusable_or_obsolete", lambda: None)


def grounded(case, operation, own):
    """The case aimed at a real row, and then a working body with each generated field in turn.

    Generated names and ids match nothing, so as they come most cases end at a 404 or at the first reference.
    """
    real = {name: str(getattr(own[operation.route], name)) for name in case.path_parameters or {}}
    aimed = functools.partial(case.operation.Case, path_parameters=real, media_type=case.media_type)
    if real:
        yield aimed(query=case.query, body=case.body)
    if isinstance(case.body, dict) and (operation.is_create or operation.method == "PATCH"):
        working = EXAMPLES[operation.route].body if operation.is_create else {}
        yield from (aimed(body=working | {name: value}) for name, value in case.body.items())


def fuzz(operation, own, clients):
    described = api()[f"/api/v1/{operation.path}"][operation.method]

    @seed(2026)
    @settings(
        max_examples=EXAMPLES_EACH,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.one_of(described.as_strategy(generation_mode=mode) for mode in GenerationMode))
    def send(case):
        for client in clients:
            headers = {"Authorization": f"Bearer {client.secret}"}
            for each in (case, *grounded(case, operation, own)):
                with rehearsal():
                    status = each.call_and_validate(headers=headers, checks=CHECKS).status_code
                assert status != 401
                if status == 403:
                    break

    send()


@pytest.mark.parametrize("route", ROUTES)
def test_no_request_gets_a_500_or_an_answer_that_differs_from_the_schema(route, own, hoster, globex):
    for operation in operations_of(route):
        fuzz(operation, own, [hoster, globex])
