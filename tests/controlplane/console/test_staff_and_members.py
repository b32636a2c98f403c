"""Access ends with the reason for it."""

import re

import pytest
from django.contrib.auth.models import Group, Permission, User
from django.test import Client

from clusters.models import Cluster
from controlplane.console.widgets import url, url_of
from gpus.inventory import classes
from gpus.models import GPUClass, GPUDevice, Quota
from tenants import tenancy, tokens
from tenants.models import Event, Membership, Tenant, Token
from tests import factories
from tests.api import ApiClient, changing_nothing, refusal
from tests.controlplane.console import PAGES, PASSWORD, crawl, one_of_everything, signed_in, text_of, twice
from tests.controlplane.console.forms import submit, words_of
from workers.models import VMImage


def user(name):
    return User.objects.get(username=name)


def issued_by(client, name="ci", **typed):
    page = submit(client, url(Token, "add"), name=name, **typed).text
    return ApiClient(*re.findall(rf"{tokens.PREFIX}[\w-]+", page))


def is_logged_in(client):
    return client.get("/admin/").status_code == 200


@pytest.fixture
def member(rows):
    return signed_in("member", rows[Tenant])


@pytest.mark.parametrize("how", ["in the console", "by a script"])
def test_a_member_who_loses_their_last_tenant_has_nothing(how, member, superuser, rows):
    api = issued_by(member, tenant=rows[Tenant].pk)

    if how == "in the console":
        assert "Revoked 1 token (ci)." in submit(superuser, url_of(user("member"), "edit"), tenants=[]).text
    else:
        Membership.objects.all().delete()

    assert {member.get(url(model)).status_code for model in PAGES} == {403}
    assert member.post(url(Token, "add"), {"name": "mine", "role": "hoster"}).status_code == 403
    home = text_of(member, "/admin/")
    assert "nothing to show" in home and "acme" not in home
    assert api.get("me").status_code == 401
    assert "neither staff nor a member" in text_of(superuser, url_of(user("member")))


def test_one_of_the_staff_who_is_made_a_member_does_not_become_staff_again(operator, superuser, rows):
    hosters = issued_by(operator, role="hoster")

    submit(superuser, url_of(user("operator"), "edit"), tenants=[rows[Tenant].pk])
    submit(superuser, url_of(user("operator"), "edit"), tenants=[])

    assert (operator.get(url(Cluster)).status_code, hosters.get("me").status_code) == (403, 401)
    submit(superuser, url_of(user("operator"), "edit"), staff="on")
    assert (operator.get(url(Cluster)).status_code, hosters.get("me").status_code) == (200, 401)


def test_a_new_user_is_staff_only_if_that_is_ticked(superuser, rows):
    typed = {"username": "dana", "groups": ["operator"], **twice(PASSWORD)}
    both = submit(superuser, url(User, "add"), **typed, staff="on", tenants=[rows[Tenant].pk])
    assert "Untick either" in both.text

    assert "so they see nothing" in submit(superuser, url(User, "add"), **typed).text

    dana = Client()
    dana.post("/admin/login/", {"username": "dana", "password": PASSWORD})
    assert is_logged_in(dana) and dana.get(url(Cluster)).status_code == 403


@pytest.mark.parametrize("how", ["in the console", "by a script"])
def test_deactivation_ends_sessions_and_tokens_for_good(how, operator, superuser):
    api = issued_by(operator, role="hoster")
    offspring = ApiClient(api.create("tokens", name="offspring", role="hoster")["token"])

    for is_active in (False, True):
        if how == "in the console":
            submit(superuser, url_of(user("operator"), "edit"), is_active=["on"] * is_active)
        else:
            (row := user("operator")).is_active = is_active
            row.save()

    assert not is_logged_in(operator) and is_logged_in(superuser)
    assert (api.get("me").status_code, offspring.get("me").status_code) == (401, 401)
    assert Event.objects.filter(reason="Revoked", detail="Made by operator.").count() == 2


def test_deleting_a_user_says_which_tokens_go_and_revokes_them(operator, superuser):
    api = issued_by(operator, role="hoster")
    path = url_of(user("operator"), "delete")
    assert "1 token (ci)" in text_of(superuser, path)

    assert "Revoked 1 token (ci)." in submit(superuser, path).text
    assert api.get("me").status_code == 401


def test_a_token_has_at_most_its_makers_rights(operator, superuser):
    api = issued_by(operator, role="hoster")
    user("operator").groups.set(Group.objects.filter(name="viewer"))
    user("operator").user_permissions.set(Permission.objects.filter(codename="add_token"))

    assert api.list("tenants") == []
    with changing_nothing():
        assert refusal(api.post("tenants", name="initech"))[0] == 403


