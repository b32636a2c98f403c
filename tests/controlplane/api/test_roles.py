"""Every operation, with a token of every kind of maker. A new route needs its place in these tables."""

import pytest
from django.contrib.auth.models import Group, Permission, User

from tenants import tokens
from tenants.models import Membership
from tenants.records import rehearsal
from tests.api import client_of, person
from tests.controlplane.api.routes import OPERATIONS, ROUTES

pytestmark = pytest.mark.usefixtures("no_network")

EVERY = set(ROUTES)
FLEET = {"nodes", "cloud-credentials", "machine-pools", "machines", "orphans"}
TENANTS_READ = EVERY - FLEET
TENANTS_WRITE = {"tokens", "gpu-devices", "reservations", "worker-pools", "vms", "ssh-keys", "kubeconfigs"}
TENANTS_WRITE |= {"webhooks"}
# It needs the right to write that route.
MAKES = {"POST namespaces/{id}/kubeconfig/": "kubeconfigs", "POST incidents/{id}/credit/": "adjustments"}
HOSTERS_ONLY = {"POST gpu-devices/{id}/move/", "POST gpu-devices/{id}/promote/"}
BILLING_READS = {"me", "tenants", "quotas", "prices", "gpu-classes", "gpu-devices", "reservations"}
BILLING_READS |= {
    "usage",
    "earnings",
    "incidents",
    "vms",
    "vm-images",
    "statements",
    "adjustments",
    "budgets",
}

# The routes that each reads, and those that it writes.
IN_A_TENANT = {
    "owner": (TENANTS_READ, TENANTS_WRITE | {"members", "budgets"}),
    "member": (TENANTS_READ, TENANTS_WRITE),
    "viewer": (TENANTS_READ, set()),
    "billing": (BILLING_READS, set()),
    "operator without a role": (TENANTS_READ - {"members"}, TENANTS_WRITE | {"budgets"}),
    "staff": (TENANTS_READ, TENANTS_WRITE | {"budgets"}),
    "nobody": (TENANTS_READ, TENANTS_WRITE | {"budgets"}),
}
IN_THE_FLEET = {
    "operator": (EVERY, EVERY),
    "viewer": (EVERY, set()),
    "billing": (BILLING_READS, {"prices", "statements", "adjustments", "budgets"}),
    "nobody": (EVERY, EVERY),
}


def staff(group):
    user = User.objects.create_user(group, is_staff=True)
    user.groups.add(Group.objects.get(name=group))
    return user


def maker_in(tenant, who):
    if who == "nobody":
        return None
    if who not in ("staff", "operator without a role"):
        return person(tenant, who, "maker")
    user = staff("operator")
    if who != "staff":
        Membership.objects.create(user=user, tenant=tenant)
    return user


@pytest.fixture
def anyone_has_tokens(monkeypatch):
    """Viewers and billing can't issue one. If they could, it must still have only their rights."""
    monkeypatch.setattr(tokens, "_backs", lambda maker, token: True)


def allowed_to(client, own):
    def is_allowed(operation):
        with rehearsal():
            status = client.request(operation.method, operation.at(own.get(operation.route))).status_code
        assert status not in (401, 500), operation
        return status != 403

    return {str(operation) for operation in OPERATIONS if is_allowed(operation)}


def operations(reads, writes):
    return {
        str(each)
        for each in OPERATIONS
        if MAKES.get(str(each), each.route) in (reads if each.method == "GET" else writes)
    }


@pytest.mark.usefixtures("anyone_has_tokens")
@pytest.mark.parametrize("who", IN_A_TENANT)
def test_a_tenants_token_has_its_makers_rights(who, own, globex):
    client = client_of(globex.tenant, made_by=maker_in(globex.tenant, who))

    assert allowed_to(client, own) == operations(*IN_A_TENANT[who]) - HOSTERS_ONLY


@pytest.mark.usefixtures("anyone_has_tokens")
@pytest.mark.parametrize("who", IN_THE_FLEET)
def test_a_hosters_token_has_its_makers_rights(who, own):
    client = client_of(made_by=None if who == "nobody" else staff(who))

    assert allowed_to(client, own) == operations(*IN_THE_FLEET[who])


def test_staff_cannot_hand_out_a_role_with_rights_that_they_lack(globex):
    user = staff("viewer")
    user.user_permissions.set(Permission.objects.filter(codename__in=["add_token", "add_member"]))
    client = client_of(made_by=user)

    statuses = {
        role: client.post("members", tenant="globex", email=f"{role}@example.com", role=role).status_code
        for role in ("owner", "member", "viewer", "billing")
    }

    assert statuses == {"owner": 403, "member": 403, "viewer": 201, "billing": 201}
