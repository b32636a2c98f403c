import pytest

from tests.api import changing_nothing, refusal
from tests.factories import DeviceFactory, QuotaFactory, TenantFactory


def test_a_quota_shows_what_the_tenant_and_its_children_use(hoster, acme, l40s):
    DeviceFactory(tenant=acme.tenant, gpu_class=l40s, count=2)
    DeviceFactory(tenant=TenantFactory(parent=acme.tenant), count=3)
    hoster.create("quotas", tenant="acme", gpu_class="l40s", limit=4)
    hoster.create("quotas", tenant="acme", limit=10)

    assert [(q["gpu_class"], q["used"], q["remaining"]) for q in acme.list("quotas")] == [
        ("l40s", 2, 2),
        (None, 5, 5),
    ]


def test_lowering_a_quota_evicts_nothing_and_deleting_it_lifts_the_cap(hoster, acme, l40s):
    path = f"quotas/{QuotaFactory(tenant=acme.tenant).pk}"
    acme.create("gpu-devices", name="a", gpu_class="l40s", count=4)

    lowered = hoster.change(path, limit=1)

    assert (lowered["used"], lowered["remaining"], acme.names("gpu-devices")) == (4, 0, ["a"])
    assert hoster.delete(path).status_code == 204
    acme.create("gpu-devices", name="b", gpu_class="l40s", count=4)


@pytest.mark.parametrize("gpu_class", [None, "l40s"])
def test_a_tenant_has_one_quota_for_a_class_and_one_for_all(hoster, acme, l40s, gpu_class):
    hoster.create("quotas", tenant="acme", gpu_class=gpu_class, limit=1)

    assert refusal(hoster.post("quotas", tenant="acme", gpu_class=gpu_class, limit=2))[:2] == (
        409,
        "name_taken",
    )


@pytest.mark.parametrize(
    "change", [{"limit": -1}, {"limit": 2**31}, {"tenant": "globex"}, {"gpu_class": "l40s"}]
)
def test_bad_input_names_the_field_and_changes_nothing(hoster, acme, globex, l40s, change):
    quota = QuotaFactory(tenant=acme.tenant)

    with changing_nothing():
        assert refusal(hoster.patch(f"quotas/{quota.pk}", **change))[::2] == (400, *change)
