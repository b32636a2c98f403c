import itertools

import pytest

from tests.api import changing_nothing, refusal
from tests.factories import DeviceFactory, PriceFactory, UsageFactory


@pytest.mark.parametrize(
    ("given", "shown"), [("1.10", "1.10"), (1.1, "1.10"), (3, "3.00"), ("0.000125", "0.000125")]
)
def test_a_price_is_an_exact_decimal_string(hoster, acme, l40s, given, shown):
    hoster.create("prices", tenant="acme", gpu_class="l40s", price_per_gpu_hour=given)

    assert acme.list("prices")[0]["price_per_gpu_hour"] == shown


def test_each_change_splits_the_running_usage_of_whoever_pays_that_price(hoster, acme, globex, l40s):
    for client in (acme, globex):
        device = DeviceFactory(tenant=client.tenant, gpu_class=l40s, bound=True, metered="")
        UsageFactory(tenant=client.tenant, device_id=device.pk, ended_at=None)

    own = hoster.create("prices", tenant="acme", gpu_class="l40s", price_per_gpu_hour="1.50")
    hoster.change(f"prices/{own['id']}", price_per_gpu_hour="1.25")
    hoster.change("gpu-classes/l40s", price_per_gpu_hour="3")
    hoster.delete(f"prices/{own['id']}")

    records = acme.list("usage")
    assert [record["price_per_gpu_hour"] for record in records] == ["2.00", "1.50", "1.25", "3.00"]
    assert all(before["ended_at"] == after["started_at"] for before, after in itertools.pairwise(records))
    assert [record["price_per_gpu_hour"] for record in globex.list("usage")] == ["2.00", "3.00"]


def test_bad_input_names_the_field_and_changes_nothing(hoster, acme, globex, l40s):
    path = f"prices/{PriceFactory(tenant=acme.tenant, gpu_class=l40s).pk}"

    with changing_nothing():
        second = hoster.post("prices", tenant="acme", gpu_class="l40s", price_per_gpu_hour=1)
        assert refusal(second) == (409, "name_taken", "gpu_class")
        assert refusal(hoster.patch(path, price_per_gpu_hour=None)) == (400, "null", "price_per_gpu_hour")
        assert refusal(hoster.patch(path, tenant="globex")) == (400, "immutable", "tenant")
