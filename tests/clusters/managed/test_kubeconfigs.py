"""When a kubeconfig is refused, and when it ends. test_live.py has what the cluster makes of one."""

from datetime import timedelta

import pytest
from django.utils import timezone

from clusters import rights
from clusters.managed import kubeconfigs
from clusters.models import Kubeconfig, Namespace, NamespaceJob, PassState
from tenants import members, users
from tenants.callers import Caller
from tenants.models import Member, Membership
from tests.api import changing_nothing, detail, person, refusal
from tests.factories import KubeconfigFactory


@pytest.fixture
def namespace(acme, hoster):
    row = acme.tenant.namespaces.get()
    hoster.change(f"namespaces/{row.pk}", managed=True)
    NamespaceJob.objects.update(due_at=timezone.now() + timedelta(hours=1))
    return row


def is_woken():
    return NamespaceJob.objects.get().due_at <= timezone.now()


ENDINGS = {
    "removal": lambda user: members.remove(Member.objects.get(user=user), by=Caller("test")),
    "a lesser role": lambda user: members.set_role(
        Member.objects.get(user=user), "viewer", by=Caller("test")
    ),
    "deactivation": lambda user: users.update(user, is_active=False, by=None, actor="test"),
    "deletion": lambda user: users.delete(user, by=None, actor="test"),
}


@pytest.mark.parametrize("how", ENDINGS)
def test_it_ends_with_the_access_of_whoever_fetched_it_and_others_stay(how, namespace):
    leaver, stayer = (person(namespace.tenant, "member", name) for name in ("leaver", "stayer"))
    _, *kept = (KubeconfigFactory(namespace=namespace, made_by=user) for user in (leaver, stayer, None))

    ENDINGS[how](leaver)

    assert (set(Kubeconfig.objects.all()), is_woken()) == (set(kept), True)


def test_the_job_ends_one_that_has_expired_or_whose_member_a_script_removed(namespace):
    KubeconfigFactory(namespace=namespace, made_by=person(namespace.tenant, "member"))
    KubeconfigFactory(namespace=namespace, expires_at=timezone.now())
    Membership.objects.all().delete()
    assert is_woken()

    kubeconfigs.end_unbacked(Kubeconfig.objects.all())

    assert not Kubeconfig.objects.exists()


def test_it_ends_with_its_token_and_when_its_namespace_is_no_longer_managed(namespace, acme, hoster):
    KubeconfigFactory(namespace=namespace, token=acme.token)
    other = KubeconfigFactory(namespace=namespace)

    hoster.delete(f"tokens/{acme.token.pk}")
    assert (list(Kubeconfig.objects.all()), is_woken()) == ([other], True)

    hoster.change(f"namespaces/{namespace.pk}", managed=False)
    assert not Kubeconfig.objects.exists()


def test_each_refusal_names_its_cause(namespace, acme, monkeypatch):
    path = f"namespaces/{namespace.pk}/kubeconfig"
    assert refusal(acme.post(path))[:2] == (409, "not_ready")
    Namespace.objects.update(reason="")
    assert refusal(acme.post(path, seconds=59)) == (400, "min_value", "seconds")
    assert (refusal(acme.post(path))[:2], acme.list("kubeconfigs")) == ((503, "cluster_error"), [])
    monkeypatch.setattr(kubeconfigs, "MOST_PER_NAMESPACE", 0)
    assert refusal(acme.post(path))[:2] == (409, "too_many")
    Namespace.objects.update(managed=False)
    assert refusal(acme.post(path))[:2] == (409, "not_managed")


def test_a_cluster_of_an_earlier_release_is_told_to_renew_and_no_tenant_gets_the_accounts(acme, hoster):
    PassState.objects.update(missing_rights=[rights.MANAGED_NAMESPACES.name])

    with changing_nothing():
        assert "cluster add east" in detail(
            hoster.post("namespaces", tenant="acme", name="lab", managed=True)
        )
        assert refusal(hoster.post("namespaces", tenant="acme", name="gpuplane-access"))[2] == "name"
    hoster.create("namespaces", tenant="acme", name="lab")


@pytest.mark.parametrize("name", ["kubevirt", "cdi", "kube-public"])
def test_a_namespace_of_the_cluster_itself_cannot_be_managed(name, acme, hoster):
    assert "part of the cluster itself" in detail(
        hoster.post("namespaces", tenant="acme", name=name, managed=True)
    )

    made = hoster.create("namespaces", tenant="acme", name=name)

    assert hoster.patch(f"namespaces/{made['id']}", managed=True).status_code == 400