def test_a_token_that_no_person_made_outlasts_every_user(superuser, hoster):
    User.objects.all().delete()
    assert hoster.list("tokens")[0]["made_by"] is None


def test_a_token_says_who_made_it_and_a_tenant_reads_no_staff_login(operator, member, rows):
    issued_by(operator, "from-staff", tenant=rows[Tenant].pk)
    api = issued_by(member, "own", tenant=rows[Tenant].pk)

    made = {token["name"]: token["made_by"] for token in api.list("tokens")}
    assert made == {"acme-token": None, "from-staff": "your hoster", "own": "member"}
    assert {event["actor"] for event in api.list("events", kind="token")} == {"your hoster", "user member"}
    assert api.list("events", actor="user operator") == []
    assert "operator" in words_of(operator.get(url_of(Token.objects.get(name="from-staff"))))


@pytest.mark.parametrize("verb", ["add", "password"])
def test_a_password_is_asked_for_twice_and_taken_as_typed(verb, superuser, rows):
    path = url(User, "add") if verb == "add" else url_of(rows[User], "password")
    name, padded = "dana" if verb == "add" else rows[User].username, f" {PASSWORD} "
    with changing_nothing():
        assert (
            "differ" in submit(superuser, path, username=name, password=padded, password_again=PASSWORD).text
        )

    submit(superuser, path, username=name, **twice(padded))

    assert Client().post("/admin/login/", {"username": name, "password": padded}).status_code == 302


def test_a_member_sees_no_name_that_is_not_theirs_on_any_page(member, rows):
    theirs, staff = one_of_everything("globex"), signed_in("superuser")
    User.objects.filter(username="superuser").update(username="staff-login")
    # Images belong to no tenant.
    VMImage.objects.filter(name="globex-image").update(name="debian")
    parent = factories.TenantFactory(name="holding")
    classes.update(theirs[GPUClass], {"tenants": [theirs[Tenant]]}, actor="hoster token staff-script")
    submit(staff, url_of(rows[Tenant], "edit"), parent=parent.pk, external_id="7")
    tenancy.update_tenant(rows[Tenant], {"vgpu_entitled": True}, actor="hoster token staff-script")
    submit(staff, url(Quota, "add"), tenant=parent.pk, limit=1)
    submit(staff, url(Quota, "add"), tenant=rows[Tenant].pk, gpu_class=theirs[GPUClass].pk, limit=1)
    issued_by(staff, tenant=rows[Tenant].pk)
    GPUDevice.objects.update(exclusions={"cordoned": 41})
    order = {"tenant": rows[Tenant].pk, "name": "more", "gpu_class": rows[GPUClass].pk}
    refused = submit(member, url(GPUDevice, "add"), **order).text
    assert "The quota of a parent tenant" in refused
    submit(staff, url_of(parent, "suspend"))

    pages = crawl(member) | {"the refusal": refused}

    for path, text in pages.items():
        assert not re.findall("globex|metal|Cordoned|holding|staff-login|staff-script", text), path
    assert "acme-cluster" in pages[url(GPUDevice, "add")] and "your hoster" in pages[url_of(rows[Tenant])]
    for guess in ("staff-login", "holding", "metal"):
        assert "Nothing matches" in text_of(member, url(Event), q=guess)
    assert "holding" in text_of(staff, url_of(rows[Tenant]))


def test_a_suspended_parents_child_shows_as_suspended_and_its_members_are_told(member, operator, rows):
    parent = factories.TenantFactory(name="holding", suspended=True)
    Tenant.objects.filter(name="acme").update(parent=parent, suspended=True)

    assert "until you resume holding" in submit(operator, url_of(rows[Tenant], "resume")).text

    assert "Suspended with its parent" in text_of(operator, url(Tenant), status="Suspended")
    assert url_of(rows[Tenant]) not in text_of(operator, url(Tenant), status="Active")
    assert "acme is suspended, along with a parent tenant." in text_of(member, url(GPUDevice))


def test_a_parents_quota_shows_on_its_childs_page_and_lists_the_childs_devices(member, operator, rows):
    quota = factories.QuotaFactory(tenant__name="holding", limit=1)
    Tenant.objects.filter(name="acme").update(parent=quota.tenant)

    for client, path in (
        (operator, url_of(rows[Tenant])),
        (member, url_of(rows[Tenant])),
        (member, "/admin/"),
    ):
        assert "1 of 1" in text_of(client, path).partition("Quotas of parents")[2]
    assert url_of(rows[GPUDevice]) in text_of(operator, url_of(quota))


def test_a_timeline_repeats_no_reason_and_shows_no_columns_name(superuser):
    submit(superuser, url(User, "add"), username="dana", **twice(PASSWORD))

    page = words_of(submit(superuser, url_of(user("dana"), "edit"), is_active=[]))

    assert "Created Created." not in page and "Changed active to no." in page
