import pytest

from controlplane.sandbox import manifests
from tests.live import wait_for, wait_until_running


@pytest.fixture
def burst(demo):
    """The demo's machine pool, made impatient."""
    [pool] = demo.api.list("machine-pools", name="burst")
    demo.api.patch(f"machine-pools/{pool['id']}", idle_seconds=1)
    yield pool
    demo.api.patch(f"machine-pools/{pool['id']}", idle_seconds=pool["idle_seconds"])


def test_an_order_beyond_the_fleet_brings_a_machine_which_goes_when_the_order_is_released(demo, burst):
    api = demo.api
    api.post("tenants", name="bursting", default_cluster="sandbox")
    whole_nodes = api.get("gpu-classes/h100")["availability"][0]["free"] // 8
    orders = [
        api.post("gpu-devices", tenant="bursting", name=f"hold-{number}", gpu_class="h100", count=8)
        for number in range(whole_nodes + 1)
    ]

    def last_order():
        return api.get(f"gpu-devices/{orders[-1]['id']}")

    wait_for(lambda: last_order()["reason"] == "MachineComing", "the order to expect a machine")
    [machine] = wait_for(lambda: api.list("machines", pool="burst", phase="Ready"), "a machine", timeout=240)
    wait_for(lambda: last_order()["phase"] == "Bound", "the order to be placed")
    assert last_order()["node"] == machine["node"]
    bystander = demo.kube.create(manifests.pod("bystander", "default", nodeName=machine["node"]))
    wait_until_running(demo.kube, bystander)

    for order in orders:
        api.delete(f"gpu-devices/{order['id']}")

    wait_for(lambda: not api.list("machines"), "the machine to go", timeout=240)
    assert (demo.kube.get("Node", machine["node"]), demo.kube.refresh(bystander)) == ({}, {})
    api.delete("tenants/bursting")
