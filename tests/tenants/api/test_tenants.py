import pytest

from tests.api import answer, changing_nothing, customer, detail, refusal
from tests.factories import DeviceFactory, QuotaFactory, TenantFactory

ORDER = {"name": "train", "gpu_class": "l40s", "count": 1}


def test_a_new_tenant_gets_the_default_quota(hoster, settings):
    settings.GPUPLANE_DEFAULT_QUOTA = 4

    hoster.create("tenants", name="acme", external_id="cus_1")

    assert hoster.names("tenants", external_id="cus_1") == ["acme"]
    assert [(quota["gpu_class"], quota["limit"]) for quota in hoster.list("quotas")] == [(None, 4)]
    assert refusal(hoster.post("tenants", name="acme")) == (409, "name_taken", "name")


@pytest.mark.parametrize(
    "change", [{"name": "other"}, {"parent": "acme"}, {"parent": "child"}, {"default_cluster": "x"}]
)
def test_bad_input_names_the_field_and_changes_nothing(hoster, acme, change):
    TenantFactory(name="child", parent=acme.tenant)

    with changing_nothing():
        assert refusal(hoster.patch("tenants/acme", suspended=True, **change))[::2] == (400, *change)


def test_suspension_stops_the_orders_of_a_subtree_and_leaves_the_rest(hoster, acme, east, l40s):
    child = customer("child", east, parent=acme.tenant)
    running, idle = (DeviceFactory(tenant=acme.tenant, **{state: True}) for state in ("attached", "bound"))

    assert answer(hoster.post("tenants/acme/suspend"))["suspended"]

    for client in (acme, child):
        assert refusal(client.post("gpu-devices", **ORDER)) == (403, "tenant_suspended", None)
    assert acme.read(f"gpu-devices/{running.pk}")["phase"] == "Attached"
    assert acme.delete(f"gpu-devices/{idle.pk}").status_code == 204
    assert acme.post("tenants/acme/resume").status_code == 403
    hoster.post("tenants/acme/resume")
    child.create("gpu-devices", **ORDER)
    assert [event["reason"] for event in acme.list("events", kind="tenant")] == ["Resumed", "Suspended"]


def test_a_tenant_is_deleted_only_once_it_has_nothing_and_its_tokens_go_with_it(hoster, acme):
    device = DeviceFactory(tenant=acme.tenant)

    with changing_nothing():
        response = hoster.delete("tenants/acme")

    assert refusal(response) == (409, "in_use", None)
    assert "1 namespace" in detail(response) and "1 GPU device" in detail(response)
    hoster.delete(f"gpu-devices/{device.pk}")
    hoster.delete(f"namespaces/{acme.list('namespaces')[0]['id']}")
    assert hoster.delete("tenants/acme").status_code == 204
    assert acme.get("me").status_code == 401


def test_me_shows_a_tenants_namespaces_and_every_quota_over_it(acme, east):
    child = customer("child", east, parent=acme.tenant)
    QuotaFactory(tenant=acme.tenant, limit=8), QuotaFactory(tenant=child.tenant, limit=2)

    me = child.read("me")

    assert (me["role"], me["tenant"], [each["name"] for each in me["namespaces"]]) == (
        "tenant",
        "child",
        ["child"],
    )
    assert [(quota["tenant"], quota["remaining"]) for quota in me["quotas"]] == [("child", 2), ("acme", 8)]


def test_me_shows_a_hoster_no_tenant(hoster, acme):
    assert hoster.read("me") == {
        "role": "hoster",
        "tenant": None,
        "read_only": False,
        "suspended": False,
        "suspension_reason": "",
        "termination": None,
        "namespaces": [],
        "quotas": [],
    }
