from tests.api import changing_nothing, refusal
from tests.factories import ClusterFactory, TenantFactory


def test_the_first_namespace_sets_the_tenants_default_cluster(hoster, east):
    TenantFactory(name="acme"), ClusterFactory(name="west")
    assert refusal(hoster.post("namespaces", tenant="acme", name="a")) == (400, "required", "cluster")

    for cluster in ("east", "west"):
        hoster.create("namespaces", tenant="acme", cluster=cluster, name="a")

    assert hoster.read("tenants/acme")["default_cluster"] == "east"
    assert hoster.create("namespaces", tenant="acme", name="b")["cluster"] == "east"


def test_a_namespace_says_why_it_is_not_there_yet(hoster, acme):
    ClusterFactory(name="west", mode="observe")
    for cluster in ("east", "west"):
        hoster.create("namespaces", tenant="acme", cluster=cluster, name="new")

    assert [each["reason"] for each in acme.list("namespaces", phase="Pending")] == ["Queued", "NotEnforced"]
    assert acme.names("namespaces", phase="Ready") == ["acme"]


def test_a_namespace_that_is_taken_or_exempt_is_refused(hoster, acme, globex):
    with changing_nothing():
        assert refusal(hoster.post("namespaces", tenant="globex", name="acme")) == (409, "name_taken", "name")
        assert refusal(hoster.post("namespaces", tenant="globex", name="kube-system")) == (
            400,
            "invalid",
            "name",
        )
