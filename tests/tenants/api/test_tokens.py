from datetime import datetime, timedelta

import pytest
from django.utils import timezone

from tenants.models import Token
from tests.api import ApiClient, changing_nothing, client_of, refusal, stored


def in_days(days):
    return timezone.now() + timedelta(days=days)


def test_a_secret_is_shown_once_and_stored_nowhere(acme):
    made = acme.create("tokens", name="deploy")

    assert ApiClient(made["token"]).read("me")["tenant"] == "acme"
    assert "token" not in acme.read(f"tokens/{made['id']}")
    assert made["token"] not in repr(stored())


@pytest.mark.parametrize("secret", ["gpuplane_unknown", "é", "a b"])
def test_an_unknown_token_is_refused(db, secret):
    assert refusal(ApiClient(secret).get("me")) == (401, "authentication_failed", None)


def test_a_token_stops_working_when_it_expires(acme):
    Token.objects.update(expires_at=in_days(1))
    assert acme.get("me").status_code == 200

    Token.objects.update(expires_at=timezone.now())
    assert refusal(acme.get("me")) == (401, "authentication_failed", None)


def test_a_revoked_token_stops_working_at_once(acme):
    other = client_of(acme.tenant, "old")

    assert acme.delete(f"tokens/{other.token.pk}").status_code == 204

    assert other.get("me").status_code == 401
    assert acme.list("events", object="token/old")[0]["reason"] == "Revoked"


def test_the_last_use_is_recorded_at_most_once_a_minute(acme):
    def last_use():
        acme.read("me")
        return Token.objects.get().last_used_at

    assert acme.token.last_used_at is None
    first = last_use()
    assert first == last_use()

    Token.objects.update(last_used_at=first - timedelta(seconds=61))
    assert last_use() > first


def test_a_tenant_cannot_make_a_token_with_more_rights(acme, globex):
    reader = client_of(acme.tenant, read_only=True)

    with changing_nothing():
        assert refusal(acme.post("tokens", name="x", role="hoster")) == (403, "permission_denied", "role")
        assert refusal(acme.post("tokens", name="x", tenant="globex")) == (400, "does_not_exist", "tenant")
        assert refusal(reader.post("tokens", name="x", read_only=True))[0] == 403
        assert refusal(acme.patch(f"tokens/{reader.token.pk}", read_only=False))[0] == 405


@pytest.mark.parametrize("role", ["tenant", "hoster"])
def test_a_token_cannot_make_one_that_outlives_it(acme, role):
    end = in_days(2)
    issuer = client_of(acme.tenant if role == "tenant" else None, expires_at=end)

    def expiry_of(**fields):
        return datetime.fromisoformat(issuer.create("tokens", name="x", role=role, **fields)["expires_at"])

    assert expiry_of() == expiry_of(expires_at=None) == end
    assert expiry_of(expires_at=in_days(1)) < end
    assert refusal(issuer.post("tokens", name="x", role=role, expires_at=in_days(3)))[::2] == (
        400,
        "expires_at",
    )


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({}, "tenant"),
        ({"role": "hoster", "tenant": "acme"}, "tenant"),
        ({"role": "root"}, "role"),
        ({"tenant": "acme", "name": "My Token"}, "name"),
        ({"tenant": "acme", "expires_at": "2020-01-01"}, "expires_at"),
        ({"tenant": "acme", "expires_at": "9999-12-31T23:59:59-10:00"}, "expires_at"),
    ],
)
def test_bad_input_names_the_field_and_changes_nothing(hoster, acme, body, field):
    with changing_nothing():
        assert refusal(hoster.post("tokens", **{"name": "x"} | body))[::2] == (400, field)
