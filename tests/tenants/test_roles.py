"""Whose rights are what, and what ends when they change."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.apps import apps
from django.contrib.auth.models import Group, Permission, User
from django.db import connection

from core.errors import Conflict, Forbidden, Refusal
from gpus.models import GPUDevice
from tenants import groups, members, revocation, tenancy
from tenants.callers import Caller
from tenants.models import Member, Membership, Token
from tests.api import changing_nothing, client_of, person
from tests.factories import TenantFactory
from tests.tenants.people import SERVER, invited, member_of


@pytest.fixture
def tenant(db):
    return TenantFactory(name="acme")


def acting(user, tenant):
    return Caller.in_tenant(user, tenant.pk)


@pytest.mark.parametrize("group", ["operator", "billing", "viewer", "custom", None])
def test_a_membership_without_a_role_has_what_its_groups_and_permissions_give(group, tenant):
    Group.objects.create(name="custom").permissions.set(
        Permission.objects.filter(codename="change_gpudevice")
    )
    user = User.objects.create_user("dana", is_staff=True)
    user.groups.set(Group.objects.filter(name=group))
    user.user_permissions.set(Permission.objects.filter(codename="view_price"))
    Membership.objects.create(user=user, tenant=tenant)
    caller = acting(user, tenant)

    has = {
        f"{label}.{verb}_{model._meta.model_name}"
        for label in groups.APPS
        for model in apps.get_app_config(label).get_models()
        for verb in model._meta.default_permissions
        if caller.has(verb, model)
    }

    assert has == {each for each in user.get_all_permissions() if not each.endswith("_member")}


def test_the_role_in_that_tenant_decides_whatever_the_groups_say(tenant):
    user, other, strange = person(tenant, "viewer"), TenantFactory(), TenantFactory()
    user.groups.add(Group.objects.get(name="operator"))
    Membership.objects.create(user=user, tenant=other, role="owner")

    assert [acting(user, each).has("add", GPUDevice) for each in (tenant, other, strange)] == [
        False,
        True,
        False,
    ]
    assert [acting(user, other).reach.covers(each.pk) for each in (tenant, other)] == [False, True]


@pytest.mark.parametrize("change", [{"is_active": False}, None])
def test_a_person_is_read_afresh(change, tenant):
    user = person(tenant, "owner")
    rows = User.objects.filter(pk=user.pk)
    rows.update(**change) if change else rows.delete()

    assert not acting(user, tenant).has("view", GPUDevice) and not acting(user, tenant).has_access


def test_scripts_see_no_invitation_among_memberships(tenant):
    invited(tenant, "new@example.com")
    user = person(tenant, "member")

    assert [each.user for each in (*Membership.objects.all(), *tenant.memberships.all())] == [user, user]


@pytest.mark.parametrize("role", ["member", "viewer", "billing", ""])
def test_only_owners_manage_members_and_anyone_may_leave(role, tenant):
    owner, user = person(tenant, "owner"), person(tenant, role, "dana")
    user.groups.add(Group.objects.get(name="operator"))
    by, pending = acting(user, tenant), invited(tenant, "new@example.com")
    attempts = [
        lambda: members.invite(tenant, "me@example.com", "viewer", by=by),
        lambda: members.invite_again(pending, by=by),
        lambda: members.set_role(member_of(user), "owner", by=by),
        lambda: members.remove(member_of(owner), by=by),
        lambda: members.remove(pending, by=by),
    ]
    for attempt in attempts:
        with changing_nothing(), pytest.raises(Forbidden):
            attempt()

    members.remove(member_of(user), by=by)

    assert not acting(user, tenant).has_access


def test_an_owner_has_no_say_in_another_tenant_where_they_are_less(tenant):
    user, other = person(tenant, "owner"), TenantFactory()
    Membership.objects.create(user=user, tenant=other, role="member")

    for by in (acting(user, tenant), acting(user, other), Caller("", user=user)):
        with pytest.raises(Forbidden):
            members.set_role(member_of(user, other), "owner", by=by)


def test_the_last_owner_stays_unless_the_hoster_removes_them(tenant):
    owner, resting = person(tenant, "owner"), person(tenant, "owner", "resting")
    User.objects.filter(pk=resting.pk).update(is_active=False)
    members.invite(tenant, "next@example.com", "owner", by=SERVER)
    by = acting(owner, tenant)

    with pytest.raises(Conflict, match="last owner"):
        members.remove(member_of(owner), by=by)
    with pytest.raises(Conflict, match="last owner"):
        members.set_role(member_of(owner), "member", by=by)

    members.remove(member_of(owner), by=SERVER)
    assert not acting(owner, tenant).has_access


@pytest.mark.locking
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("whom", ["themselves", "each other"])
def test_of_two_owners_who_race_one_stays(whom, monkeypatch):
    tenant = TenantFactory()
    owners = [person(tenant, "owner", name) for name in "ab"]
    both_checked, check = threading.Barrier(2), members._keep_an_owner

    def check_and_linger(*arguments):
        check(*arguments)
        try:
            both_checked.wait(0.3)
        except threading.BrokenBarrierError:
            return

    def remove(user, target):
        try:
            members.remove(member_of(target), by=acting(user, tenant))
        except Refusal:
            return
        finally:
            connection.close()

    monkeypatch.setattr(members, "_keep_an_owner", check_and_linger)
    with ThreadPoolExecutor(2) as threads:
        list(threads.map(remove, owners, owners if whom == "themselves" else owners[::-1]))

    assert Member.objects.filter(role="owner").count() == 1


def test_tokens_follow_their_makers_role_and_end_for_good(tenant):
    user, other = person(tenant, "owner"), TenantFactory()
    Membership.objects.create(user=user, tenant=other, role="member")
    here, there = client_of(tenant, made_by=user), client_of(other, made_by=user)
    member = member_of(user, tenant)

    assert members.set_role(member, "member", by=SERVER) == []
    assert here.patch(f"members/{member.pk}", role="owner").status_code == 403
    assert members.set_role(member, "viewer", by=SERVER) == [here.token]
    members.set_role(member, "owner", by=SERVER)

    assert (here.get("me").status_code, there.get("me").status_code) == (401, 200)


@pytest.mark.parametrize("role", ["viewer", "billing"])
def test_those_who_only_read_issue_no_token(role, tenant):
    with pytest.raises(Forbidden):
        client_of(tenant, made_by=person(tenant, role))


def test_other_packages_hear_of_a_removal_once_it_is_written(tenant, request):
    user, heard = person(tenant, "member"), []

    def listen(user, **signal):
        heard.append(acting(user, tenant).has_access)

    revocation.rights_changed.connect(listen)
    request.addfinalizer(lambda: revocation.rights_changed.disconnect(listen))
    members.remove(member_of(user), by=SERVER)

    assert heard == [False]


def test_a_tenant_is_deleted_with_its_members_who_are_left_with_nothing(tenant):
    owner = person(tenant, "owner")
    client_of(tenant, made_by=owner).create("members", email="new@example.com", role="member")

    tenancy.delete_tenant(tenant, actor="test")

    connection.check_constraints()
    assert not (Member.objects.exists() or Token.objects.exists() or Caller("", user=owner).has_access)
