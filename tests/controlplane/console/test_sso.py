"""Single sign-on against a real OIDC server on loopback."""

import socket

import httpx
import pytest
from authlib.integrations.django_client import DjangoOAuth2App
from django.contrib.auth.models import User
from django.test import Client
from joserfc.jwk import KeySet
from oidc_provider_mock import run_server_in_thread

from clusters.models import Cluster
from controlplane.console.entrances import sso
from controlplane.console.widgets import url
from controlplane.processes.ports import free_port
from core.errors import Conflict
from gpus.models import GPUDevice
from tenants import members
from tenants.models import Member, Membership
from tests.api import client_of
from tests.controlplane.console import PASSWORD, text_of
from tests.controlplane.console.forms import words_of
from tests.factories import TenantFactory
from tests.tenants.people import SERVER

# The mock's own use of Authlib.
pytestmark = pytest.mark.filterwarnings("ignore:get_jwt_config:DeprecationWarning")

DANA = "dana@example.com"


@pytest.fixture(scope="module")
def provider():
    with (
        pytest.MonkeyPatch.context() as patch,
        run_server_in_thread(require_nonce=True) as server,
        httpx.Client(base_url=f"http://127.0.0.1:{server.server_port}", trust_env=False) as http,
    ):
        patch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
        yield http


@pytest.fixture(autouse=True)
def tenants(db, provider, settings):
    settings.GPUPLANE_OIDC_ISSUER = str(provider.base_url)
    settings.GPUPLANE_OIDC_CLIENT_ID, settings.GPUPLANE_OIDC_CLIENT_SECRET = "gpuplane", "client-secret"
    settings.GPUPLANE_OIDC_STAFF = [("ops", "operator"), ("finance", "billing"), ("typo", "operators")]
    settings.GPUPLANE_OIDC_MEMBERS = [
        *(("readers", "acme", "viewer"), ("admins", "acme", "owner")),
        *(("partners", "globex", "member"), ("former", "deleted", "owner")),
    ]
    return {name: TenantFactory(name=name) for name in ("acme", "globex")}


@pytest.fixture
def authorize(provider):
    """Goes as far as the provider's redirect back, and returns its address."""

    def authorize(client, groups, sub="1", start="/admin/sso/", **claims):
        provider.put(f"/users/{sub}", json={"email": DANA, "email_verified": True, "groups": groups} | claims)
        return provider.post(client.get(start).url, data={"sub": sub}).headers["Location"]

    return authorize


@pytest.fixture
def sign_in(authorize):
    def sign_in(*arguments, **claims):
        client = Client()
        client.page = client.get(authorize(client, *arguments, **claims), follow=True)
        return client

    return sign_in


def is_in(client):
    return client.get("/admin/").status_code == 200


def roles():
    return dict(Membership.objects.values_list("tenant__name", "role"))


def test_staff_get_their_groups_and_land_where_they_were_going(sign_in, client):
    assert "/admin/sso/?next=%2Fadmin%2Fmap%2F" in text_of(client, "/admin/login/", next="/admin/map/")

    staff = sign_in(["ops", "admins", "other"], start="/admin/sso/?next=/admin/map/")

    assert staff.page.wsgi_request.path == "/admin/map/" and roles() == {}
    assert [staff.get(path).status_code for path in (url(Cluster, "add"), url(User))] == [200, 403]
    assert staff.session.get_expiry_age() == sso.SESSION_SECONDS


def test_a_member_gets_their_strongest_role_in_each_tenant(sign_in):
    member = sign_in(["readers", "admins", "partners"], start="/admin/sso/?next=//example.com/")

    assert member.page.redirect_chain == [("/admin/", 302)]
    assert roles() == {"acme": "owner", "globex": "member"}
    assert [member.get(url(model)).status_code for model in (Member, Cluster)] == [200, 403]
    with pytest.raises(Conflict, match="provider"):
        members.set_role(Member.objects.get(role="member"), "owner", by=SERVER)


def test_the_claim_may_be_nested_and_hold_one_value(sign_in, settings):
    settings.GPUPLANE_OIDC_CLAIM = "realm.role"

    assert is_in(sign_in(["ops"], realm={"role": "readers"})) and roles() == {"acme": "viewer"}


def test_claims_that_the_id_token_lacks_are_asked_for(sign_in, monkeypatch):
    parse = DjangoOAuth2App.parse_id_token

    def small(*arguments, **options):
        return {name: value for name, value in parse(*arguments, **options).items() if name in ("iss", "sub")}

    monkeypatch.setattr(DjangoOAuth2App, "parse_id_token", small)

    assert is_in(sign_in(["readers"])) and roles() == {"acme": "viewer"}


