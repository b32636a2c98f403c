"""A person in several tenants."""

import pytest

from controlplane.console.widgets import url, url_of
from gpus.models import GPUDevice
from tenants.models import Member, Membership, Tenant, Token
from tests.api import changing_nothing, person
from tests.controlplane.console import browser_of, text_of
from tests.controlplane.console.forms import opened, submit
from tests.factories import DeviceFactory, TenantFactory
from tests.tenants.people import member_of


@pytest.fixture
def devices(db):
    return {name: DeviceFactory(tenant__name=name, name=f"{name}-hold") for name in ("acme", "globex")}


@pytest.fixture
def user(devices):
    user = person(devices["acme"].tenant, "owner", "dana")
    Membership.objects.create(user=user, tenant=devices["globex"].tenant, role="viewer")
    return user


@pytest.fixture
def dana(user):
    return browser_of(user)


def at(verb, name):
    return f"/admin/{verb}/{Tenant.objects.get(name=name).pk}/"


def holds_seen_by(client):
    page = text_of(client, url(GPUDevice))
    return [name for name in ("acme", "globex") if f"{name}-hold" in page]


def test_the_current_tenant_decides_what_is_seen_and_allowed(dana):
    assert (holds_seen_by(dana), dana.get(url(GPUDevice, "add")).status_code) == (["acme"], 200)
    assert at("switch", "globex") in text_of(dana, "/admin/")

    dana.post(at("switch", "globex"))

    assert (holds_seen_by(dana), dana.get(url(GPUDevice, "add")).status_code) == (["globex"], 403)


def test_nobody_switches_to_or_leaves_a_tenant_that_is_not_theirs(dana):
    TenantFactory(name="initech")

    assert [dana.post(at(verb, "initech")).status_code for verb in ("switch", "leave")] == [404, 404]
    assert dana.get(at("switch", "globex")).status_code == 405


def test_an_owner_of_one_tenant_is_only_a_viewer_of_the_others_rows(dana, devices):
    with changing_nothing():
        dana.post(url(GPUDevice, "release_all"), {"selected": devices["globex"].pk, "confirmed": ""})
        assert dana.post(url_of(devices["globex"], "release")).status_code == 403
        dana.post(at("switch", "acme"))
        typed = {"tenant": devices["globex"].tenant_id, "email": "me@example.com", "role": "owner"}
        assert dana.post(url(Member, "add"), typed).status_code == 403


def test_a_form_is_for_the_tenant_that_it_was_opened_in(dana):
    form = opened(dana, url(Token, "add"))
    dana.post(at("switch", "globex"))

    form.send(name="ci")

    assert Token.objects.get().tenant.name == "acme"


def test_a_page_that_refreshes_in_another_tab_does_not_switch(dana, devices):
    assert dana.get(url_of(devices["globex"]), headers={"X-Refresh": "1"}).status_code == 200
    assert holds_seen_by(dana) == ["acme"]


def test_whoever_leaves_their_current_tenant_is_in_their_other_one(dana):
    dana.post(at("switch", "globex"))

    assert "You have left globex." in submit(dana, at("leave", "globex")).text
    assert holds_seen_by(dana) == ["acme"]
    assert "last owner" in submit(dana, at("leave", "acme")).text


def test_an_owner_who_steps_down_lands_on_a_page_that_they_may_open(dana, user, devices):
    person(devices["acme"].tenant, "owner")

    response = submit(dana, url_of(member_of(user, devices["acme"].tenant), "edit"), role="billing")

    assert (response.status_code, response.wsgi_request.path) == (
        200,
        "/admin/",
    ) and "Saved." in response.text
