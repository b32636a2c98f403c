"""What a workload asks for, or what is held for it, changes while it waits."""

import pytest

from clusters.objects import names
from gpus.models import UsageRecord
from tests.world import pod, vmi

pytestmark = pytest.mark.both_sources

SHARED = {"mode": "passthrough", "resource_name": "example.com/gpu"}


@pytest.mark.parametrize("held", ["cheap", "dear"])
def test_a_vm_that_waits_on_demand_uses_a_hold_that_is_ordered_for_it(world, held):
    classes = {
        name: world.gpu_class(name, node_selector={"tier": name}, price_per_gpu_hour=price, **SHARED)
        for name, price in (("cheap", 1), ("dear", 2))
    }
    world.start(vmi("guest", {classes["cheap"]: 1}))
    hold = world.order(classes[held], for_vm="acme/guest")

    for name, gpu in classes.items():
        world.node(name, gpu, 2, labels={"tier": name})
    world.settle()

    assert (world.fresh(hold).phase, world.workload("guest").phase) == ("Attached", "Running")
    assert set(UsageRecord.objects.values_list("device", flat=True)) == {"hold"}


def test_a_hold_of_another_class_than_it_names_leaves_a_vm_its_place_in_line(world):
    _, other = (world.gpu_class(name, node_selector={"tier": name}, **SHARED) for name in ("a", "b"))
    world.start(vmi("guest", "a=1"))
    devices = world.on_demand()

    world.order(other, for_vm="acme/guest")
    world.run_pass()

    assert world.on_demand() == devices


@pytest.mark.parametrize(
    ("annotations", "reason", "billed"),
    [
        ({names.GPUS: "b=1"}, "", {"b"}),
        ({names.GPUS: "", names.DEVICES: "missing"}, "DeviceUnavailable", set()),
        ({names.GPUS: "b=2"}, "InvalidRequest", set()),
        ({names.GPUS: "unknown=1"}, "InvalidRequest", set()),
        ({names.GPUS: " a "}, "NoEligibleNodes", set()),
    ],
)
def test_a_waiting_pod_is_judged_by_its_annotations_as_they_are_now(world, annotations, reason, billed):
    _, other = (
        world.gpu_class(name, node_selector={"tier": name}, resource_name="example.com/gpu") for name in "ab"
    )
    world.node("n1", other, 2, labels={"tier": "b"})
    job, _ = world.start(pod("job", "a=1"))

    job["metadata"]["annotations"] |= annotations
    world.see(job)
    world.settle()

    assert world.workload("job").reason == reason
    assert set(UsageRecord.objects.values_list("gpu_class", flat=True)) == billed