@pytest.mark.parametrize(
    ("groups", "claims", "said"),
    [
        (["other"], {}, "gives you no role here"),
        (["typo", "former"], {}, "gives you no role here"),
        ({"ops": True}, {}, "gives you no role here"),
        (["ops"], {"email_verified": False}, "has not verified dana@example.com"),
        (["ops"], {"email_verified": "false"}, "has not verified"),
        (["ops"], {"email_verified": None}, "has not verified"),
        (["ops"], {"email": None}, "no usable email"),
    ],
)
def test_an_unmapped_or_unverified_person_gets_a_clear_page_and_no_account(groups, claims, said, sign_in):
    client = sign_in(groups, **claims)

    assert client.page.status_code == 403 and said in words_of(client.page)
    assert not is_in(client) and not User.objects.exists()


def test_rights_follow_the_claim_at_each_sign_in(sign_in, tenants):
    first = sign_in(["ops"])
    hosters = client_of(made_by=User.objects.get())

    sign_in(["admins"], email="renamed@example.com")
    assert (first.get(url(Cluster)).status_code, hosters.get("me").status_code) == (403, 401)
    user = User.objects.get(email="renamed@example.com")
    owners = client_of(tenants["acme"], made_by=user)
    Membership.objects.create(user=user, tenant=tenants["globex"], role="billing")

    sign_in(["readers"])
    assert (roles(), owners.get("me").status_code) == ({"acme": "viewer", "globex": "billing"}, 401)

    assert not is_in(sign_in([]))
    assert (roles(), is_in(first), User.objects.count()) == ({}, False, 1)


def test_an_identity_is_never_joined_to_another_account_with_its_address(sign_in):
    local = User.objects.create_superuser(DANA, DANA, PASSWORD)

    reader, namesake = sign_in(["readers"]), sign_in(["partners"], sub="2")

    assert is_in(reader) and is_in(namesake) and reader.get(url(User)).status_code == 403
    assert len({each.user for each in Membership.objects.all()} - {local}) == 2
    assert Client().post("/admin/login/", {"username": DANA, "password": PASSWORD}).status_code == 302


def test_a_disabled_account_stays_out(sign_in):
    sign_in(["ops"])
    User.objects.update(is_active=False)

    assert "is disabled" in sign_in(["ops"]).page.text


def test_an_answer_works_once_and_only_in_the_browser_that_asked(authorize, client):
    back = authorize(client, ["partners"])

    assert "Start again" in Client().get(back).text and not User.objects.exists()
    assert client.get(back).status_code == 302 and client.get(url(GPUDevice)).status_code == 200
    assert client.get(back).status_code == 400


@pytest.mark.parametrize("fault", ["keys", "audience"])
def test_a_token_that_is_not_the_providers_or_not_for_us_is_refused(fault, authorize, client, monkeypatch):
    back, parse = authorize(client, ["ops"]), DjangoOAuth2App.parse_id_token

    def as_another_client(app, token, claims_options, **options):
        app.client_id = claims_options["aud"]["value"] = "another"
        return parse(app, token, claims_options=claims_options, **options)

    if fault == "keys":
        keys = KeySet.generate_key_set("RSA", 2048, count=1).as_dict()
        monkeypatch.setattr(DjangoOAuth2App, "fetch_jwk_set", lambda *_, **__: keys)
    else:
        monkeypatch.setattr(DjangoOAuth2App, "parse_id_token", as_another_client)

    assert "could not be verified" in client.get(back).text and not User.objects.exists()


def test_a_provider_that_names_another_issuer_is_refused(client, monkeypatch, caplog):
    load = DjangoOAuth2App.load_server_metadata
    other = {"issuer": "http://127.0.0.1/another-realm"}
    monkeypatch.setattr(DjangoOAuth2App, "load_server_metadata", lambda app: load(app) | other)

    assert client.get("/admin/sso/").status_code == 502 and "another-realm" in caplog.text


def test_cancelling_at_the_provider_is_said(provider, client):
    back = provider.post(client.get("/admin/sso/").url, data={"action": "deny"}).headers["Location"]

    assert "you cancelled it" in client.get(back).text and not is_in(client)


@pytest.mark.parametrize("how", ["refuses", "hangs"])
def test_a_provider_that_is_down_gives_a_clear_page_and_passwords_still_work(
    how, authorize, client, settings, monkeypatch
):
    User.objects.create_superuser("admin", password=PASSWORD)
    back = authorize(client, ["ops"])
    monkeypatch.setattr(sso, "TIMEOUT_SECONDS", 0.05)

    with socket.create_server(("127.0.0.1", 0)) as silent:
        port = silent.getsockname()[1] if how == "hangs" else free_port()
        settings.GPUPLANE_OIDC_ISSUER = f"http://127.0.0.1:{port}"
        pages = [client.get(path) for path in ("/admin/sso/", back)]

    assert [(page.status_code, "be reached" in page.text) for page in pages] == [(503, True)] * 2
    assert not is_in(client)
    assert client.post("/admin/login/", {"username": "admin", "password": PASSWORD}).status_code == 302


def test_without_an_issuer_there_is_no_single_sign_on(client, settings):
    settings.GPUPLANE_OIDC_ISSUER = ""

    assert client.get("/admin/sso/").status_code == 404 and "sign-on" not in text_of(client, "/admin/login/")
