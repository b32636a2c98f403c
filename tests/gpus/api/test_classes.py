import pytest

from tests.api import changing_nothing, client_of, refusal
from tests.factories import (
    ClassStatusFactory,
    ClusterFactory,
    DeviceFactory,
    GPUClassFactory,
    PriceFactory,
    QuotaFactory,
    TenantFactory,
)

H100 = {
    "name": "h100",
    "vendor": "nvidia",
    "model": "H100",
    "mode": "container",
    "resource_name": "nvidia.com/gpu",
}


def can_start(client, name="l40s"):
    return [each["can_start"] for each in client.read(f"gpu-classes/{name}")["availability"]]


def test_a_class_reads_back_as_it_was_written(hoster):
    fields = H100 | {
        "node_selector": {"example.com/rack": "010"},
        "tolerations": [{"key": "nvidia.com/gpu", "operator": "Exists"}],
        "cpu_per_gpu": "500m",
        "memory_per_gpu": None,
        "price_per_gpu_hour": "1.10",
    }
    hoster.create("gpu-classes", **fields)

    assert hoster.read("gpu-classes/h100").items() >= fields.items()
    assert refusal(hoster.post("gpu-classes", **H100)) == (409, "name_taken", "name")


def test_a_vgpu_class_is_unpriced_and_for_one_gpu_unless_it_says_otherwise(hoster):
    made = hoster.create("gpu-classes", **H100 | {"mode": "vGPU"})

    assert (made["mode"], made["max_count"], made["price_per_gpu_hour"]) == ("vgpu", 1, None)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("mode", "shared"),
        *(("resource_name", name) for name in ("gpu", "kubernetes.io/gpu", "a.com/x') || true")),
        *(("node_selector", selector) for selector in ([], {"a b": "c"}, {"a": 1}, None)),
        *(
            ("tolerations", [toleration])
            for toleration in ("x", {"operator": "Equal"}, {"key": "a", "efect": ""})
        ),
        *(("price_per_gpu_hour", price) for price in ("-1", "NaN", "1,10", "0.0000001", "1e400")),
        *(("cpu_per_gpu", cpu) for cpu in ("lots", "-1")),
        ("memory_mib", 2**31),
        ("max_count", 0),
    ],
)
def test_bad_input_names_the_field_and_changes_nothing(hoster, field, value):
    with changing_nothing():
        assert refusal(hoster.post("gpu-classes", **H100 | {field: value}))[::2] == (400, field)


def test_what_a_class_means_does_not_change_under_its_devices(hoster, l40s):
    assert refusal(hoster.patch("gpu-classes/l40s", model="L4")) == (400, "immutable", "model")
    hoster.change("gpu-classes/l40s", resource_name="a.com/gpu")
    DeviceFactory(gpu_class=l40s)

    assert refusal(hoster.patch("gpu-classes/l40s", resource_name="b.com/gpu")) == (
        409,
        "in_use",
        "resource_name",
    )


def test_a_deleted_class_takes_no_orders_and_stays_for_its_devices(hoster, acme, east, l40s):
    ClassStatusFactory(cluster=east, gpu_class=l40s)
    device = DeviceFactory(gpu_class=l40s, bound=True)

    assert hoster.delete("gpu-classes/l40s").status_code == 202

    order = acme.post("gpu-devices", name="a", gpu_class="l40s", count=1)
    assert (refusal(order), can_start(acme)) == ((400, "class_deleted", "gpu_class"), [0])
    device.delete()
    assert hoster.delete("gpu-classes/l40s").status_code == 204


def test_tenants_see_what_is_free_and_never_totals(acme, hoster, east, l40s):
    ClassStatusFactory(cluster=east, gpu_class=l40s, free=5, max_free_per_node=3)

    assert acme.read("gpu-classes/l40s")["availability"] == [
        {"cluster": "east", "free": 5, "max_free_per_node": 3, "can_start": 5, "conditions": []}
        | {"spot_free": 0, "spot_max_free_per_node": 0, "can_start_spot": 0}
    ]
    assert hoster.read("gpu-classes/l40s")["availability"][0]["allocatable"] == 8


def test_can_start_is_the_least_of_what_is_free_and_what_each_quota_leaves(east, l40s):
    ClassStatusFactory(cluster=east, gpu_class=l40s, free=7)
    tenant = TenantFactory(parent=TenantFactory())
    client = client_of(tenant)
    DeviceFactory(tenant=tenant, gpu_class=l40s)
    QuotaFactory(tenant=tenant, gpu_class=GPUClassFactory(), limit=0)
    assert can_start(client) == [7]

    QuotaFactory(tenant=tenant, gpu_class=l40s, limit=6)
    assert can_start(client) == [5]

    QuotaFactory(tenant=tenant.parent, limit=6)
    DeviceFactory(tenant=TenantFactory(parent=tenant.parent), count=3)
    assert can_start(client) == [2]


def test_nothing_can_start_where_an_order_would_wait_or_be_refused(acme, hoster, east, l40s):
    conflict = [{"type": "ResourceNameConflict", "message": "h100 took the name."}]
    ClassStatusFactory(cluster=east, gpu_class=l40s, conditions=conflict)
    ClassStatusFactory(cluster=ClusterFactory(mode="observe"), gpu_class=l40s)
    ClassStatusFactory(cluster=east, gpu_class=GPUClassFactory(name="slice", mode="vgpu"))

    assert (can_start(acme), can_start(acme, "slice")) == ([0, 0], [0])
    hoster.change("tenants/acme", vgpu_entitled=True)
    assert can_start(acme, "slice") == [8]
    hoster.change("tenants/acme", suspended=True)
    assert can_start(acme, "slice") == [0]


def test_each_tenant_sees_the_price_that_it_pays(acme, globex, l40s):
    PriceFactory(tenant=acme.tenant, gpu_class=l40s, price_per_gpu_hour=0)

    assert [each.read("gpu-classes/l40s")["your_price_per_gpu_hour"] for each in (acme, globex)] == [
        "0.00",
        "2.00",
    ]
