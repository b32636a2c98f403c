"""What every route does with a request's body and parameters."""

import pytest

from tests.api import changing_nothing, detail, refusal
from tests.factories import TenantFactory


@pytest.mark.parametrize(
    "body",
    ["{", "[]", "null", '{"name": NaN}', b"\xff", '{"name": "\\ud800"}', "[" * 99_999],
    ids=lambda body: ascii(body[:20]),
)
def test_a_body_that_is_not_a_json_object_is_refused(hoster, body):
    assert refusal(hoster.request("POST", "tenants", body)) == (400, "parse_error", None)


def test_a_byte_order_mark_is_accepted(hoster):
    assert hoster.request("POST", "tenants", '\ufeff{"name": "acme"}\r\n').status_code == 201


def test_a_form_is_refused_as_the_wrong_media_type(hoster):
    assert refusal(hoster.http.post("/api/v1/tenants/", {"name": "acme"}))[0] == 415


def test_the_body_limit_is_exact(hoster, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 2048

    with changing_nothing():
        response = hoster.request("POST", "tenants", '{"name": "acme"}'.ljust(2049))

    assert (*refusal(response), detail(response)) == (
        413,
        "too_large",
        None,
        "The body is larger than 2048 bytes.",
    )
    assert hoster.request("POST", "tenants", '{"name": "acme"}'.ljust(2048)).status_code == 201


def test_deep_nesting_and_nul_are_refused_by_field(hoster):
    nested = f'{{"tolerations": {"[" * 21}{"]" * 21}}}'

    assert refusal(hoster.request("POST", "gpu-classes", nested)) == (400, "invalid", "tolerations")
    assert refusal(hoster.post("gpu-classes", node_selector={"a": "\0"})) == (
        400,
        "invalid",
        "node_selector.a",
    )
    assert refusal(hoster.get("tenants", name="\0"))[::2] == (400, "name")


def test_every_faulty_field_is_listed(hoster):
    errors = hoster.post("tenants", parent="nobody", suspended="maybe").json()

    assert errors["type"] == "validation_error"
    assert [(error["attr"], error["code"]) for error in errors["errors"]] == [
        ("name", "required"),
        ("parent", "does_not_exist"),
        ("suspended", "invalid"),
    ]


def test_what_was_read_can_be_written_back(hoster, acme):
    with changing_nothing():
        assert hoster.request("PUT", "tenants/acme", hoster.read("tenants/acme")).status_code == 200


def test_a_misspelt_or_repeated_filter_is_refused_rather_than_ignored(hoster):
    assert refusal(hoster.get("gpu-devices", tenat="acme")) == (400, "unknown", "tenat")
    assert refusal(hoster.get("gpu-devices", tenant=["acme", "globex"])) == (400, "invalid", "tenant")
    assert detail(hoster.get("gpu-devices", phase="bound")) == "Use one of Pending, Bound, Attached, Lost."


def test_a_dry_run_is_never_taken_for_the_real_thing(hoster):
    TenantFactory(name="acme")

    with changing_nothing():
        assert refusal(hoster.delete("tenants/acme", dry_run="true")) == (400, "unknown", "dry_run")
        for query in ({"dryrun": "true"}, {"dry_run": ""}, {"dry_run": "All"}):
            assert refusal(hoster.request("POST", "tenants", {"name": "x"}, query=query))[::2] == (
                400,
                *query,
            )


def test_a_flood_of_parameters_is_bad_input(hoster):
    assert refusal(hoster.get("tenants", name=["a"] * 1001))[0] == 400


def test_an_unknown_route_answers_in_the_error_format(hoster):
    assert refusal(hoster.get("gpus")) == (404, "not_found", None)
    assert "ends with a slash" in detail(hoster.http.post("/api/v1/tenants"))
